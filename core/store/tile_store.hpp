#pragma once

#include <functional>

#include "core/store/block_pool.hpp"
#include "core/store/cell_layout.hpp"
#include "core/store/row_store.hpp"

namespace nearside {

/// Float32 rows in tiles, each with an int8 copy that screens it. It serves exact search on either device.
///
/// New rows go to the free slots of the last tile, which then gets new memory for its codes. A removal clears a bit.
/// A merge appends the live rows of tiles that have many dead ones, and drops those tiles. Another sorts
/// unlike rows into different tiles, where the data calls for that (core/store/cell_layout.hpp).
class TileStore final : public RowStore {
 public:
  /// A routine merge starts once more than one slot in this many is dead.
  static constexpr int64_t kMaxDeadShare = 8;

  /// The store for one search, which keeps its tables in the back end's memory.
  struct Pinned {
    StoreView view;
    std::array<std::shared_ptr<const void>, 5> tables;
  };
  /// The memory of a store, and where its tiles lie in that, for another process.
  struct Image {
    std::array<std::vector<BlockPool::Extent>, 2> extents;  ///< Of the rows, and of the codes.
    std::vector<uint32_t> blocks;                           ///< For each tile, its block in both, and its bin.
    std::vector<float> layout;
    int64_t rows = 0;  ///< Live ones.
    int64_t slots = 0;
    std::vector<uint32_t> positions;  ///< Of the row in each slot, or kDeadSlot. Empty if they are the slots.
  };
  static constexpr uint32_t kDeadSlot = UINT32_MAX;

  /// With `read_by_key`, searches can read a row by its key, as re-ranking and graphs do.
  TileStore(std::shared_ptr<Backend> backend, int dim, Metric metric, bool read_by_key = false);
  /// A store that is never changed, whose keys are its positions. Refuses an image whose tiles do not lie in its
  /// extents.
  TileStore(std::shared_ptr<Backend> backend, int dim, Metric metric, const Image& image);
  /// A plain store of these rows, which merges leave so until it is next written to.
  static TileStore of(std::shared_ptr<Backend> backend, const Rows& rows, Metric metric);
  static Footprint footprint(Backend& backend, int dim, int64_t rows, bool read_by_key = false);

  const std::shared_ptr<Backend>& backend() const { return backend_; }
  int dim() const { return geometry_.dim; }
  Metric metric() const { return metric_; }
  /// The number of live rows.
  int64_t size() const { return int64_t{slots_} - dead_; }
  /// Whether every row is live and lies in the slot of its key.
  bool is_plain() const { return dead_ == 0 && !reordered_ && slots_ == keys_; }
  Image image(const RowKeys& keys) const;
  /// The rows of a plain store, on the host.
  std::vector<float> values() const;
  /// A plain copy of a plain store, which shares its memory where the back end and the metric are the same. So only
  /// one of the two may be changed afterwards.
  TileStore on(const std::shared_ptr<Backend>& backend, Metric metric) const;
  Pinned pin(bool outlives_call, bool by_key = false) const;

  void write(const RowSource& rows, std::span<const int64_t> keys, const CallOptions& options) override {
    write_from(*backend_, rows, keys, options);
  }
  /// The same, for a source that `reader` can read. The store is on that back end or on its host.
  void write_from(Backend& reader, const RowSource& rows, std::span<const int64_t> keys, const CallOptions& options);
  void erase(std::span<const int64_t> keys) override;
  void compact_keys(const RowKeys& keys) override;
  bool wants_merge(MergeGoal goal) const override;
  bool merge(MergeGoal goal) override;
  void clear() override { *this = TileStore(backend_, geometry_.dim, metric_, read_by_key_); }
  /// Drops every row, but keeps the memory.
  void rewind();
  void reserve(int64_t rows) override;

  void read(std::span<const int64_t> keys, float* out) const override;
  void search(const Search& search) const override;
  /// See TileOperations::rerank.
  void rerank(const Search& search, const int64_t* candidates, int64_t count) const;
  StoreStatistics statistics() const override {
    return {static_cast<int64_t>(tiles_.size()), dead_ - padding_, merged_};
  }

 private:
  struct Blocks {
    uint32_t rows;
    uint32_t codes;
    uint16_t bin;
    uint8_t padding;  ///< Dead slots that fill it up, since its bin had no more rows.
    bool unsorted;    ///< Whether some of its rows may belong in other bins.
  };
  struct ResidentLayout {
    CellLayout host;
    std::shared_ptr<Buffer> memory;
  };
  struct SortedRows;
  /// Fills the new slots of a run.
  using Fill = std::function<void(const TileRun&)>;

  uint32_t slot_of(int64_t key) const { return static_cast<uint32_t>(key) + slot_offsets_[key]; }
  uint32_t key_of(uint32_t slot) const { return slot + key_offsets_[slot]; }
  const float* address_of(uint32_t slot) const {
    return tiles_[slot / kTileRows].rows + static_cast<size_t>(slot % kTileRows) * geometry_.pitch;
  }
  /// A bit for each live row of a tile.
  std::array<uint32_t, kTileRows / 32> live_words(size_t tile) const;
  int live_rows(size_t tile) const;
  int written_rows(size_t tile) const {
    return static_cast<int>(std::min<size_t>(slots_ - tile * kTileRows, kTileRows));
  }

  void reserve_tables(size_t slots, size_t keys, bool ahead);
  void resize_tiles(size_t tiles);
  void set_blocks(size_t tile, const Blocks& blocks);
  /// Adds a tile to the counts of tiles, or with a `sign` of -1 takes it out of them.
  void tally(size_t tile, int sign);
  void set_unsorted(size_t tile, bool unsorted);
  void set_key(uint32_t slot, uint32_t key);
  void kill(uint32_t slot);
  /// Appends `count` slots, for `keys` or with none for the next keys. The pools have the blocks free.
  void append(int64_t count, std::span<const int64_t> keys, const Fill& fill, const CallOptions& options);
  /// About `count` live rows, spread evenly.
  std::vector<const float*> draw(int64_t count) const;
  RowSample download_rows(std::span<const float* const> rows) const;
  /// Fits the root to a sample of the rows. Returns whether it took a new one, which old codes do not suit.
  bool refit(size_t old_tiles);
  void set_layout(CellLayout layout);
  Centering centering() const;
  /// Gives the tiles from `first` on new codes. Slots below `old_slots` have not changed since their last.
  void encode_from(size_t first, uint32_t old_slots, const int8_t* previous, const CallOptions& options);
  /// Uploads the keys of a store whose rows have just left their slots, so that no search has to.
  void upload_keys() const;

  // Sorting, in tile_sort.cpp.
  bool may_sort() const;
  bool wants_survey() const { return rows_until_survey_ <= 0 && may_sort(); }
  /// Adds cells if the rows call for them.
  void survey();
  bool wants_sorting() const;
  bool sort_rows();
  void collect_rows(size_t tile, SortedRows& rows) const;
  /// Writes the rows to new tiles, bin by bin, in place of those that they were in.
  void replace_tiles(SortedRows& rows);
  /// The first `old_places` of rows.tiles have blocks, which the new tiles replace.
  void write_tiles(const SortedRows& rows, std::span<const Blocks> made, size_t old_places);
  void set_key_offsets(const SortedRows& rows, std::span<const Blocks> made);
  void set_slot_offsets(const SortedRows& rows);

  // Merging, in tile_merge.cpp.
  /// The dead rows that a merge with this goal would drop.
  int64_t removable(MergeGoal goal) const { return dead_ - (goal == MergeGoal::reclaim ? 0 : padding_); }
  bool has_dead_rows_to_merge(MergeGoal goal) const;
  void drop_tile(size_t tile);
  void move_tile(size_t from, size_t to);
  bool merge_dead_rows(MergeGoal goal);
  bool give_back_memory();
  /// Copies the blocks of a pool from `end` on to lower ones of `to`, which may be the same pool.
  bool relocate(BlockPool TileStore::*member, BlockPool& to, uint32_t end);

  std::shared_ptr<Backend> backend_;
  Geometry geometry_;
  Metric metric_;
  bool read_by_key_;
  BlockPool row_pool_;
  BlockPool code_pool_;
  bool keeps_order_ = false;
  bool borrowed_ = false;  ///< Whether its memory is another process's.
  std::shared_ptr<const ResidentLayout> layout_;
  int64_t rows_until_refit_ = 0;  ///< The root is checked again once as many rows are new as there were.
  int64_t rows_until_survey_ = 0;

  CowArray<Blocks> blocks_;
  Mirrored<Tile> tiles_;
  Mirrored<uint32_t> tile_cells_;
  Mirrored<uint32_t> live_;
  Mirrored<uint32_t> key_offsets_;
  Mirrored<uint32_t> slot_offsets_;
  bool reordered_ = false;  ///< Whether an offset may be other than 0.
  uint32_t slots_ = 0;
  uint32_t keys_ = 0;
  int64_t dead_ = 0;
  int64_t padding_ = 0;  ///< Among the dead.
  // Counts of tiles.
  int64_t unsorted_ = 0;
  int64_t outside_bin_0_ = 0;
  int64_t outside_root_ = 0;
  CowArray<uint32_t> padded_;  ///< For each bin, 1 more than its tile that has padding, or 0.
  size_t unsorted_end_ = 0;    ///< No tile from here on is unsorted.
  size_t cursor_ = 0;          ///< The tile at which the next merge looks first.
  int64_t merged_ = 0;
};

}  // namespace nearside
