// One query's fast-scan of PQ codes. It collects the rows whose bounds are low, and scores only a few of them.
#pragma once

#include "core/backend/operations.hpp"
#include "cpu/base/best.hpp"
#include "cpu/ivf/page_codes.hpp"
#include "cpu/ivf/query_table.hpp"

namespace nearside::cpu {

/// Needs DefaultFloatMode. docs/exactness.md derives the bound.
class FastScanner {
 public:
  static size_t bytes(const QuantizerView& quantizer, size_t k);

  /// `block` has bytes() and starts on a cache line. `best` is empty.
  FastScanner(const Kernels& kernels, const Lists& lists, const float* query, Best& best, std::byte* block);

  /// Scans the pages from `first` to `end` of a list, among its first `rows`. `distance` is that to its centroid.
  /// keep(page, rows) returns those of some rows, a bit each, that the query may find.
  template <typename Keep>
  void scan(uint32_t list, float distance, uint32_t rows, uint32_t first, uint32_t end, Keep keep) {
    const DirectoryEntry* head = view_.directory + view_.heads[list].first;
    open(list, distance, view_.pages[head[first].page]);
    PageBounds found;
    for (const DirectoryEntry* entry = head + first;
         (entry = kernel_.scan(view_, query_, entry, head + end, limit_, found)) != head + end; ++entry) {
      const uint32_t left = rows - static_cast<uint32_t>(entry - head) * kPageRows;
      const uint32_t live = found.rows & entry->live & (left >= kPageRows ? ~0U : (1U << left) - 1);
      if (live != 0) take(entry->page, keep(view_.pages[entry->page], live), found);
    }
  }

  void set_cached(bool cached) { query_.cached = cached; }

  /// Completes `best`. In the rare case that it cannot, it empties `best` and returns false, and all must be scanned
  /// once more.
  bool finish();
  uint64_t scored() const { return scored_; }

 private:
  struct Arrays {
    Arrays(const QuantizerView& quantizer, size_t k, std::byte* block);

    std::byte* products;
    uint8_t* table;
    size_t capacity;  ///< For candidates, each of which has a bound, as a whole number of the same order, and a slot.
    int32_t* bounds;
    uint32_t* slots;
    uint8_t* code;
    float* vectors;
    size_t bytes;
  };

  void round_table();
  void open(uint32_t list, float distance, Page& page);
  void take(uint32_t page, uint32_t rows, const PageBounds& found);
  /// A bound that at least k candidates reach, and if ties allow not many more. INT32_MAX if there are only k.
  int32_t kth_bound() const;
  /// Lowers the guess, and drops the candidates above it. Returns kth_bound().
  int32_t thin();
  /// Scores the candidates up to `kth`, then the others that can still be among the best, and forgets all.
  void score(int32_t kth);
  void score_slots(std::span<const uint32_t> slots);

  const Kernels& kernels_;
  const FastScanKernel& kernel_;
  const ListsView& view_;
  const StoreView& centroids_;
  const float* values_;
  Best& best_;
  Arrays arrays_;
  QueryTable products_;
  FastScanQuery query_;
  float constant_ = 0;  ///< That of `query_`, without the list's part.
  size_t count_ = 0;
  uint64_t scored_ = 0;

  // The k-th least bound, plus what a bound is likely to be short of its cost, is a guess at the k-th least cost.
  bool guesses_ = true;
  float rounding_slack_ = 0;
  float floor_slack_ = 0;
  float guess_ = INFINITY;
  float limit_ = INFINITY;  ///< The lesser of the guess and the limit of `best_`.
};

}  // namespace nearside::cpu
