// Copies float32 rows into, out of and within a store, and patches its tables. None of these touches the screening
// copy.
#pragma once

#include "core/backend/backend.hpp"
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

void launch_patch(const KernelQueue& queue, const Patch* patches, size_t count);

}  // namespace nearside::gpu
