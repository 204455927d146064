// One thread's pass over blocks for a tile of queries: screen, prove, re-rank.
#pragma once

#include <span>

#include "core/backend/backend.hpp"
#include "cpu/base/best.hpp"
#include "cpu/flat/table.hpp"

namespace nearside::cpu {

/// Members need DefaultFloatMode.
class Scanner {
 public:
  /// The memory for `tile` queries, with room for `own_keys` results each. A whole number of cache lines.
  static size_t bytes(int dim, size_t tile, size_t own_keys);
  /// With no keys of its own, a scanner keeps its results in the search's labels.
  Scanner(const Table& table, const Search& search, size_t tile, size_t own_keys, std::byte* memory);

  /// Starts on at most `tile` of the search's queries.
  void load(int64_t first, int64_t count);
  void scan(size_t block);
  /// Takes over what `other` found for the same queries in other blocks.
  void merge(const Scanner& other);
  /// Writes the search's results for these queries.
  void finish(Accounts& accounts);

 private:
  struct Query : ScreenQuery {
    float* values = nullptr;
    const uint32_t* mask = nullptr;
    Best best;
    bool finite = false;
    const Block* prepared_for = nullptr;
    bool in_range = false;  ///< Whether the bound holds in that block.
    int rest = 0;           ///< Windows to go before the screen is tried again.
    int next_rest = 0;
    int allowed = 0;  ///< Rows of this window in the mask.
    int passed = 0;   ///< Those of them that were scored.
    int64_t seen = 0;
    int64_t scored = 0;
    int64_t unnarrowed = 0;  ///< Rows seen where the screen failed or rested.
  };

  /// Rows of one block, from a multiple of kStripRows.
  struct Run {
    const Block& block;
    int first;
    int count;
    int64_t position;  ///< Of the first.
  };

  /// Where each array starts in a scanner's memory.
  struct Offsets;

  void scan_window(const Run& window);
  bool will_screen(Query& query, const Run& window);
  static void judge_screen(Query& query);
  void scan_strip(const Run& strip);
  void score(const Run& strip, uint32_t rows, std::span<const size_t> members);
  Query& active(size_t i) const { return static_cast<Query&>(*active_[i]); }

  const Table& table_;
  const Search& search_;
  const uint32_t* shared_mask_;
  size_t own_keys_;
  int64_t first_query_ = 0;
  std::span<Query> queries_;
  float* values_ = nullptr;
  int8_t* codes_ = nullptr;
  Key* keys_ = nullptr;

  // The queries with work in the current window, screened ones first, and the rows of a strip that each is to score.
  ScreenQuery** active_ = nullptr;
  uint32_t* wanted_ = nullptr;
  size_t active_count_ = 0;
  size_t screened_count_ = 0;
};

}  // namespace nearside::cpu
