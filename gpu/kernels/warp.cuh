#pragma once

#include <cuda/std/limits>

namespace nearside::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;
inline constexpr float kInfinity = cuda::std::numeric_limits<float>::infinity();

__device__ inline int lane_id() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ inline int warp_id() { return static_cast<int>(threadIdx.x / kWarpSize); }

/// Combines neighbouring lanes, then neighbouring pairs, and so on: the order of core/ranking.hpp. Each run of
/// `kLanes` lanes gets its result.
template <int kLanes = kWarpSize, typename T, typename Combine>
__device__ T across_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <int kLanes = kWarpSize, typename T>
__device__ T lanes_sum(T value) {
  return across_lanes<kLanes>(value, [](T a, T b) { return a + b; });
}

template <int kLanes = kWarpSize, typename T>
__device__ T lanes_max(T value) {
  return across_lanes<kLanes>(value, [](T a, T b) { return max(a, b); });
}

}  // namespace nearside::gpu
