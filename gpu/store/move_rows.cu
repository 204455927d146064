#include "gpu/store/move_rows.hpp"

#include "gpu/device/grid.cuh"
#include "gpu/device/read_row.cuh"

namespace nearside::gpu {
namespace {

__device__ uint32_t row_of_warp() { return static_cast<uint32_t>(item_of_warp()); }

__global__ void ingest_kernel(Ingest ingest) {
  const uint32_t i = row_of_warp();
  if (i >= ingest.positions.count) return;
  const bool finite = read_row(ingest.rows, i, ingest.store.row(ingest.positions[i]), ingest.store.geometry.pitch);
  if (!finite && lane_id() == 0) atomicMin(ingest.first_bad, ingest.first_number + i);
}

/// A stored row's padding is zero from its ingest on, so `dim` floats are the whole row.
__device__ void copy_row(const float* __restrict__ from, float* __restrict__ to, int dim) {
#pragma unroll 4
  for (int i = lane_id(); i < dim; i += kWarpSize) to[i] = from[i];
}

struct CopyArguments {
  StoreView store;
  RowPlaces from;
  RowPlaces to;
};

__global__ void copy_rows_kernel(CopyArguments copy) {
  const uint32_t i = row_of_warp();
  if (i >= copy.from.numbers.count) return;
  const int dim = copy.store.geometry.dim;
  const auto address = [&](const RowPlaces& places) {
    return places.dense != nullptr ? places.dense + size_t{places.numbers[i]} * dim : copy.store.row(places.numbers[i]);
  };
  copy_row(address(copy.from), address(copy.to), dim);
}

__global__ void pack_rows_kernel(Pack pack) {
  const uint32_t position = pack.first * kGroupRows + row_of_warp();
  const RankedWord word = pack.words[row_of_warp() / kGroupRows];
  const uint32_t bit = 1U << position % kGroupRows;
  if ((word.bits & bit) == 0) return;
  const size_t rank = word.rank - pack.words[0].rank + __popc(word.bits & (bit - 1));
  copy_row(pack.store.row(position), pack.dense + rank * pack.store.geometry.dim, pack.store.geometry.dim);
}

}  // namespace

void launch_ingest(const KernelQueue& queue, const Ingest& ingest) {
  queue.launch(ingest_kernel, warp_each(ingest.positions.count), ingest);
}

void launch_copy_rows(const KernelQueue& queue, const StoreView& store, const RowPlaces& from, const RowPlaces& to) {
  queue.launch(copy_rows_kernel, warp_each(from.numbers.count), {store, from, to});
}

void launch_pack_rows(const KernelQueue& queue, const Pack& pack) {
  static_assert(kGroupRows % (kPlainThreads / kWarpSize) == 0, "the grid covers whole words and no more");
  queue.launch(pack_rows_kernel, warp_each(pack.count * kGroupRows), pack);
}

}  // namespace nearside::gpu
