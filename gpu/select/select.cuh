#pragma once

#include <cub/warp/warp_scan.cuh>

#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

inline constexpr uint32_t kBins = 256;

/// The radix histogram that all of a kernel's selections share. Each selection ends with a barrier.
__device__ inline uint32_t* shared_bins() {
  __shared__ uint32_t bins[kBins];
  return bins;
}

/// The `rank`-th least (from 1) of `value(0)` to `value(count - 1)`, by radix selection with the whole block. Past
/// the top 32 bits it may return any greater value that no other of them lies under or at.
template <typename Value>
__device__ auto block_select(uint32_t count, uint32_t rank, Value value) {
  using Bits = decltype(value(0));
  constexpr int kBinsPerLane = kBins / kWarpSize;
  struct Choice {
    uint32_t bin, before, size;
  };
  using Scan = cub::WarpScan<uint32_t>;
  uint32_t* bins = shared_bins();
  __shared__ Choice chosen;
  __shared__ typename Scan::TempStorage scan;

  for (uint32_t bin = threadIdx.x; bin < kBins; bin += blockDim.x) bins[bin] = 0;
  __syncthreads();
  Bits prefix = 0;
  for (int shift = 8 * sizeof(Bits) - 8;; shift -= 8) {
    const Bits known = ~Bits{0xFF} << shift;
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
      const Bits bits = value(i);
      if ((bits & known) == prefix) atomicAdd(&bins[bits >> shift & 0xFF], 1);
    }
    __syncthreads();
    if (warp_id() == 0) {
      uint32_t sizes[kBinsPerLane];
      uint32_t before = 0;
#pragma unroll
      for (int j = 0; j < kBinsPerLane; ++j) {
        before += sizes[j] = bins[lane_id() * kBinsPerLane + j];
        bins[lane_id() * kBinsPerLane + j] = 0;
      }
      Scan(scan).ExclusiveSum(before, before);
#pragma unroll
      for (int j = 0; j < kBinsPerLane; before += sizes[j++]) {
        const uint32_t bin = lane_id() * kBinsPerLane + j;
        if (before < rank && rank <= before + sizes[j]) chosen = {bin, before, sizes[j]};
      }
    }
    __syncthreads();
    prefix |= Bits{chosen.bin} << shift;
    rank -= chosen.before;
    const bool settled = shift + 32 <= 8 * sizeof(Bits) && rank == chosen.size;
    if (shift == 0 || settled) return static_cast<Bits>(prefix | ((Bits{1} << shift) - 1));
  }
}

inline constexpr uint32_t kMaxWarpRank = 64;

/// A value that at least `rank` of `count` values do not exceed, and for a `rank` up to kMaxWarpRank few more
/// than that. `rank` is at most `count` and 256. It is the `rank`-th of the least values of 256 buckets, which a warp
/// holds in registers.
template <typename Value>
__device__ uint32_t warp_ceiling(uint32_t count, uint32_t rank, Value value) {
  constexpr int kOwn = 8;
  uint32_t buckets[kOwn];
#pragma unroll
  for (uint32_t& bucket : buckets) bucket = ~0U;
#pragma unroll 2
  for (uint32_t first = lane_id(); first < count; first += kOwn * kWarpSize) {
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      const uint32_t i = first + j * kWarpSize;
      buckets[j] = min(buckets[j], i < count ? value(i) : ~0U);
    }
  }
  // Bisects between values that occur, so that a few steps are enough.
  uint32_t low = ~0U;
#pragma unroll
  for (const uint32_t bucket : buckets) low = min(low, bucket);
  low = __reduce_min_sync(kAllLanes, low);
  uint32_t high = ~0U;
  for (uint32_t middle = rank == 1 ? low : ~0U - 1; low < high; middle = low + (high - low) / 2) {
    uint32_t within = 0;
    uint32_t greatest = 0;
#pragma unroll
    for (const uint32_t bucket : buckets) {
      within += bucket <= middle;
      greatest = bucket <= middle ? max(greatest, bucket) : greatest;
    }
    within = __reduce_add_sync(kAllLanes, within);
    greatest = __reduce_max_sync(kAllLanes, greatest);
    if (within == rank) return greatest;
    if (within > rank) {
      high = greatest;
    } else {
      low = middle + 1;
    }
  }
  return high;
}

/// The same for the whole block and any rank up to `count`.
template <typename Value>
__device__ uint32_t block_ceiling(uint32_t count, uint32_t rank, Value value) {
  if (rank > kMaxWarpRank) return block_select(count, rank, value);
  constexpr uint32_t kInFlight = 6;
  uint32_t* buckets = shared_bins();
  __shared__ uint32_t ceiling;
  for (uint32_t bucket = threadIdx.x; bucket < min(count, kBins); bucket += blockDim.x) {
    uint32_t least = ~0U;
#pragma unroll 1
    for (uint32_t first = bucket; first < count; first += kInFlight * kBins) {
#pragma unroll
      for (uint32_t j = 0; j < kInFlight; ++j)
        least = min(least, first + j * kBins < count ? value(first + j * kBins) : ~0U);
    }
    buckets[bucket] = least;
  }
  __syncthreads();
  if (warp_id() == 0) {
    const uint32_t found = warp_ceiling(min(count, kBins), rank, [&](uint32_t i) { return buckets[i]; });
    if (lane_id() == 0) ceiling = found;
  }
  __syncthreads();
  return ceiling;
}

}  // namespace nearside::gpu
