#include "gpu/dense/dense.hpp"
#include "gpu/device/grid.cuh"

namespace nearside::gpu {
namespace {

constexpr int kCrossDepth = 16;  // Rows in shared memory at a time.
constexpr int kThreadSide = 4;   // A thread computes this many rows and columns.
constexpr int kThreadsAcross = Cross::kTileSide / kThreadSide;
static_assert(kThreadsAcross * kThreadsAcross == kPlainThreads);

__global__ __launch_bounds__(kPlainThreads) void cross_kernel(Cross cross) {
  __shared__ __align__(16) float lefts[kCrossDepth][Cross::kTileSide];
  __shared__ __align__(16) float rights[kCrossDepth][Cross::kTileSide];
  const int across = ceil_div(cross.right.dim, Cross::kTileSide);
  const int top = static_cast<int>(blockIdx.x) / across * Cross::kTileSide;
  const int side = static_cast<int>(blockIdx.x) % across * Cross::kTileSide;
  const int row = static_cast<int>(threadIdx.x) / kThreadsAcross * kThreadSide;
  const int column = static_cast<int>(threadIdx.x) % kThreadsAcross * kThreadSide;

  float sums[kThreadSide][kThreadSide] = {};
  for (int64_t first = blockIdx.y * kCrossDepth; first < cross.left.count; first += gridDim.y * kCrossDepth) {
    const auto load = [&](const Dense& matrix, int from, auto& tile) {
      for (int at = threadIdx.x; at < kCrossDepth * Cross::kTileSide; at += kPlainThreads) {
        const int64_t i = first + at / Cross::kTileSide;
        const int j = from + at % Cross::kTileSide;
        tile[at / Cross::kTileSide][at % Cross::kTileSide] =
            i < matrix.count && j < matrix.dim ? __ldg(matrix.data + i * matrix.dim + j) : 0.0F;
      }
    };
    load(cross.left, top, lefts);
    load(cross.right, side, rights);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCrossDepth; ++i) {
#pragma unroll
      for (int j = 0; j < kThreadSide * kThreadSide; ++j) {
        float& sum = sums[j / kThreadSide][j % kThreadSide];
        sum = fmaf(lefts[i][row + j / kThreadSide], rights[i][column + j % kThreadSide], sum);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int j = 0; j < kThreadSide * kThreadSide; ++j) {
    const size_t y = top + row + j / kThreadSide;
    const size_t x = side + column + j % kThreadSide;
    if (y >= cross.left.dim || x >= cross.right.dim) continue;
    cross.products[blockIdx.y * cross.values() + y * cross.right.dim + x] = sums[j / kThreadSide][j % kThreadSide];
  }
}

__global__ void add_slices_kernel(Cross cross) {
  if (item_of_thread() >= cross.values()) return;
  double sum = 0;
  for (int slice = 0; slice < cross.slices(); ++slice) sum += cross.products[slice * cross.values() + item_of_thread()];
  cross.products[item_of_thread()] = static_cast<float>(sum);
}

}  // namespace

void launch_cross(const KernelQueue& queue, const Cross& cross) {
  queue.launch(cross_kernel,
               {static_cast<unsigned>(cross.tiles()), static_cast<unsigned>(cross.slices()), kPlainThreads, 0}, cross);
  queue.launch(add_slices_kernel, thread_each(cross.values()), cross);
}

}  // namespace nearside::gpu
