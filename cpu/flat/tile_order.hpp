// The order in which a search takes the tiles of a store. No result depends on it.
#pragma once

#include <bitset>
#include <utility>

#include "core/backend/tiles.hpp"

namespace nearside::cpu {

/// Tiles go cell by cell, so that a query is coded once for each. Within a cell, runs of them go in golden-ratio steps,
/// so that good rows come early in sorted data too, and the limit falls.
class TileOrder {
 public:
  /// The memory that it needs to keep each cell's tiles together. A whole number of cache lines.
  static size_t bytes(const StoreView& store);
  /// With null `memory`, the tiles are taken as if there were one cell.
  TileOrder(const StoreView& store, uint32_t* memory);

  /// A block is what a thread takes at a time.
  size_t blocks() const { return blocks_; }
  /// The first place of a block, and the one after its last.
  std::pair<uint32_t, uint32_t> places(size_t block) const;
  uint32_t tile_at(uint32_t place) const { return tiles_ != nullptr ? tiles_[place] : place; }
  bool has_tiles(uint32_t cell) const { return occupied_[cell]; }

 private:
  uint32_t count_;
  uint32_t block_tiles_;
  size_t blocks_;
  size_t step_;
  const uint32_t* tiles_ = nullptr;
  std::bitset<kMaxCells> occupied_;
};

}  // namespace nearside::cpu
