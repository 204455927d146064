#include "gpu/dense/rotate.hpp"

#include "core/backend/operations.hpp"
#include "gpu/device/read_row.cuh"

namespace nearside::gpu {
namespace {

constexpr int kMaxRotateThreads = 1024;

/// A block takes a row at a time, and has two copies of it in shared memory.
__global__ __launch_bounds__(kMaxRotateThreads) void rotate_kernel(const __grid_constant__ Rotate rotate) {
  extern __shared__ float rotated_rows[];
  const auto dim = static_cast<uint32_t>(rotate.rows.dim);
  for (int64_t row = blockIdx.x; row < rotate.rows.count; row += gridDim.x) {
    float* from = rotated_rows;
    float* to = rotated_rows + dim;
    if (rotate.rows.element == Element::f32 && !rotate.rows.unit_length) {
      const auto* values = reinterpret_cast<const float*>(rotate.rows.row(row));
#pragma unroll 4
      for (uint32_t i = threadIdx.x; i < dim; i += blockDim.x) from[i] = values[i];
    } else if (warp_id() == 0) {
      read_row(rotate.rows, row, from, rotate.rows.dim);
    }
    __syncthreads();
    for (int round = 0; round < Stage::kRounds; ++round) {
      for (uint32_t i = threadIdx.x; i - lane_id() < dim; i += blockDim.x) {
        const uint32_t shuffle = i < dim ? __ldg(rotate.shuffles + round * dim + i) : 0;
        const uint32_t level = 31 - __clz(static_cast<int>((dim ^ i) | 1));  // Its block has 2^level values.
        const float scale =
            __uint_as_float(__float_as_uint(level % 2 == 0 ? 1.0F : 0x1.6a09e6p-1F) - (level / 2 << 23));
        float value = __fmul_rn(
            __uint_as_float(__float_as_uint(from[shuffle & ~Stage::kFlip]) ^ (shuffle & Stage::kFlip)), scale);
#pragma unroll
        for (uint32_t step = 0; step < 5; ++step) {
          const float other = __shfl_xor_sync(kAllLanes, value, 1 << step);
          if (step < level) value = (i >> step & 1) != 0 ? other - value : value + other;
        }
        if (i < dim) to[i] = value;
      }
      __syncthreads();
      for (uint32_t gap = kWarpSize; 2 * gap <= dim; gap *= 2) {
        for (uint32_t pair = threadIdx.x; pair < (dim & ~(2 * gap - 1)) / 2; pair += blockDim.x) {
          float* low = to + 2 * pair - (pair & (gap - 1));
          const float sum = *low + low[gap];
          low[gap] = *low - low[gap];
          *low = sum;
        }
        __syncthreads();
      }
      float* const spare = from;
      from = to;
      to = spare;
    }
    for (uint32_t i = threadIdx.x; i < dim; i += blockDim.x) rotate.out[row * dim + i] = from[i];
    __syncthreads();
  }
}

}  // namespace

void launch_rotate(const KernelQueue& queue, const Rotate& rotate) {
  constexpr int64_t kFewRows = 256;  // These get a thread for each value, and more rows one for every eight.
  constexpr int64_t kMaxBlocks = 32'768;
  const int dim = rotate.rows.dim;
  const int threads = std::min(round_up(rotate.rows.count <= kFewRows ? dim : dim / 8, kWarpSize), kMaxRotateThreads);
  queue.launch(rotate_kernel,
               {static_cast<unsigned>(std::min(rotate.rows.count, kMaxBlocks)), 1, static_cast<unsigned>(threads),
                2 * sizeof(float) * dim},
               rotate);
}

}  // namespace nearside::gpu
