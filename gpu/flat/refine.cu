#include "gpu/flat/refine.hpp"

#include "gpu/device/grid.cuh"
#include "gpu/screen/grain.cuh"
#include "gpu/screen/half_scale.cuh"
#include "gpu/select/rescorer.cuh"

namespace nearside::gpu {
namespace {

constexpr int kEstimateThreads = 128;
constexpr uint32_t kMaxWarpSamples = 1024;
constexpr int kTraceThreads = 128;
constexpr int kGivenThreads = 128;
constexpr uint32_t kMinWarpQueries = 1024;
constexpr uint32_t kProbeRows = 256;   // Scored for a limit, where there are too many to score.
constexpr uint32_t kCrowdRows = 1024;  // Past this many survivors, it pays to settle ties by their keys.

/// The `rank`-th greatest of `count` values or a little less, or minus infinity if there are fewer.
template <bool kByWarp, typename Value>
__device__ float floor_of_greatest(uint32_t count, uint32_t rank, Value value) {
  if (count < rank) return -kInfinity;
  const auto reversed = [&](uint32_t i) { return ~ordered_bits(value(i)); };
  return from_ordered_bits(~(kByWarp ? warp_ceiling(count, rank, reversed) : block_ceiling(count, rank, reversed)));
}

/// One warp per query with `kByWarp`, otherwise one block.
template <bool kByWarp>
__global__ __launch_bounds__(kPlainThreads) void estimate_thresholds_kernel(ThresholdEstimate estimate) {
  await_previous_kernel();
  const auto query = static_cast<uint32_t>(kByWarp ? item_of_warp() : blockIdx.x);
  if (query >= estimate.queries.count) return;
  const QueryBounds& bounds = estimate.queries.bounds[query];
  const uint32_t count = estimate.counts != nullptr ? estimate.counts[query] : estimate.samples.per_query();
  const float* scores = estimate.samples.scores + size_t{query} * estimate.samples.per_query();
  const float likely = floor_of_greatest<kByWarp>(count, estimate.rank, [&](uint32_t i) { return __ldg(scores + i); });
  if (kByWarp ? lane_id() != 0 : threadIdx.x != 0) return;
  const float threshold =
      estimate.counts != nullptr ? fmaxf(likely, estimate.thresholds[query]) : likely - bounds.rounding;
  estimate.thresholds[query] = bounds.kind == QueryKind::ordinary ? threshold : kInfinity;
}

/// A block takes a query. An entry whose rows came from several groups is split, and the list grows by the other parts.
__global__ __launch_bounds__(kTraceThreads) void trace_candidates_kernel(CandidateOrigins origins) {
  await_previous_kernel();
  const CandidateLists& lists = origins.candidates;
  Candidates* list = lists.lists + size_t{blockIdx.x} * lists.capacity;
  const uint32_t count = min(lists.counts[blockIdx.x], lists.capacity);
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < count; i += kTraceThreads) {
    const Candidates gathered = list[i];
    Candidates part{gathered.bound, 0, 0};
    uint32_t place = i;
    for (uint32_t left = gathered.rows & origins.live[gathered.group]; left != 0; left &= left - 1) {
      const uint32_t slot = origins.slots[gathered.group * kGroupRows + __ffs(static_cast<int>(left)) - 1];
      if (part.rows != 0 && slot / kGroupRows != part.group) {
        if (place < lists.capacity) list[place] = part;
        place = atomicAdd(lists.counts + blockIdx.x, 1);
        part.rows = 0;
      }
      part.group = slot / kGroupRows;
      part.rows |= 1U << slot % kGroupRows;
    }
    if (place < lists.capacity) list[place] = part;
  }
}

/// By one thread.
__device__ void list_for_scan(const Refine& refine, uint32_t query, Key limit) {
  refine.limits[query] = limit;
  refine.slow.numbers[atomicAdd(refine.slow.count, 1)] = query;
}

/// The same for a query that the screen could not narrow.
__device__ void leave_to_exact_scan(const Refine& refine, uint32_t query, Key limit) {
  const SlowQueries& slow = refine.slow;
  if (refine.context.queries.bounds[query].kind == QueryKind::zero && refine.context.queries.masks == nullptr) {
    const uint32_t place = atomicAdd(slow.zero_count, 1);
    slow.zeros[place] = query;
    if (place > 0) return;
  }
  list_for_scan(refine, query, limit);
  add_now(refine.context.statistics, kSlowPathQueries, 1);
}

/// Whether the rows of a query's candidates are worth counting. If not, they are at most four times the limit.
__device__ bool may_be_too_many(uint32_t candidates, uint32_t limit) { return candidates > limit / (kGroupRows / 4); }

/// With the block, the sum of `rows_of(i)` for `count` candidates.
template <typename RowsOf>
__device__ uint32_t count_rows(uint32_t count, RowsOf rows_of) {
  __shared__ uint32_t total;
  if (threadIdx.x == 0) total = 0;
  uint32_t own = 0;
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) own += __popc(rows_of(i));
  __syncthreads();
  atomicAdd(&total, own);
  __syncthreads();
  return total;
}

/// With the block, whether each value of the query has at most 8 significant bits, as counts and flags do.
__device__ bool is_coarse(const StoreScorer& scorer) {
  uint32_t low_bits = 0;
  for (int i = threadIdx.x; i < scorer.store.geometry.dim; i += blockDim.x)
    low_bits |= __float_as_uint(scorer.query[i]) & 0xFFFF;
  return __syncthreads_or(low_bits != 0) == 0;
}

/// With the block, the survivors past which a query's are a crowd, or ~0 if its candidates are not worth counting.
__device__ uint32_t crowd_size(const Refine& refine, uint32_t query, uint32_t candidates) {
  const uint32_t tied = kCrowdRows + 16 * refine.keys.k;
  if (candidates > tied / 2 && is_coarse(StoreScorer(refine.context, query))) return min(tied, refine.quick_survivors);
  // Ordinary data has a few candidates for each result.
  const uint32_t worth = min(refine.quick_survivors + kGroupRows * refine.keys.k, refine.max_survivors);
  return may_be_too_many(candidates, worth) ? refine.quick_survivors : ~0U;
}

/// Those of a group's rows whose order keys are at most `last`.
__device__ uint32_t rows_up_to(const StoreView& store, uint32_t group, uint32_t rows, uint32_t last) {
  for (uint32_t left = rows; left != 0; left &= left - 1) {
    const int row = __ffs(static_cast<int>(left)) - 1;
    if (store.key(group * kGroupRows + row) > last) rows ^= 1U << row;
  }
  return rows;
}

/// With the block, about whether the float16 tier would drop most of some rows. A thread judges the first of its own.
__device__ bool halves_would_narrow(const StoreScorer& scorer, uint32_t group, uint32_t rows, Key limit) {
  const StoreView& store = scorer.store;
  const bool l2 = store.metric == Metric::l2;
  float cost = 0;
  float sizes = 0;
  if (rows != 0) {
    const float* row = store.row(group * kGroupRows + __ffs(static_cast<int>(rows)) - 1);
    const float* centre = store.centering_of(store.cell_of(group / kGroupsPerTile)).centre;
#pragma unroll 4
    for (int i = 0; i < store.geometry.pitch; ++i) {
      const float q = scorer.query[i];
      cost += l2 ? (q - row[i]) * (q - row[i]) : -q * row[i];
      sizes += (l2 ? 2 * fabsf(q - centre[i]) : fminf(fabsf(q), fabsf(q - centre[i]))) * fabsf(row[i] - centre[i]);
    }
  }
  const float least = cost - half_product_error(store.geometry.width) * sizes - 0x1p-20F * fabsf(cost);
  const int left = __syncthreads_count(rows != 0 && !(least > cost_of(limit)));
  return 2 * left < __syncthreads_count(rows != 0);
}

/// With the block. The float16 tier ends a batch sooner than a few blocks with long lists would, but it takes more work
/// in all. So it gets only a share of the queries that refinement could finish.
__device__ bool may_leave_early(const Refine& refine) {
  constexpr uint32_t kQueriesPerEarly = 16;
  const uint32_t most = refine.context.queries.count / kQueriesPerEarly + kWarpSize;
  return __syncthreads_or(threadIdx.x == 0 && atomicAdd(refine.early_count, 1) < most) != 0;
}

/// With the block, writes the results of a query whose candidates are all `rescored`, if that proves them.
__device__ void conclude(const Refine& refine, uint32_t query, BestKeys& best, bool rescored) {
  const QueryBounds& bounds = refine.context.queries.bounds[query];
  if (rescored ? score_threshold(bounds, best.limit()) >= refine.candidates.thresholds[query]
               : bounds.kind == QueryKind::not_finite) {
    best.write(refine.context.results, refine.context.store.metric, query);
  } else if (threadIdx.x == 0) {
    leave_to_exact_scan(refine, query, best.limit());
  }
}

/// Takes over a query with many survivors. It scores a sample of them for a limit, and then starts anew, passing over
/// the rows that could at best lose a tie. If too many are left, the limit still helps the scan.
__device__ __noinline__ void refine_crowd(const Refine& refine, uint32_t query, BestKeys::State& best_state,
                                          RescorerState& rescorer_state) {
  const StoreView& store = refine.context.store;
  const QueryBounds& bounds = refine.context.queries.bounds[query];
  const uint32_t count = min(refine.candidates.counts[query], refine.candidates.capacity);
  const Candidates* list = refine.candidates.lists + size_t{query} * refine.candidates.capacity;
  const StoreScorer scorer(refine.context, query);
  BestKeys best(refine.keys, best_state);
  Rescorer rescorer(scorer, best, rescorer_state);
  const bool coarse = is_coarse(scorer);
  const int grain = coarse ? grain_of(scorer.query, store.geometry.dim) : 0;
  const auto due_rows = [&](const Candidates& entry) {
    return entry.bound >= score_threshold(bounds, best.limit()) ? entry.rows & stored_rows(entry.group, store.rows) : 0;
  };
  const auto only_ties = [&](const Candidates& entry) {
    return coarse && entry.bound < tie_threshold(bounds, best.limit(), store.metric, grain,
                                                 trailer_of(store, entry.group / kGroupsPerTile).grain);
  };
  const auto better_rows = [&](uint32_t i) {
    const uint32_t rows = due_rows(list[i]);
    return rows == 0 || only_ties(list[i]) ? 0 : rows;
  };
  bool probing = true;
  bool by_halves = false;
  for (;; probing = false) {
    best.reset(best.limit());
    for (uint32_t first = 0, probed = 0; first < count && probed < kProbeRows + 2 * refine.keys.k;
         first += blockDim.x) {
      const Candidates entry = first + threadIdx.x < count ? list[first + threadIdx.x] : Candidates{};
      uint32_t rows = due_rows(entry);
      if (rows != 0 && only_ties(entry)) rows = rows_up_to(store, entry.group, rows, position_of(best.limit()));
      if (probing) probed += __syncthreads_count(rows != 0);
      rescorer.offer(entry.group, probing ? rows & (0 - rows) : rows);
    }
    rescorer.flush();
    best.prune();
    if (!probing || count < refine.candidates.counts[query]) break;
    const uint32_t left = count_rows(count, better_rows);
    if (left > refine.max_survivors) break;
    const auto sampled = static_cast<uint32_t>(uint64_t{count} * threadIdx.x / blockDim.x);
    by_halves = left > refine.quick_survivors &&
                halves_would_narrow(scorer, list[sampled].group, better_rows(sampled), best.limit()) &&
                may_leave_early(refine);
    if (by_halves) break;
  }
  add_to(refine.context.statistics, kSurvivors, rescorer.scored());
  if (!by_halves) return conclude(refine, query, best, !probing);
  if (threadIdx.x == 0) list_for_scan(refine, query, best.limit());
}

/// Rescores an ordinary query's candidates into `best`. Returns false, having spent little, if they are a crowd.
__device__ bool rescore(const Refine& refine, uint32_t query, BestKeys& best, Rescorer<StoreScorer>& rescorer) {
  const QueryBounds& bounds = refine.context.queries.bounds[query];
  const uint32_t count = refine.candidates.counts[query];
  if (count > refine.candidates.capacity) return false;
  const Candidates* list = refine.candidates.lists + size_t{query} * refine.candidates.capacity;
  const uint32_t most = crowd_size(refine, query, count);

  // The first round scores a few more than k groups, which brings the limit close to the k-th best.
  const uint32_t k = refine.keys.k;
  const float pivot = floor_of_greatest<false>(count, k + k / 8 + 4, [&](uint32_t i) { return __ldg(&list[i].bound); });
  for (int round = 0; round < 2; ++round) {
    const auto due_rows = [&](const Candidates& entry) {
      const bool due = (entry.bound >= pivot) == (round == 0) && entry.bound >= score_threshold(bounds, best.limit());
      return due ? entry.rows & stored_rows(entry.group, refine.context.store.rows) : 0;
    };
    if (most != ~0U && rescorer.scored() + count_rows(count, [&](uint32_t i) { return due_rows(list[i]); }) > most)
      return false;
    for (uint32_t first = 0; first < count; first += blockDim.x) {
      const uint32_t i = first + threadIdx.x;
      const Candidates entry = i < count ? list[i] : Candidates{};
      rescorer.offer(entry.group, due_rows(entry));
    }
    rescorer.flush();
    best.prune();
  }
  return true;
}

__global__ __launch_bounds__(512, 2) void refine_kernel(const __grid_constant__ Refine refine) {
  await_previous_kernel();
  __shared__ BestKeys::State best_state;
  __shared__ RescorerState rescorer_state;
  const SearchContext& context = refine.context;
  const uint32_t query = blockIdx.x;
  BestKeys best(refine.keys, best_state);
  Rescorer rescorer(StoreScorer(context, query), best, rescorer_state);
  best.reset();
  const bool screened = context.queries.bounds[query].kind == QueryKind::ordinary;
  const bool crowded = screened && !rescore(refine, query, best, rescorer);
  add_to(context.statistics, kSurvivors, rescorer.scored());
  if (crowded) return refine_crowd(refine, query, best_state, rescorer_state);
  conclude(refine, query, best, screened);
}

/// refine_kernel for k = 1, where a query's few candidates are not worth a block: a warp takes a query.
__global__ __launch_bounds__(kPlainThreads, 4) void refine_nearest_kernel(const __grid_constant__ Refine refine) {
  await_previous_kernel();
  const SearchContext& context = refine.context;
  if (item_of_warp() >= context.queries.count) return;
  const auto query = static_cast<uint32_t>(item_of_warp());
  const QueryBounds& bounds = context.queries.bounds[query];
  const StoreScorer scorer(context, query);
  const Candidates* list = refine.candidates.lists + size_t{query} * refine.candidates.capacity;
  const uint32_t listed = bounds.kind == QueryKind::ordinary ? refine.candidates.counts[query] : 0;
  uint32_t count = listed <= refine.candidates.capacity ? listed : 0;
  if (may_be_too_many(count, refine.max_survivors)) {
    uint32_t rows = 0;
    for (uint32_t i = lane_id(); i < count; i += kWarpSize) rows += __popc(list[i].rows);
    if (lanes_sum(rows) > refine.max_survivors) count = 0;
  }
  Key best = kNoKey;
  uint32_t scored = 0;
  for (uint32_t first = 0; first < count; first += kWarpSize) {
    Candidates own = first + lane_id() < count ? list[first + lane_id()] : Candidates{};
    own.rows &= stored_rows(own.group, context.store.rows);
    for (;;) {
      if (own.bound < score_threshold(bounds, best)) own.rows = 0;
      if (!__any_sync(kAllLanes, own.rows != 0)) break;
      // Each octet takes a row of the most promising group that is left, or failing that the row of the one before.
      uint32_t taken = 0;
      uint32_t slot[1] = {};
      for (int octet = 0; octet < kWarpSize / kOctetLanes; ++octet) {
        const uint32_t priority = own.rows != 0 ? (ordered_bits(own.bound) & ~63U) | 32 | lane_id() : 0;
        if (const uint32_t top = __reduce_max_sync(kAllLanes, priority); top != 0) {
          taken =
              __shfl_sync(kAllLanes, own.group * kGroupRows + __ffs(static_cast<int>(own.rows)) - 1, top % kWarpSize);
          if (priority == top) own.rows &= own.rows - 1;
          ++scored;
        }
        if (lane_id() / kOctetLanes == octet) slot[0] = taken;
      }
      Key key[1];
      scorer.score(slot, key);
      best = across_lanes(min(best, key[0]), [](Key a, Key b) { return min(a, b); });
    }
  }
  const bool proved =
      bounds.kind == QueryKind::not_finite || (bounds.kind == QueryKind::ordinary && count == listed &&
                                               score_threshold(bounds, best) >= refine.candidates.thresholds[query]);
  if (proved) write_keys(context.results, context.store.metric, query, lane_id(), kWarpSize, &best, best != kNoKey);
  if (lane_id() != 0) return;
  if (!proved) leave_to_exact_scan(refine, query, best);
  add_now(context.statistics, kSurvivors, scored);
}

__global__ __launch_bounds__(kGivenThreads) void rank_given_kernel(const __grid_constant__ RankGiven given) {
  __shared__ BestKeys::State best_state;
  __shared__ RescorerState rescorer_state;
  const SearchContext& context = given.context;
  const uint32_t query = blockIdx.x;
  BestKeys best(given.keys, best_state);
  Rescorer rescorer(StoreScorer(context, query), best, rescorer_state);
  best.reset();
  const int64_t* candidates = given.candidates + size_t{query} * given.count;
  const uint32_t count = context.queries.bounds[query].kind == QueryKind::not_finite ? 0 : given.count;
  for (uint32_t first = 0; first < count; first += kGivenThreads) {
    const int64_t key = first + threadIdx.x < count ? candidates[first + threadIdx.x] : -1;
    const uint32_t slot = key >= 0 ? context.store.slot(static_cast<uint32_t>(key)) : 0;
    rescorer.offer(slot / kGroupRows, key >= 0 ? 1U << slot % kGroupRows : 0);
  }
  rescorer.flush();
  best.write(context.results, context.store.metric, query);
}

}  // namespace

void launch_rank_given(const KernelQueue& queue, const RankGiven& given) {
  queue.launch(rank_given_kernel, {given.context.queries.count, 1, kGivenThreads, given.keys.shared_bytes()}, given);
}

void launch_estimate_thresholds(const KernelQueue& queue, const ThresholdEstimate& estimate) {
  if (estimate.rank <= kMaxWarpRank && estimate.samples.per_query() <= kMaxWarpSamples) {
    return queue.launch_dependent(estimate_thresholds_kernel<true>, warp_each(estimate.queries.count), estimate);
  }
  queue.launch_dependent(estimate_thresholds_kernel<false>, {estimate.queries.count, 1, kEstimateThreads, 0}, estimate);
}

void launch_trace_candidates(const KernelQueue& queue, const CandidateOrigins& origins) {
  queue.launch_dependent(trace_candidates_kernel, {origins.queries, 1, kTraceThreads, 0}, origins);
}

void launch_refine(const KernelQueue& queue, const Refine& refine) {
  if (refine.keys.k == 1 && refine.context.queries.count >= kMinWarpQueries) {
    return queue.launch_dependent(refine_nearest_kernel, warp_each(refine.context.queries.count), refine);
  }
  queue.launch_dependent(refine_kernel, {refine.context.queries.count, 1, refine.threads, refine.keys.shared_bytes()},
                         refine);
}

}  // namespace nearside::gpu
