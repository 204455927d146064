// Chooses each query's lists from its distances to all the centroids.
#include <cub/block/block_scan.cuh>

#include "gpu/device/grid.cuh"
#include "gpu/ivf/query_pages.cuh"

namespace nearside::gpu {
namespace {

constexpr int kOctetsPerWarp = kWarpSize / kOctetLanes;

/// A centroid that is read through L1, since neighbouring warps read it too.
struct CachedRow {
  const float* values;

  __device__ float4 four(int i) const { return query_values(values, i); }
};

/// An octet takes kRows centroids and kQueries queries, kRounds times over.
template <int kRows, int kQueries, int kRounds>
__global__ __launch_bounds__(kPlainThreads, 2) void rank_centroids_kernel(const __grid_constant__ QueryPiece piece) {
  await_previous_kernel();
  const ListSearch& search = piece.search;
  const StoreView& store = search.context.store;
  const auto count = static_cast<uint32_t>(piece.source.count);
  const uint32_t teams = ceil_div(count, kQueries);
  const uint32_t first_query = static_cast<uint32_t>(item_of_warp()) % teams * kQueries;
  uint32_t first = static_cast<uint32_t>(item_of_warp()) / teams * (kRounds * kOctetsPerWarp * kRows);
  const float* vectors[kQueries];
#pragma unroll
  for (int c = 0; c < kQueries; ++c) vectors[c] = search.vector(piece.first + min(first_query + c, count - 1));
#pragma unroll 1
  for (int round = 0; round < kRounds && first < store.rows; ++round, first += kOctetsPerWarp * kRows) {
    const uint32_t own = first + lane_id() / kOctetLanes * kRows;
    CachedRow rows[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) rows[r] = {store.row(min(own + r, store.rows - 1))};
    float distances[kRows][kQueries];
    octet_distances<kQueries == 1 ? 4 : 1>(store.metric, rows, vectors, store.geometry.pitch, distances);
#pragma unroll
    for (int done = 0; done < kRows * kQueries; done += kOctetLanes) {
      const int pair = done + lane_id() % kOctetLanes;
      float distance = 0;
#pragma unroll
      for (int i = done; i < min(done + kOctetLanes, kRows * kQueries); ++i) {
        distance = i == pair ? distances[i % kRows][i / kRows] : distance;
      }
      const uint32_t list = own + pair % kRows;
      const uint32_t query = first_query + pair / kRows;
      if (pair >= kRows * kQueries || list >= store.rows || query >= count) continue;
      search.centroid_costs[size_t{piece.first + query} * store.rows + list] =
          make_key(store.metric, distance, 0) >> 32;
    }
  }
}

template <int kRows, int kQueries, int kRounds>
void launch_ranking(const KernelQueue& queue, const QueryPiece& piece) {
  const size_t runs = ceil_div(piece.search.stored_lists(), kRounds * kOctetsPerWarp * kRows);
  queue.launch_dependent(rank_centroids_kernel<kRows, kQueries, kRounds>,
                         warp_each(runs * ceil_div(piece.source.count, kQueries)), piece);
}

constexpr int kBinBits = 10;
constexpr uint32_t kChoiceThreads = 1 << kBinBits;
static_assert(kChoiceThreads == kWarpSize * kWarpSize);
constexpr Key kBeforeAllLists = 0;

__device__ Key least_of_warp(Key key) {
  const auto high = static_cast<uint32_t>(key >> 32);
  const uint32_t least = __reduce_min_sync(kAllLanes, high);
  return Key{least} << 32 | __reduce_min_sync(kAllLanes, high == least ? static_cast<uint32_t>(key) : ~0U);
}

/// One query's order of the stored lists, by the keys of their centroids. The whole block calls each method.
class ListOrder {
 public:
  using Scan = cub::BlockScan<uint32_t, kChoiceThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  /// In shared memory.
  struct State {
    Scan::TempStorage scan;
    uint32_t bins[kChoiceThreads];
    Key least[kWarpSize];
    Key not_greatest[kWarpSize];
    uint32_t bin;
    uint32_t before;
  };

  /// With null `costs`, the lists are in the order of their numbers.
  __device__ ListOrder(const uint32_t* costs, uint32_t lists, State& state)
      : costs_(costs), lists_(lists), state_(state) {}

  /// Calls visit(key) for this thread's lists from `low` to `high`.
  template <typename Visit>
  __device__ void each_within(Key low, Key high, Visit visit) const {
    constexpr int kInFlight = 8;
    const auto least = static_cast<uint32_t>(low >> 32);
    const uint32_t span = static_cast<uint32_t>(high >> 32) - least;
    for (uint32_t first = threadIdx.x; first < lists_; first += kInFlight * kChoiceThreads) {
      uint32_t costs[kInFlight];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        costs[j] = costs_ != nullptr ? __ldg(costs_ + min(first + j * kChoiceThreads, lists_ - 1)) : 1;
      }
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        if (costs[j] - least > span) continue;
        const Key key = Key{costs[j]} << 32 | (first + j * kChoiceThreads);
        if (position_of(key) < lists_ && key >= low && key <= high) visit(key);
      }
    }
  }

  /// The sum of the threads' values up to this one's, and that of all.
  __device__ uint32_t scan(uint32_t value, uint32_t& all) const {
    Scan(state_.scan).InclusiveSum(value, value, all);
    __syncthreads();
    return value;
  }

  /// A key up to which the lists of any weight are the fewest whose weights add up to `target`, or else all of them.
  /// Null `weights` are all 1. Each round narrows the keys in question to one bin of a histogram.
  __device__ Key cutoff(uint32_t target, const uint32_t* weights) const {
    const auto weight = [&](Key key) { return weights != nullptr ? __ldg(weights + position_of(key)) : 1; };
    for (Key low = 0, high = kNoKey;;) {
      Key least = kNoKey;
      Key greatest = 0;
      each_within(low, high, [&](Key key) {
        least = min(least, key);
        greatest = max(greatest, key);
      });
      state_.least[warp_id()] = least_of_warp(least);
      state_.not_greatest[warp_id()] = least_of_warp(~greatest);
      state_.bins[threadIdx.x] = 0;
      __syncthreads();
      low = least_of_warp(state_.least[lane_id()]);
      high = ~least_of_warp(state_.not_greatest[lane_id()]);
      const int shift = max(64 - __clzll(static_cast<long long>(high - low)) - kBinBits, 0);
      each_within(low, high, [&](Key key) { atomicAdd(&state_.bins[(key - low) >> shift], weight(key)); });
      __syncthreads();
      const uint32_t size = state_.bins[threadIdx.x];
      uint32_t all = 0;
      const uint32_t end = scan(size, all);
      if (all <= target || low == high) return high;
      if (end - size < target && target <= end) {
        state_.bin = threadIdx.x;
        state_.before = end - size;
      }
      __syncthreads();
      target -= state_.before;
      low += Key{state_.bin} << shift;
      high = low + min(high - low, (Key{1} << shift) - 1);
      const bool whole_bin = state_.bins[state_.bin] == target;
      __syncthreads();
      if (whole_bin) return high;
    }
  }

 private:
  const uint32_t* costs_;
  uint32_t lists_;
  State& state_;
};

/// The key of the last list that a query probes. `selected` is null, or the rows that its mask keeps in each list.
__device__ Key last_list(const ListSearch& search, const ListOrder& order, const uint32_t* selected) {
  const Key nearest = order.cutoff(search.nprobe, nullptr);
  if (selected == nullptr) return nearest;
  uint32_t own = 0;
  order.each_within(0, nearest, [&](Key key) { own += __ldg(search.selections.live_rows + position_of(key)); });
  uint32_t rows = 0;
  order.scan(own, rows);
  return rows > 0 ? order.cutoff(min(rows, search.budget.max_rows), selected) : kBeforeAllLists;
}

__global__ __launch_bounds__(kChoiceThreads) void choose_lists_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  __shared__ ListOrder::State state;
  __shared__ uint32_t probes;
  const uint32_t query = blockIdx.x;
  const uint32_t lists = search.stored_lists();
  const Selections& selections = search.selections;
  const uint32_t mask = selections.number_of(query);
  const uint32_t* selected = selections.capacity > 0 ? selections.rows + size_t{mask} * lists : nullptr;
  const ListOrder order(search.centroid_costs != nullptr ? search.centroid_costs + size_t{query} * lists : nullptr,
                        lists, state);
  const float squares = search.query_squares[query];
  const bool takes_all = selected != nullptr && selections.totals[mask] <= search.budget.all_rows;
  const Key cutoff = isnan(squares) ? kBeforeAllLists : takes_all ? kNoKey : last_list(search, order, selected);

  if (threadIdx.x == 0) probes = 0;
  __syncthreads();
  const auto probe = [&](uint32_t list, float distance) {
    const size_t at = size_t{query} * search.probes + atomicAdd(&probes, 1);
    search.probed[at] = list;
    search.probe_distances[at] = distance;
  };
  if (selections.slots == nullptr) {
    order.each_within(0, cutoff, [&](Key key) {
      if (selected != nullptr && __ldg(selected + position_of(key)) == 0) return;
      probe(mask * lists + position_of(key), distance_of(search.context.store.metric, key));
    });
  } else if (threadIdx.x == 0 && cutoff != kBeforeAllLists) {
    selections.cutoffs[query] = cutoff;
    probe(mask, search.lists.metric == Metric::l2 ? squares : 0);  // The centroid of gathered rows is the origin.
  }
  __syncthreads();
  plan_query<kChoiceThreads>(search, query, probes,
                             [&](uint32_t value, uint32_t& all) { return order.scan(value, all); });
}

}  // namespace

void launch_rank_centroids(const KernelQueue& queue, const QueryPiece& piece) {
  constexpr int64_t kMinTeamQueries = 3;
  constexpr int64_t kMinRoundQueries = 256;
  if (piece.source.count < kMinTeamQueries) return launch_ranking<2, 1, 1>(queue, piece);
  piece.source.count < kMinRoundQueries ? launch_ranking<4, 4, 1>(queue, piece) : launch_ranking<4, 4, 4>(queue, piece);
}

void launch_choose_lists(const KernelQueue& queue, const ListSearch& search) {
  queue.launch_dependent(choose_lists_kernel, {search.context.queries.count, 1, kChoiceThreads, 0}, search);
}

}  // namespace nearside::gpu
