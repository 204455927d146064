#pragma once

#include "core/backend/id_test.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

/// Turns masks of order keys into masks of the live slots that have those keys.
struct SlotMasks {
  StoreView store;
  const uint32_t* only = nullptr;  ///< The one mask, unless there is a table.
  const uint32_t* const* table = nullptr;
  uint32_t count = 1;
  uint32_t* out = nullptr;  ///< Whole tiles' words for each.
};
void launch_slot_masks(const KernelQueue& queue, const SlotMasks& masks);

/// Writes the mask of the ids that pass a test.
struct MarkIds {
  IdTest test;
  const int64_t* ids = nullptr;
  int64_t count = 0;
  uint32_t* words = nullptr;
};
void launch_mark_ids(const KernelQueue& queue, const MarkIds& mark);

}  // namespace nearside::gpu
