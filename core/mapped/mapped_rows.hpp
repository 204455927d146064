#pragma once

#include "core/lists/list_store.hpp"
#include "core/mapped/mapped_ids.hpp"

namespace nearside {

/// The rows of a Flat or IVF index on the CPU, where they lie in a mapped file. They never change, and need not be
/// aligned. A search has no int8 copy or table to screen with, so it scores every row that it visits, and gives the
/// bits that a store would.
class MappedRows {
 public:
  struct List {
    const uint8_t* codes = nullptr;
    uint32_t rows = 0;
  };
  struct Layout {
    std::shared_ptr<const void> memory;  ///< Keeps the codes mapped.
    std::vector<List> lists;
    std::shared_ptr<const MappedIds> ids = {};  ///< Null for a Flat index, whose keys count from 0.
  };

  /// One list of float32 rows.
  MappedRows(std::shared_ptr<Backend> backend, int dim, Metric metric, Layout layout);
  /// Inverted lists. `model` is an empty store with their centroids and quantizer.
  MappedRows(const ListStore& model, Metric metric, bool residual, Layout layout);

  int64_t size() const { return layout_.ids ? ids().size() : list_size(0); }
  uint32_t list_size(uint32_t list) const { return layout_.lists[list].rows; }
  void read(std::span<const int64_t> keys, float* out) const;
  /// Inverted lists give their ids themselves, if the search asks for those.
  void search(const Search& search, int64_t nprobe = 1, const ScanLimit& limit = {}) const;

  // For inverted lists.
  const MappedIds& ids() const { return *layout_.ids; }
  CodedRows read_coded(std::span<const int64_t> keys) const;
  /// See ListStore::list_offsets().
  std::vector<int64_t> list_offsets() const;
  /// Fills an empty store. Throws corrupt_file for a row with NaN or infinity.
  void copy_to(ListStore& store) const;
  /// A copy in the process's own memory, for what needs more than a scan. The first call makes it.
  const ListStore& loaded() const;

 private:
  /// The first `rows` of a list.
  struct Visit {
    uint32_t list;
    uint32_t rows;
  };

  uint32_t key_of(uint32_t list, uint32_t row) const { return layout_.ids ? ids().key_at({list, row}) : row; }
  void append_code(uint32_t list, uint32_t row, uint32_t key, CodedRows& to) const;
  void decode(const CodedRows& rows, float* out) const;
  /// The lists that a query scans, by the rules of ScanLimit and ProbeBudget.
  std::vector<Visit> visits_of(const float* query, const uint32_t* mask, int64_t nprobe, const ScanLimit& limit,
                               const CallOptions& options) const;
  /// Scores one in every `shares` blocks of rows for the queries from `first` on. Each heap keeps its k least keys.
  /// With `both_orders` there is one query and no mask, and two heaps: by the rows' numbers, and by their ids.
  void scan(const Search& search, int64_t first, const Dense& queries, std::span<const Visit> visits, int64_t share,
            int64_t shares, bool both_orders, std::span<std::vector<Key>> heaps) const;
  /// Writes a query's results from its sorted keys, which are in both orders if there are two sets.
  void answer(const Search& search, int64_t query, std::span<const std::vector<Key>> best) const;

  std::shared_ptr<Backend> backend_;
  int dim_;
  Metric metric_;
  size_t code_bytes_;
  bool residual_ = false;
  std::optional<ListStore> model_;
  Layout layout_;
  Charge charge_;
  Lazy<ListStore> loaded_;
};

}  // namespace nearside
