#include "gpu/flat/nearest.hpp"

#include "gpu/device/grid.cuh"
#include "gpu/screen/query_coder.cuh"
#include "gpu/screen/screen_kernel.cuh"
#include "gpu/select/rescorer.cuh"

namespace nearside::gpu {
namespace {

constexpr unsigned kCoderThreads = 128;

/// Each run of `kLanes` lanes takes a query. The last one stands in for those that pad its query tile.
template <int kLanes>
__global__ __launch_bounds__(kCoderThreads, 6) void code_points_kernel(const __grid_constant__ Nearest nearest) {
  __shared__ __align__(16) float segments[kCoderThreads / kLanes][LaneEncoder<kLanes>::kPaddedSegment];
  admit_next_kernel();
  const uint32_t thread = blockIdx.x * kCoderThreads + threadIdx.x;
  for (uint32_t i = thread; i < nearest.counter_count; i += gridDim.x * kCoderThreads) nearest.counters[i] = 0;
  const auto& [store, queries, results, statistics] = nearest.context;
  const uint32_t query = thread / kLanes;
  const float* vector = queries.vectors + size_t{min(query, queries.count - 1)} * store.geometry.pitch;
  uint32_t largest = 0;  // The bits of the greatest size, by which NaN is above infinity.
#pragma unroll 4
  for (int i = lane_id() % kLanes * 4; i < store.geometry.pitch; i += kLanes * 4) {
    const float4 four = query_values(vector, i);
    for (const float value : {four.x, four.y, four.z, four.w}) largest = max(largest, __float_as_uint(value) << 1);
  }
  largest = lanes_max<kLanes>(largest) >> 1;
  QueryBounds bounds = code_or_clear<kLanes>(store, vector, true, queries.codes, query, segments[threadIdx.x / kLanes]);
  if (largest == 0 && store.metric == Metric::inner_product) bounds = unscreened(QueryKind::zero);
  if (largest >= __float_as_uint(kInfinity) || query >= queries.count) bounds = unscreened(QueryKind::not_finite);
  if (lane_id() % kLanes == 0) queries.bounds[query] = bounds;
}

struct NearestWork : SliceWork {
  const Nearest& nearest;
};

/// Raises a query's threshold to the likely score of each better row, and lists the groups whose bounds reach it. Each
/// thread has a list of its own, which it starts anew once the threshold has passed all that is in it.
class NearestEpilogue {
 public:
  struct Notes {};

  __device__ NearestEpilogue(const Screen&, const NearestWork& work, uint32_t query, Notes&)
      : nearest_(work.nearest), query_(query) {
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      const QueryBounds& bounds = work.bounds(query + which * kQueryGap);
      rounding_ = fmaxf(rounding_, bounds.rounding);
      lists_[which] = {bounds.kind == QueryKind::ordinary ? -kInfinity : kInfinity, -kInfinity, 0};
    }
  }

  __device__ void expect(const PairBound (&bounds)[kThreadQueries]) {
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which)
      least_[which] = bounds[which].level_threshold(lists_[which].threshold);
  }

  template <bool kMasked>
  __device__ void take(uint32_t, uint32_t group, ThreadScores& scores) {
    const int tops[kThreadQueries] = {scores[0].levels.top(), scores[1].levels.top()};
    if (!__any_sync(kAllLanes, tops[0] >= least_[0] || tops[1] >= least_[1])) return;
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      if (!__any_sync(kAllLanes, tops[which] >= least_[which])) continue;
      const PairBound& bound = scores[which].bound;
      NearestList& list = lists_[which];
      const float likely = lanes_max<kGroupsPerTile>(
          bound.likely_score(tops[which], likely_error_share(nearest_.screen.store.geometry.dim)));
      list.threshold = fmaxf(list.threshold, likely - rounding_);
      const int least = bound.level_threshold(list.threshold);
      if (tops[which] < least) continue;
      const Candidates found{bound.score_upper_bound(tops[which]), group, scores[which].levels.at_least(least)};
      if (list.bound < list.threshold) list.count = 0;
      if (list.count < nearest_.capacity)
        nearest_.candidates[list.count * nearest_.list_count() + number(which)] = found;
      ++list.count;
      list.bound = fmaxf(list.bound, found.bound);
    }
  }

  __device__ void store() const {
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      if (number(which) < nearest_.list_count()) nearest_.lists[number(which)] = lists_[which];
    }
  }

 private:
  __device__ uint32_t number(int which) const {
    return (query_ + which * kQueryGap) * nearest_.lists_per_query() + blockIdx.y * kGroupsPerTile +
           lane_id() % kGroupsPerTile;
  }

  const Nearest& nearest_;
  uint32_t query_;
  float rounding_ = 0;  ///< The greater of the two queries', to spare a register.
  NearestList lists_[kThreadQueries];
  int least_[kThreadQueries];
};

template <typename Loop>
__global__ __launch_bounds__(kThreads<Loop>, 1) void nearest_screen_kernel(const __grid_constant__ Nearest nearest) {
  run_block<Loop, NearestEpilogue, false>(NearestWork{{nearest.screen}, nearest});
}

/// One lane's way through the candidates of every kOctetLanes-th list of a query.
class CandidateCursor {
 public:
  __device__ CandidateCursor(const Nearest& nearest, uint32_t query, bool screened)
      : nearest_(nearest),
        next_(query * nearest.lists_per_query() + lane_id() % kOctetLanes),
        end_(screened ? (query + 1) * nearest.lists_per_query() : 0) {}

  /// Moves on, unless `at` has a row whose bound reaches `score`. It has no rows once none is left.
  __device__ void seek(float score) {
    while (at.rows == 0 || at.bound < score) {
      at.rows = 0;
      if (left_ > 0) {
        at = nearest_.candidates[--left_ * nearest_.list_count() + next_ - kOctetLanes];
        at.rows &= stored_rows(at.group, nearest_.context.store.rows);
        continue;
      }
      if (next_ >= end_) return;
      const NearestList list = nearest_.lists[next_];
      next_ += kOctetLanes;
      threshold = fmaxf(threshold, list.threshold);
      if (list.count > nearest_.capacity) lost = fmaxf(lost, list.bound);
      left_ = list.bound < fmaxf(score, threshold) ? 0 : min(list.count, nearest_.capacity);
    }
  }

  Candidates at = {};
  float threshold = -kInfinity;  ///< The greatest of the lists so far.
  float lost = -kInfinity;       ///< No candidate that they lost has a greater bound.

 private:
  const Nearest& nearest_;
  uint32_t next_;
  uint32_t end_;
  uint32_t left_ = 0;
};

/// Past this many rows, the tiled scan is quicker than an octet that the rest of its warp waits for.
constexpr uint32_t kMaxNearestSurvivors = 64;

/// An octet takes a query, and scores its most promising row until none can beat the best.
__global__ __launch_bounds__(kPlainThreads, 4) void nearest_refine_kernel(const __grid_constant__ Nearest nearest) {
  await_previous_kernel();
  const SearchContext& context = nearest.context;
  const Metric metric = context.store.metric;
  const bool exists = item_of_thread() / kOctetLanes < context.queries.count;
  const auto query = static_cast<uint32_t>(exists ? item_of_thread() / kOctetLanes : 0);
  const QueryBounds bounds = context.queries.bounds[query];
  const StoreScorer scorer(context, query);
  CandidateCursor cursor(nearest, query, exists && bounds.kind == QueryKind::ordinary);
  Key best = bounds.kind == QueryKind::zero ? make_key(metric, 0, 0) : kNoKey;
  float least = -kInfinity;
  uint32_t scored = 0;
  uint32_t top = 0;
  for (uint32_t round = 0;; ++round) {
    cursor.seek(least);
    Candidates& own = cursor.at;
    const uint32_t priority = own.rows != 0 ? (ordered_bits(own.bound) & ~63U) | 32 | lane_id() : 0;
    top = lanes_max<kOctetLanes>(priority);
    if (round == kMaxNearestSurvivors || !__any_sync(kAllLanes, top != 0)) break;
    const uint32_t taken =
        __shfl_sync(kAllLanes, own.group * kGroupRows + __ffs(static_cast<int>(own.rows)) - 1, top % kWarpSize);
    if (priority == top) own.rows &= own.rows - 1;
    Key key[1];
    scorer.score({top != 0 ? taken : 0}, key);
    if (top == 0) continue;
    best = min(best, key[0]);
    least = score_threshold(bounds, best);
    ++scored;
  }
  const bool covered = top == 0 && best != kNoKey && least >= cursor.threshold && !(least <= cursor.lost);
  const bool proved = lanes_max<kOctetLanes>(covered ? 0 : 1) == 0 || bounds.kind == QueryKind::zero ||
                      bounds.kind == QueryKind::not_finite;
  const bool writes = exists && lane_id() % kOctetLanes == 0;
  if (writes && proved) write_keys(context.results, metric, query, 0, 1, &best, best != kNoKey);
  if (writes && !proved) {
    nearest.limits[query] = best;
    nearest.slow.numbers[atomicAdd(nearest.slow.count, 1)] = query;
    add_now(context.statistics, kSlowPathQueries, 1);
  }
  scored = __reduce_add_sync(kAllLanes, writes ? scored : 0);
  if (lane_id() == 0) add_now(context.statistics, kSurvivors, scored);
}

LoopKernel<Nearest> nearest_screen() {
  return {nearest_screen_kernel<HopperLoop>, nearest_screen_kernel<PortableLoop>};
}

}  // namespace

void load_nearest_screen(Runtime& runtime, MainLoop loop, size_t max_shared_bytes) {
  nearest_screen().load(runtime, loop, max_shared_bytes);
}

void launch_code_points(const KernelQueue& queue, const Nearest& nearest) {
  const bool by_octets = suits_octets(nearest.context.store.geometry);
  const unsigned threads =
      round_up(nearest.context.queries.count, kQueryTileSize) * (by_octets ? kOctetLanes : kWarpSize);
  queue.launch(by_octets ? code_points_kernel<kOctetLanes> : code_points_kernel<kWarpSize>,
               {threads / kCoderThreads, 1, kCoderThreads, 0}, nearest);
}

void launch_nearest_screen(const KernelQueue& queue, const Nearest& nearest) {
  const Screen& screen = nearest.screen;
  nearest_screen().launch(queue, screen.shape, {SliceWork::query_blocks(screen), screen.slices}, nearest);
}

void launch_nearest_refine(const KernelQueue& queue, const Nearest& nearest) {
  queue.launch_dependent(nearest_refine_kernel, thread_each(size_t{nearest.context.queries.count} * kOctetLanes),
                         nearest);
}

}  // namespace nearside::gpu
