// The best keys that a block of the tiled scan has found for each query of its team. A warp looks after 8 lists.
#pragma once

#include "gpu/exact/exact.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu::tiled {

inline constexpr int kWarpQueries = 8;
inline constexpr int kThreads = kProductQueries / kWarpQueries * kWarpSize;
/// The most keys that a list gets between two chances to prune it. KeySpace::of() leaves room for them after a pruning.
inline constexpr uint32_t kListBurst = 2 * kProductQueries;

/// The limit of the lists that pad the last team: a cost of minus infinity.
inline constexpr Key kNoRow = Key{0x007FFFFF} << 32;

struct QueryList {
  Key limit;  ///< At least k rows of the store have keys up to this, unless it is kNoKey.
  uint32_t count;
  uint32_t query;
  const uint32_t* mask;

  __device__ bool allows(uint32_t slot) const {
    return mask == nullptr || (mask[slot / kGroupRows] >> slot % kGroupRows & 1) != 0;
  }
};

__device__ inline QueryList& team_list(uint32_t member) {
  __shared__ QueryList lists[kProductQueries];
  return lists[member];
}

__device__ inline Key* team_keys(const TiledScan& tiled, uint32_t member) {
  return tiled.keys.scratch + (size_t{blockIdx.x} * kProductQueries + member) * tiled.keys.capacity;
}

/// Returns whether the list now needs pruning.
__device__ inline bool append(const TiledScan& tiled, uint32_t member, Key key) {
  const uint32_t place = atomicAdd(&team_list(member).count, 1);
  team_keys(tiled, member)[place] = key;
  return place + kListBurst >= tiled.keys.capacity;
}

/// With a warp, drops all but the least keys of a list: from k to `most` stay. It bisects between keys that occur, and
/// shares the new limit with the blocks that scan other slices.
__device__ __noinline__ inline void prune_list(const TiledScan& tiled, uint32_t member, uint32_t most) {
  QueryList& list = team_list(member);
  Key* keys = team_keys(tiled, member);
  const uint32_t count = list.count;
  Key low = 0;
  Key high = kNoKey;
  for (Key middle = kNoKey;; middle = low + (high - low) / 2) {
    uint32_t within = 0;
    Key least = kNoKey;
    Key below = 0;
    Key above = kNoKey;
    for (uint32_t i = lane_id(); i < count; i += kWarpSize) {
      const Key key = keys[i];
      within += key <= middle;
      least = min(least, key);
      below = key <= middle ? max(below, key) : below;
      above = key > middle ? min(above, key) : above;
    }
    within = __reduce_add_sync(kAllLanes, within);
    if (middle == kNoKey) low = ~lanes_max(~least);
    if (within < tiled.keys.k) {
      low = ~lanes_max(~above);
    } else if (high = lanes_max(below); within <= most) {
      break;
    }
  }
  const Key shared =
      lane_id() == 0 ? atomicMin(reinterpret_cast<unsigned long long*>(tiled.limits + list.query), high) : 0;
  uint32_t kept = 0;
  for (uint32_t first = 0; first < count; first += kWarpSize) {
    const Key key = first + lane_id() < count ? keys[first + lane_id()] : kNoKey;
    const uint32_t keepers = __ballot_sync(kAllLanes, key <= high);
    if (key <= high) keys[kept + __popc(keepers & ((1U << lane_id()) - 1))] = key;
    kept += __popc(keepers);
  }
  __syncwarp();  // Every lane has read the count.
  if (lane_id() == 0) {
    list.limit = min(high, shared);
    list.count = kept;
  }
  __syncwarp();
}

/// With a warp, makes room for kListBurst keys in each of its lists.
__device__ inline void prune_crowded_lists(const TiledScan& tiled) {
  for (int member = warp_id() * kWarpQueries; member < (warp_id() + 1) * kWarpQueries; ++member) {
    if (team_list(member).count + kListBurst > tiled.keys.capacity)
      prune_list(tiled, member, tiled.keys.k + tiled.keys.k / 8 + 4);
  }
}

}  // namespace nearside::gpu::tiled
