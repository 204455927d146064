// Copies float32 rows into, out of and within a store. None of these touches the screening copy.
#pragma once

#include "core/backend/pages.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

/// Converts `rows`, which the device can read, and puts row i at `positions[i]`. If it is not finite,
/// `*first_bad` becomes at most `first_number + i`.
struct Ingest {
  StoreView store;
  Rows rows;
  IndexList positions;
  uint32_t first_number = 0;
  uint32_t* first_bad = nullptr;
};
void launch_ingest(const KernelQueue& queue, const Ingest& ingest);

/// Rows of a store, or with `dense` set of an array of `dim` floats a row.
struct RowPlaces {
  IndexList numbers;
  float* dense = nullptr;
};

/// Copies row `from.numbers[i]` to row `to.numbers[i]`. No row may be both read and written.
void launch_copy_rows(const KernelQueue& queue, const StoreView& store, const RowPlaces& from, const RowPlaces& to);

/// Packs the rows that `count` words keep into a dense array. The words are those of the mask from `first` on.
struct Pack {
  StoreView store;
  const RankedWord* words = nullptr;
  uint32_t first = 0;
  uint32_t count = 0;
  float* dense = nullptr;
};
void launch_pack_rows(const KernelQueue& queue, const Pack& pack);

}  // namespace nearside::gpu
