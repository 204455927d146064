#pragma once

#include <cuda/atomic>

#include "core/base/ranking.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

__device__ inline Key greatest_of_warp(Key key) {
  const auto high = static_cast<uint32_t>(key >> 32);
  const uint32_t greatest = __reduce_max_sync(kAllLanes, high);
  return Key{greatest} << 32 | __reduce_max_sync(kAllLanes, high == greatest ? static_cast<uint32_t>(key) : 0);
}

__device__ inline void lower_to(Key* limit, Key key) { atomicMin(reinterpret_cast<unsigned long long*>(limit), key); }

/// With a warp, offers a key to the `k` least so far, which any number of warps share in global memory, in no order and
/// padded with kNoKey. Returns a key that is at least the greatest of them.
///
/// It takes no lock. An entry only ever falls, so one that was read as the greatest, and has not changed, still is.
__device__ inline Key offer_to_shared(Key* best, uint32_t k, Key key) {
  using Entry = cuda::atomic_ref<Key, cuda::thread_scope_device>;
  for (;;) {
    Key first = 0;
    Key second = 0;
    uint32_t place = 0;
    for (uint32_t i = lane_id(); i < k; i += kWarpSize) {
      const Key entry = Entry(best[i]).load(cuda::memory_order_relaxed);
      second = max(second, min(first, entry));
      if (entry > first) place = i;
      first = max(first, entry);
    }
    const Key greatest = greatest_of_warp(first);
    if (key >= greatest) return greatest;
    const bool owner = lane_id() == __ffs(static_cast<int>(__ballot_sync(kAllLanes, first == greatest))) - 1;
    Key expected = greatest;
    const bool replaced =
        owner && Entry(best[place]).compare_exchange_strong(expected, key, cuda::memory_order_relaxed);
    if (__any_sync(kAllLanes, replaced) != 0) return greatest_of_warp(max(key, owner ? second : first));
  }
}

}  // namespace nearside::gpu
