// One thread's pass over blocks of rows for a tile of queries: screen, prove, re-rank.
#pragma once

#include <atomic>
#include <span>

#include "cpu/base/best.hpp"
#include "cpu/flat/tile_codes.hpp"
#include "cpu/flat/tile_order.hpp"

namespace nearside::cpu {

/// Members need DefaultFloatMode.
class Scanner {
 public:
  /// The memory for `tile` queries, with room for `own_keys` results each. A whole number of cache lines.
  static size_t bytes(int dim, size_t tile, size_t own_keys);
  /// With no keys of its own, a scanner keeps its results in the search's labels.
  Scanner(const Kernels& kernels, const StoreView& store, const TileOrder& order, const Search& search, size_t tile,
          size_t own_keys, std::byte* memory);

  /// Starts on at most `tile` of the search's queries.
  void load(int64_t first, int64_t count);
  /// A store with cells takes two rounds of its blocks. In the first, each query reads only its nearest cell.
  size_t steps() const { return order_.blocks() * (store_.cells > 1 ? 2 : 1); }
  void scan(size_t step);
  /// Exchanges each query's limit with the scanners that have the same queries.
  void share_limits(std::span<std::atomic<float>> limits);
  /// Takes over what `other` found for the same queries in other blocks.
  void merge(const Scanner& other);
  /// Writes the search's results for these queries.
  void finish(Accounts& accounts);

 private:
  /// Each query chooses between the screen and plain scoring once for this many rows.
  static constexpr uint32_t kWindowRows = 2 * kTileRows;
  /// A bit for each slot of a window.
  using WindowMask = std::array<uint32_t, kWindowRows / kStripRows>;

  static constexpr uint32_t kNoCell = kMaxCells;

  struct Query : ScreenQuery {
    float* values = nullptr;
    const uint32_t* mask = nullptr;
    Best best;
    bool finite = false;
    bool in_range = false;  ///< Whether the screen's bound holds in the cell that it is prepared for.
    uint32_t prepared_for = kNoCell;
    uint32_t home = kNoCell;         ///< The cell with the best centre.
    uint32_t measured_to = kNoCell;  ///< The cell of `bound`.
    ShellBound bound;
    double norm = 1;  ///< Only set for a product.
    int rest = 0;     ///< Windows to go before the screen is tried again.
    int next_rest = 0;
    WindowMask words{};  ///< The live rows of this window that are in its own mask, if it has one.
    int allowed = 0;     ///< The rows of this window that it may find.
    int passed = 0;      ///< Those of them that were scored.
    int64_t scored = 0;
    int64_t unnarrowed = 0;  ///< Rows seen where the screen failed or rested.

    void offer(Key key) {
      best.offer(key);
      limit = std::min(limit, best.limit());
    }
  };

  /// Slots of one cell that start a strip.
  struct Window {
    uint32_t first;
    uint32_t count;
    uint32_t cell;
    bool home_round;
    Shell shell = {};  ///< Only set in a sorted store.
    std::optional<uint32_t> least_key = {};
  };

  /// Rows that are to be scored together.
  struct Batch {
    std::array<const float*, kStripRows> values;
    std::array<uint32_t, kStripRows> keys;
    std::array<uint32_t, kStripRows> bits;  ///< Of each in a word of wanted rows.
    size_t count = 0;

    void add(const float* row, uint32_t key, uint32_t bit = 0) {
      values[count] = row;
      keys[count] = key;
      bits[count++] = bit;
    }
  };

  /// Where each array starts in a scanner's memory.
  struct Offsets;

  TileCodes codes_at(uint32_t slot) const { return {store_.tiles[slot / kTileRows].codes, store_.geometry.dim}; }
  /// Keeps those of a window's `rows` whose keys are in the mask.
  WindowMask select(const uint32_t* mask, uint32_t first, WindowMask rows) const;
  void choose_homes();
  /// Whether the window is in this round for the query, and may hold a result.
  bool visits(Query& query, const Window& window) const;
  void scan_window(Window window);
  /// For a query whose distance is the same to all the rows.
  void offer_equal_rows(Query& query, float distance, Window& window, const WindowMask& rows) const;
  /// Sets the rows aside until there are enough to score for every query at once.
  void gather(uint32_t first, const WindowMask& rows);
  void score_gathered();
  void prefetch_strip(uint32_t first) const;
  bool will_screen(Query& query, const Window& window) const;
  static void judge_screen(Query& query);
  /// `word` is the strip's place in its window, and `rows` are those that any query may find.
  void scan_strip(uint32_t first, size_t word, uint32_t rows);
  void score(uint32_t first, uint32_t rows, std::span<const size_t> members);
  void offer_scored(Query& query, const Batch& rows, const float* distances, uint32_t wanted) const;
  Query& active(size_t i) const { return static_cast<Query&>(*active_[i]); }

  const Kernels& kernels_;
  const StoreView store_;
  const TileOrder& order_;
  const Search& search_;
  const uint32_t* shared_mask_;
  size_t own_keys_;
  int64_t first_query_ = 0;
  int64_t scanned_ = 0;  ///< Slots, since load().
  std::span<Query> queries_;
  size_t finite_count_ = 0;
  std::bitset<kMaxCells> homes_;
  Batch gathered_;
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
