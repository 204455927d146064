// How the rows of an exact index lie in a back end's memory. Kernels include this file too.
#pragma once

#include "core/base/rows.hpp"

namespace nearside {

/// A slot is a tile's index in the table times this, plus a row of the tile.
inline constexpr int kTileRows = 128;

/// Float32 rows in order, and the int8 copy that screens them, in a layout of the back end's own.
struct alignas(16) Tile {
  int8_t* codes;
  float* rows;
};

struct Geometry {
  int dim = 0;
  int pitch = 0;  ///< Floats in a stored row, zero-padded for 16-byte loads.
  int width = 0;  ///< Codes in a row on a GPU, whose tensor cores take 32 at a time.

  static constexpr Geometry of(int dim) { return {dim, round_up(dim, 4), round_up(dim, 32)}; }
  NEARSIDE_ANYWHERE size_t row_bytes() const { return sizeof(float) * static_cast<size_t>(pitch); }
};

/// The most cells in a store. Cell 0, the root, takes the rows that no other does.
inline constexpr uint32_t kMaxCells = 1024;

/// The point about which a cell's codes are taken. Any values are correct; good ones make the screen narrow.
struct Centering {
  const float* centre = nullptr;  ///< Padded like a row.
  const float* spread = nullptr;  ///< The typical distance from the centre in each dimension.
};

/// A store as one search sees it. Every tile but the last is full, though some of its rows may be dead.
struct StoreView {
  const Tile* tiles = nullptr;
  uint32_t rows = 0;  ///< Slots in use, dead ones among them.
  Geometry geometry;
  Metric metric = Metric::l2;
  Centering centering = {};                ///< Of the root. Those of the other cells follow it in memory.
  uint32_t keys = 0;                       ///< Every order key is below this.
  const uint32_t* live = nullptr;          ///< A bit for each slot; null if no row is dead.
  const uint32_t* key_offsets = nullptr;   ///< For each slot, its key minus the slot; null if all are 0.
  const uint32_t* slot_offsets = nullptr;  ///< For each key, its slot minus the key. Only where rows are read by key.

  uint32_t cells = 1;
  const uint32_t* tile_cells = nullptr;  ///< The cell of each tile; null if all are in the root.
  bool sorted = false;                   ///< Whether unlike rows have been put in different tiles.

  NEARSIDE_ANYWHERE uint32_t cell_of(uint32_t tile) const { return tile_cells != nullptr ? tile_cells[tile] : 0; }
  NEARSIDE_ANYWHERE Centering centering_of(uint32_t cell) const {
    const size_t offset = size_t{2} * cell * geometry.pitch;
    return {centering.centre + offset, centering.spread + offset};
  }
  NEARSIDE_ANYWHERE uint32_t tile_count() const { return ceil_div(rows, kTileRows); }
  NEARSIDE_ANYWHERE float* row(uint32_t slot) const {
    return tiles[slot / kTileRows].rows + static_cast<size_t>(slot % kTileRows) * geometry.pitch;
  }
  NEARSIDE_ANYWHERE uint32_t key(uint32_t slot) const {
    return key_offsets != nullptr ? slot + key_offsets[slot] : slot;
  }
  NEARSIDE_ANYWHERE uint32_t slot(uint32_t key) const {
    return slot_offsets != nullptr ? key + slot_offsets[key] : key;
  }

  /// Whether a mask of keys differs from the mask of the slots that it allows.
  NEARSIDE_ANYWHERE bool translates_masks() const { return live != nullptr || key_offsets != nullptr; }
  /// Whether the slot is in use and live, and has a key that is in the mask.
  NEARSIDE_ANYWHERE bool allows(const uint32_t* mask, uint32_t slot) const {
    if (slot >= rows || (live != nullptr && (live[slot / 32] >> slot % 32 & 1) == 0)) return false;
    return (mask[key(slot) / 32] >> key(slot) % 32 & 1) != 0;
  }
};

}  // namespace nearside
