// Copies float32 rows into, out of and within a store, and patches its tables. None of these touches the screening
// copy.
#pragma once

#include "core/backend/backend.hpp"
#include "core/backend/cell_table.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

/// Converts `rows`, which the device can read. They are those from `first_number` on of a write that starts at
/// `first_slot`. `*first_bad` is lowered to the number of each that is not finite.
struct Ingest {
  StoreView store;
  Rows rows;
  uint32_t first_slot = 0;
  uint32_t first_number = 0;
  uint32_t* first_bad = nullptr;
};
void launch_ingest(const KernelQueue& queue, const Ingest& ingest);

/// Copies stored rows to the slots from `first_slot` on, or with `dense` set to an array of `dim` floats a row.
struct CopyRows {
  const float* const* rows = nullptr;
  size_t count = 0;
  StoreView store;
  uint32_t first_slot = 0;
  float* dense = nullptr;
};
void launch_copy_rows(const KernelQueue& queue, const CopyRows& copy);

/// Copies the rows of a mask, in any order, to the first slots of a new store. Its other slots get dead copies.
struct GatherRows {
  StoreView from;
  const uint32_t* mask = nullptr;
  uint32_t capacity = 0;  ///< The new store's slots: at least 1, and at least the rows of the mask.
  uint32_t* count = nullptr;
  uint32_t* slots = nullptr;
  Tile memory = {};                 ///< Where the first tile goes. The others follow it.
  const float** sources = nullptr;  ///< If set, the rows stay where they are, and this gets the address of each slot's.

  // The tables of the new store.
  Tile* tiles = nullptr;
  uint32_t* live = nullptr;
  uint32_t* key_offsets = nullptr;  ///< Only if the rows are copied.
};
void launch_gather_rows(const KernelQueue& queue, const GatherRows& gather);

/// Finds the cell of each stored row, as CellTable::place() does.
struct PlaceRows {
  const float* const* rows = nullptr;
  size_t count = 0;
  CellTable table;
  CellChoice* choices = nullptr;
};
void launch_place_in_cells(const KernelQueue& queue, const PlaceRows& place);

void launch_patch(const KernelQueue& queue, const Patch* patches, size_t count);

}  // namespace nearside::gpu
