#include "gpu/select/slot_masks.hpp"

#include "gpu/device/grid.cuh"

namespace nearside::gpu {
namespace {

/// A thread takes a slot, whose key it reads once for all the masks.
__global__ void slot_masks_kernel(const __grid_constant__ SlotMasks masks) {
  const StoreView& store = masks.store;
  const size_t words = size_t{store.tile_count()} * kGroupsPerTile;
  const auto word = static_cast<size_t>(item_of_warp());
  if (word >= words) return;
  const auto slot = static_cast<uint32_t>(item_of_thread());
  const bool live = slot < store.rows && (store.live == nullptr || (store.live[word] >> lane_id() & 1) != 0);
  const uint32_t key = live ? store.key(slot) : 0;
#pragma unroll 4
  for (uint32_t i = 0; i < masks.count; ++i) {
    const uint32_t* mask = masks.table != nullptr ? masks.table[i] : masks.only;
    const uint32_t bits = __ballot_sync(kAllLanes, live && (__ldg(mask + key / 32) >> key % 32 & 1) != 0);
    if (lane_id() == 0) masks.out[i * words + word] = bits;
  }
}

__global__ void mark_ids_kernel(const __grid_constant__ MarkIds mark) {
  const int64_t i = item_of_thread();
  const uint32_t bits = __ballot_sync(kAllLanes, i < mark.count && mark.test.passes(mark.ids[i]));
  if (lane_id() == 0 && i < mark.count) mark.words[item_of_warp()] = bits;
}

}  // namespace

void launch_mark_ids(const KernelQueue& queue, const MarkIds& mark) {
  queue.launch(mark_ids_kernel, thread_each(mark.count), mark);
}

void launch_slot_masks(const KernelQueue& queue, const SlotMasks& masks) {
  queue.launch(slot_masks_kernel, thread_each(size_t{masks.store.tile_count()} * kTileRows), masks);
}

}  // namespace nearside::gpu
