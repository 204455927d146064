#include "gpu/select/best_keys.cuh"
#include "gpu/select/pick.hpp"

namespace nearside::gpu {
namespace {

constexpr int kPickThreads = 256;

__global__ __launch_bounds__(kPickThreads) void pick_least_kernel(const __grid_constant__ Pick pick) {
  __shared__ BestKeys::State state;
  const uint32_t query = blockIdx.x;
  const uint32_t rows = pick.context.queries.bounds[query].kind == QueryKind::not_finite ? 0 : pick.context.store.rows;
  const float* scores = pick.scores + size_t{query} * rows;
  BestKeys best(pick.keys, state);
  best.reset();
  for (uint32_t first = 0; first < rows; first += kPickBurst) {
    best.make_room(kPickBurst);
#pragma unroll
    for (uint32_t step = 0; step < kPickBurst; step += kPickThreads) {
      const uint32_t row = first + step + threadIdx.x;
      if (row < rows && !isnan(scores[row])) best.offer(make_key(Metric::l2, scores[row], pick.context.store.key(row)));
    }
  }
  best.write(pick.context.results, Metric::l2, query);
}

}  // namespace

void launch_pick_least(const KernelQueue& queue, const Pick& pick) {
  queue.launch(pick_least_kernel, {pick.context.queries.count, 1, kPickThreads, pick.keys.shared_bytes()}, pick);
}

}  // namespace nearside::gpu
