#pragma once

#include <cstdint>
#include <cuda/std/limits>

namespace nearside::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;
inline constexpr float kInfinity = cuda::std::numeric_limits<float>::infinity();

__device__ inline int lane_id() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ inline int warp_id() { return static_cast<int>(threadIdx.x / kWarpSize); }

/// Lets the next dependent launch start once every block has called this or exited.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// A kernel started by KernelQueue::launch_dependent() must call this before it writes global memory or reads an
/// earlier kernel's output.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  admit_next_kernel();
}

__device__ inline void prefetch_to_l2(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

/// L2 evict-first policy for streamed data, so that tables and kernel code stay cached.
__device__ inline uint64_t read_once_policy() {
  uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

__device__ inline uint64_t keeping_policy() {
  uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  return policy;
}

/// Combines neighbouring lanes, then neighbouring pairs, and so on: the order of core/base/ranking.hpp. Each run of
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
