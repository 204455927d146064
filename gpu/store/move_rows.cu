#include "gpu/store/move_rows.hpp"

#include "gpu/device/grid.cuh"
#include "gpu/device/read_row.cuh"

namespace nearside::gpu {
namespace {

__global__ void ingest_kernel(Ingest ingest) {
  if (item_of_warp() >= ingest.rows.count) return;
  const uint32_t number = ingest.first_number + static_cast<uint32_t>(item_of_warp());
  const bool finite =
      read_row(ingest.rows, item_of_warp(), ingest.store.row(ingest.first_slot + number), ingest.store.geometry.pitch);
  if (!finite && lane_id() == 0) atomicMin(ingest.first_bad, number);
}

__global__ void copy_rows_kernel(CopyRows copy) {
  const auto i = static_cast<size_t>(item_of_warp());
  if (i >= copy.count) return;
  const int length = copy.dense != nullptr ? copy.store.geometry.dim : copy.store.geometry.pitch;
  const float* __restrict__ from = copy.rows[i];
  float* __restrict__ to =
      copy.dense != nullptr ? copy.dense + i * length : copy.store.row(copy.first_slot + static_cast<uint32_t>(i));
#pragma unroll 4
  for (int j = lane_id(); j < length; j += kWarpSize) to[j] = from[j];
}

struct PatchArguments {
  const Patch* patches;
  size_t count;
};

__global__ void patch_kernel(PatchArguments all) {
  if (item_of_thread() < all.count) *all.patches[item_of_thread()].at = all.patches[item_of_thread()].value;
}

}  // namespace

void launch_ingest(const KernelQueue& queue, const Ingest& ingest) {
  queue.launch(ingest_kernel, warp_each(ingest.rows.count), ingest);
}

void launch_copy_rows(const KernelQueue& queue, const CopyRows& copy) {
  queue.launch(copy_rows_kernel, warp_each(copy.count), copy);
}

void launch_patch(const KernelQueue& queue, const Patch* patches, size_t count) {
  queue.launch(patch_kernel, thread_each(count), {patches, count});
}

}  // namespace nearside::gpu
