#pragma once

#include <cub/warp/warp_scan.cuh>

#include "gpu/kernels/warp.cuh"

namespace nearside::gpu {

/// The `rank`-th least (from 1) of `value(0)` to `value(count - 1)`, by radix selection with the whole block. Past
/// the top 32 bits it may return any greater value that no other of them lies under or at.
template <typename Value>
__device__ auto block_select(uint32_t count, uint32_t rank, Value value) {
  using Bits = decltype(value(0));
  constexpr int kBins = 256;
  constexpr int kBinsPerLane = kBins / kWarpSize;
  struct Choice {
    uint32_t bin, before, size;
  };
  using Scan = cub::WarpScan<uint32_t>;
  __shared__ uint32_t bins[kBins];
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

}  // namespace nearside::gpu
