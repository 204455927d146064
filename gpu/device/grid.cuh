// Grids for kernels that give each item a thread or a warp.
#pragma once

#include <algorithm>

#include "core/base/rows.hpp"
#include "gpu/ptx/warp.cuh"
#include "gpu/runtime/runtime.hpp"

namespace nearside::gpu {

inline constexpr unsigned kPlainThreads = 256;

inline LaunchShape thread_each(size_t items) {
  return {static_cast<unsigned>(ceil_div(items, kPlainThreads)), 1, kPlainThreads, 0};
}
inline LaunchShape warp_each(size_t items) { return thread_each(items * kWarpSize); }

__device__ inline int64_t item_of_thread() { return int64_t{blockIdx.x} * kPlainThreads + threadIdx.x; }
__device__ inline int64_t item_of_warp() { return item_of_thread() / kWarpSize; }

}  // namespace nearside::gpu
