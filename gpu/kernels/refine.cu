#include "gpu/kernels/refine.hpp"

#include "gpu/kernels/bound.cuh"
#include "gpu/kernels/rescorer.cuh"

namespace nearside::gpu {
namespace {

constexpr int kGuessThreads = 128;

/// The `rank`-th greatest of `count` values, or minus infinity if there are fewer.
template <typename Value>
__device__ float block_greatest(uint32_t count, uint32_t rank, Value value) {
  if (count < rank) return -kInfinity;
  return from_ordered_bits(~block_select(count, rank, [&](uint32_t i) { return ~ordered_bits(value(i)); }));
}

__global__ __launch_bounds__(kGuessThreads) void guess_thresholds_kernel(Guess guess) {
  const uint32_t query = blockIdx.x;
  const QueryBounds& bounds = guess.queries.bounds[query];
  float threshold = kInfinity;
  if (bounds.kind == QueryKind::ordinary) {
    const uint32_t count = guess.samples.per_query();
    const float* scores = guess.samples.scores + size_t{query} * count;
    threshold = block_greatest(count, guess.rank, [&](uint32_t i) { return __ldg(scores + i); }) - bounds.rounding;
  }
  if (threadIdx.x == 0) guess.thresholds[query] = threshold;
}

/// The rows of a group that the store has.
__device__ uint32_t stored_rows(uint32_t group, uint32_t rows) {
  const uint32_t first = group * kGroupRows;
  if (first >= rows) return 0;
  return rows - first >= kGroupRows ? ~0U : (1U << (rows - first)) - 1;
}

/// Whether `best` ends up holding the query's results.
__device__ bool prove(const Refine& refine, uint32_t query, BestKeys& best, Rescorer& rescorer) {
  const QueryBounds& bounds = refine.rerank.queries.bounds[query];
  if (bounds.kind != QueryKind::ordinary) return bounds.kind == QueryKind::not_finite;
  const uint32_t count = refine.candidates.counts[query];
  if (count > refine.candidates.capacity) return false;
  const Candidates* list = refine.candidates.lists + size_t{query} * refine.candidates.capacity;

  // The first round scores a few more than k groups, which brings the limit close to the k-th best.
  const uint32_t k = refine.keys.k;
  const float pivot = block_greatest(count, k + k / 8 + 4, [&](uint32_t i) { return __ldg(&list[i].bound); });
  for (int round = 0; round < 2; ++round) {
    for (uint32_t first = 0; first < count; first += blockDim.x) {
      const uint32_t i = first + threadIdx.x;
      const Candidates entry = i < count ? list[i] : Candidates{};
      const bool due = (entry.bound >= pivot) == (round == 0) && entry.bound >= least_score(bounds, best.limit());
      rescorer.offer(entry.group, due ? entry.rows & stored_rows(entry.group, refine.rerank.store.rows) : 0);
      if (rescorer.scored() > refine.most_survivors) return false;
    }
    rescorer.flush();
    best.prune();
  }
  return least_score(bounds, best.limit()) >= refine.candidates.thresholds[query];
}

__global__ __launch_bounds__(512, 2) void refine_kernel(const __grid_constant__ Refine refine) {
  __shared__ BestKeys::State best_state;
  __shared__ Rescorer::State rescorer_state;
  const Rerank& rerank = refine.rerank;
  const uint32_t query = blockIdx.x;
  BestKeys best(refine.keys, best_state);
  Rescorer rescorer(rerank.store, rerank.queries.vectors + size_t{query} * rerank.store.geometry.pitch, best,
                    rescorer_state);
  best.reset();
  if (prove(refine, query, best, rescorer)) {
    best.write(rerank.results, rerank.store.metric, query);
  } else {
    if (threadIdx.x == 0) refine.slow.numbers[atomicAdd(refine.slow.count, 1)] = query;
    add_to(rerank.statistics, kSlowPathQueries, 1);
  }
  add_to(rerank.statistics, kSurvivors, rescorer.scored());
}

}  // namespace

void launch_guess_thresholds(const Queue& queue, const Guess& guess) {
  queue.launch(guess_thresholds_kernel, {guess.queries.count, 1, kGuessThreads, 0}, guess);
}

void launch_refine(const Queue& queue, const Refine& refine) {
  queue.launch(refine_kernel, {refine.rerank.queries.count, 1, refine.threads, refine.keys.shared_bytes()}, refine);
}

}  // namespace nearside::gpu
