#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "gpu/dense/dense.hpp"
#include "gpu/device/grid.cuh"
#include "gpu/runtime/cuda_error.hpp"

namespace nearside::gpu {
namespace {

__global__ void list_clusters_kernel(Grouping grouping) {
  const Assignment& assignment = grouping.assignment;
  const int64_t point = item_of_thread() / assignment.parts;
  if (point >= assignment.points) return;
  const uint32_t cluster = assignment.cluster(point, static_cast<int>(item_of_thread() % assignment.parts));
  grouping.clusters[item_of_thread()] = cluster;
  grouping.points[item_of_thread()] = static_cast<uint32_t>(point);
  atomicAdd(grouping.sizes + cluster, 1);
}

/// The sort is stable, so each cluster's points ascend.
void sort(Grouping& grouping, Stream stream) {
  const Assignment& assignment = grouping.assignment;
  const int bits = std::bit_width(static_cast<uint64_t>(assignment.parts * assignment.clusters - 1) | 1);
  check_cuda(cub::DeviceRadixSort::SortPairs(grouping.sorting, grouping.sorting_bytes, grouping.clusters,
                                             grouping.sorted_clusters, grouping.points, grouping.order,
                                             static_cast<uint32_t>(assignment.points * assignment.parts), 0, bits,
                                             static_cast<cudaStream_t>(stream)),
             "cub::DeviceRadixSort::SortPairs");
}

}  // namespace

size_t sorting_bytes(const Assignment& assignment) {
  Grouping grouping{.assignment = assignment};
  sort(grouping, nullptr);
  return grouping.sorting_bytes;
}

void launch_grouping(const KernelQueue& queue, const Grouping& grouping) {
  queue.launch(list_clusters_kernel, thread_each(grouping.assignment.points * grouping.assignment.parts), grouping);
  Grouping arguments = grouping;
  sort(arguments, queue.stream);
}

}  // namespace nearside::gpu
