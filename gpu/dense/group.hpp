// Sorts points by cluster, for DenseOperations::group.
#pragma once

#include "core/backend/operations.hpp"
#include "gpu/device/kernel_queue.hpp"

namespace nearside::gpu {

struct Grouping {
  Assignment assignment;
  uint32_t* sizes = nullptr;  ///< Zero at the start.
  uint32_t* order = nullptr;

  // Scratch. Each array has an entry per point and subspace.
  uint32_t* clusters = nullptr;
  uint32_t* sorted_clusters = nullptr;
  uint32_t* points = nullptr;
  std::byte* sorting = nullptr;
  size_t sorting_bytes = 0;
};

/// Temporary storage that CUB's radix sort needs on the current device.
size_t sorting_bytes(const Assignment& assignment);
void launch_grouping(const KernelQueue& queue, const Grouping& grouping);

}  // namespace nearside::gpu
