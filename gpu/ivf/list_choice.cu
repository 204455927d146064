// Chooses each query's lists from its distances to all the centroids.
#include <cub/block/block_scan.cuh>

#include "gpu/device/grid.cuh"
#include "gpu/ivf/query_pages.cuh"
#include "gpu/select/select.cuh"

namespace nearside::gpu {
namespace {

constexpr int kOctetsPerWarp = kWarpSize / kOctetLanes;

/// A centroid that is read through L1, since neighbouring warps read it too.
struct CachedRow {
  const float* values;

  __device__ float4 four(int i) const { return query_values(values, i); }
};

/// The queries of a piece that need all their distances.
struct Unsettled {
  const uint32_t* listed;
  uint32_t first;
  uint32_t count;

  __device__ Unsettled(const ListSearch& search, uint32_t from, uint32_t all)
      : listed(search.near.unsettled), first(from), count(listed != nullptr ? listed[0] : all) {}
  __device__ uint32_t operator[](uint32_t i) const { return listed != nullptr ? listed[1 + i] : first + i; }
};

/// An octet takes kRows centroids and kQueries queries, kRounds times over.
template <int kRows, int kQueries, int kRounds>
__device__ void rank_some_centroids(const ListSearch& search, const Unsettled& queries, uint32_t first_query,
                                    uint32_t first) {
  const StoreView& store = search.context.store;
  const float* vectors[kQueries];
#pragma unroll
  for (int c = 0; c < kQueries; ++c) vectors[c] = search.vector(queries[min(first_query + c, queries.count - 1)]);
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
      if (pair >= kRows * kQueries || list >= store.rows || query >= queries.count) continue;
      search.centroid_costs[size_t{queries[query]} * store.rows + list] = make_key(store.metric, distance, 0) >> 32;
    }
  }
}

/// With a warp, starts to bring some centroids of one tile into L2.
__device__ void prefetch_centroids(const StoreView& store, int64_t first, uint32_t count) {
  constexpr size_t kLine = 128;
  if (first >= store.rows) return;
  const auto* start = reinterpret_cast<const char*>(store.row(static_cast<uint32_t>(first)));
  for (size_t at = lane_id() * kLine; at < count * store.geometry.row_bytes(); at += kWarpSize * kLine)
    prefetch_to_l2(start + at);
}

constexpr int kRankingBlocksPerSm = 2;

/// Neighbouring warps take the same centroids.
template <int kRows, int kQueries, int kRounds>
__global__ __launch_bounds__(kPlainThreads,
                             kRankingBlocksPerSm) void rank_centroids_kernel(const __grid_constant__ QueryPiece piece) {
  constexpr uint32_t kRun = kRounds * kOctetsPerWarp * kRows;
  if (kQueries == 1 && piece.search.near.unsettled == nullptr)
    prefetch_centroids(piece.search.context.store, item_of_warp() / piece.source.count * kRun, kRun);
  await_previous_kernel();
  const Unsettled queries(piece.search, piece.first, static_cast<uint32_t>(piece.source.count));
  const uint32_t teams = ceil_div(queries.count, kQueries);
  const uint32_t items = teams * ceil_div(piece.search.stored_lists(), kRun);
  for (auto item = static_cast<uint32_t>(item_of_warp()); item < items;
       item += gridDim.x * (kPlainThreads / kWarpSize)) {
    rank_some_centroids<kRows, kQueries, kRounds>(piece.search, queries, item % teams * kQueries, item / teams * kRun);
  }
}

template <int kRows, int kQueries, int kRounds>
void launch_ranking(const KernelQueue& queue, const QueryPiece& piece, uint32_t multiprocessors) {
  constexpr uint32_t kMaxWaves = 8;
  const size_t runs = ceil_div(piece.search.stored_lists(), kRounds * kOctetsPerWarp * kRows);
  LaunchShape shape = warp_each(runs * ceil_div(piece.source.count, kQueries));
  shape.blocks_x = std::min(shape.blocks_x, kMaxWaves * kRankingBlocksPerSm * multiprocessors);
  queue.launch_dependent(rank_centroids_kernel<kRows, kQueries, kRounds>, shape, piece);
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

/// With the whole block, writes a query's nearest lists, best first. It takes a ceiling from each thread's least cost,
/// and sorts the few lists under that. Returns false, having written nothing, if those are too many.
__device__ bool take_nearest_lists(const ListSearch& search, uint32_t query) {
  constexpr uint32_t kMaxProbes = 3 * kBins / 4;  // With more, the ceiling admits twice as many.
  constexpr uint32_t kMaxShortlist = 2 * kBins;
  constexpr int kInFlight = 16;
  __shared__ uint32_t thread_least[kChoiceThreads];
  __shared__ Key shortlist[kMaxShortlist];
  __shared__ uint32_t ceiling;
  __shared__ uint32_t count;
  if (search.nprobe > kMaxProbes) return false;
  const uint32_t lists = search.stored_lists();
  const uint32_t* costs = search.centroid_costs + size_t{query} * lists;
  const auto each_own = [&](auto visit) {
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < lists; first += kInFlight * kChoiceThreads) {
      uint32_t own[kInFlight];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j)
        own[j] = first + j * kChoiceThreads < lists ? __ldg(costs + first + j * kChoiceThreads) : ~0U;
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) visit(own[j], first + j * kChoiceThreads);
    }
  };
  uint32_t least = ~0U;
  each_own([&](uint32_t cost, uint32_t /*list*/) { least = min(least, cost); });
  thread_least[threadIdx.x] = least;
  __syncthreads();
  if (warp_id() == 0) {
    const uint32_t found = warp_ceiling(kChoiceThreads, search.nprobe, [&](uint32_t i) { return thread_least[i]; });
    if (lane_id() == 0) ceiling = found;
    if (lane_id() == 0) count = 0;
  }
  __syncthreads();
  if (const uint32_t most = ceiling; least <= most) {
    each_own([&](uint32_t cost, uint32_t list) {
      if (cost > most || list >= lists) return;
      if (const uint32_t place = atomicAdd(&count, 1); place < kMaxShortlist) shortlist[place] = Key{cost} << 32 | list;
    });
  }
  __syncthreads();
  const uint32_t listed = count;
  if (listed > kMaxShortlist) return false;
  if (threadIdx.x < listed) {
    const Key own = shortlist[threadIdx.x];
    asm volatile("prefetch.global.L1 [%0];" ::"l"(search.lists.heads + position_of(own)));
    uint32_t rank = 0;
#pragma unroll 8
    for (uint32_t i = 0; i < listed; ++i) rank += shortlist[i] < own ? 1 : 0;
    if (rank < search.nprobe) {
      search.probed[size_t{query} * search.probes + rank] = position_of(own);
      search.probe_distances[size_t{query} * search.probes + rank] = distance_of(search.context.store.metric, own);
    }
  }
  __syncthreads();
  return true;
}

/// With the whole block, writes a query's lists in any order. Returns their number, or ~0 if the query has no room for
/// them, and so has one list of all the pages of its mask.
__device__ uint32_t take_lists(const ListSearch& search, uint32_t query, const ListOrder& order) {
  __shared__ uint32_t probes;
  const uint32_t lists = search.stored_lists();
  const Selections& selections = search.selections;
  const uint32_t mask = selections.number_of(query);
  const uint32_t* selected = selections.capacity > 0 ? selections.rows + size_t{mask} * lists : nullptr;
  const float squares = search.query_squares[query];
  const bool takes_all = selected != nullptr && selections.totals[mask] <= search.budget.all_rows;
  const Key cutoff = isnan(squares) ? kBeforeAllLists : takes_all ? kNoKey : last_list(search, order, selected);

  if (threadIdx.x == 0) probes = 0;
  __syncthreads();
  const size_t first = size_t{query} * search.probes;
  order.each_within(0, selections.slots == nullptr ? cutoff : kBeforeAllLists, [&](Key key) {
    if (selected != nullptr && __ldg(selected + position_of(key)) == 0) return;
    if (const uint32_t probe = atomicAdd(&probes, 1); probe < search.probes) {
      search.probed[first + probe] = mask * lists + position_of(key);
      search.probe_distances[first + probe] = distance_of(search.context.store.metric, key);
    }
  });
  __syncthreads();
  // A query with no room for its probes goes through all the pages of its mask, as one does through gathered rows.
  const bool crowded = probes > search.probes;
  const bool one_list = crowded || (selections.slots != nullptr && cutoff != kBeforeAllLists);
  if (threadIdx.x == 0 && selected != nullptr) selections.cutoffs[query] = one_list ? cutoff : kNoKey;
  if (threadIdx.x == 0 && one_list) {
    if (crowded)
      selections.heads[search.list_count + mask] = {mask * selections.entries, selections.entries * kPageRows};
    search.probed[first] = crowded ? search.list_count + mask : mask;
    search.probe_distances[first] = search.lists.metric == Metric::l2 ? squares : 0;  // To the origin.
  }
  return crowded ? ~0U : one_list ? 1 : probes;
}

/// With the whole block.
__device__ void choose_lists(const ListSearch& search, uint32_t query) {
  __shared__ ListOrder::State state;
  const uint32_t lists = search.stored_lists();
  const ListOrder order(search.centroid_costs != nullptr ? search.centroid_costs + size_t{query} * lists : nullptr,
                        lists, state);
  const bool finite = !isnan(search.query_squares[query]);
  const bool plain = search.selections.capacity == 0 && take_nearest_lists(search, query) && finite;
  const uint32_t probes = plain ? search.nprobe : take_lists(search, query, order);
  plan_query<kChoiceThreads>(search, query, probes == ~0U ? 1 : probes, probes != ~0U,
                             [&](uint32_t value, uint32_t& all) { return order.scan(value, all); });
  __syncthreads();
}

__global__ __launch_bounds__(kChoiceThreads) void choose_lists_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  const Unsettled queries(search, 0, search.context.queries.count);
  for (uint32_t i = blockIdx.x; i < queries.count; i += gridDim.x) choose_lists(search, queries[i]);
}

/// A warp takes a query.
__global__ __launch_bounds__(kPlainThreads) void take_near_lists_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  if (item_of_warp() >= search.context.queries.count) return;
  const auto query = static_cast<uint32_t>(item_of_warp());
  const Selections& selections = search.selections;
  const NearLists& near = search.near;
  const int64_t* lists = near.lists + size_t{query} * near.count;
  const uint32_t mask = selections.number_of(query);
  const uint32_t first_list = mask * search.stored_lists();
  const bool finite = lists[0] >= 0;
  uint32_t budget = 0;
  for (uint32_t i = lane_id(); finite && i < search.nprobe; i += kWarpSize) budget += selections.live_rows[lists[i]];
  budget = min(lanes_sum(budget), search.budget.max_rows);

  uint32_t probes = 0;
  uint32_t seen = 0;
  for (uint32_t i = lane_id(); i - lane_id() < near.count && seen < budget; i += kWarpSize) {
    const uint32_t rows = i < near.count ? selections.rows[first_list + lists[i]] : 0;
    uint32_t all = 0;
    const bool taken = seen + scan_lanes(rows, all) - rows < budget && rows > 0;
    const uint32_t lanes = __ballot_sync(kAllLanes, taken);
    if (taken) {
      const size_t at = size_t{query} * search.probes + probes + __popc(lanes & ((1U << lane_id()) - 1));
      search.probed[at] = first_list + lists[i];
      search.probe_distances[at] = near.distances[size_t{query} * near.count + i];
    }
    probes += __popc(lanes);
    seen += all;
  }
  if (finite && (seen < budget || selections.totals[mask] <= search.budget.all_rows)) {
    if (lane_id() == 0) near.unsettled[1 + atomicAdd(near.unsettled, 1)] = query;
    return;
  }
  selections.cutoffs[query] = kNoKey;
  __syncwarp();
  plan_query<kWarpSize>(search, query, probes, /*may_screen=*/true, scan_lanes);
}

}  // namespace

void launch_rank_centroids(const KernelQueue& queue, const QueryPiece& piece, uint32_t multiprocessors) {
  constexpr int64_t kMinTeamQueries = 3;
  constexpr int64_t kMinRoundQueries = 256;
  if (piece.source.count < kMinTeamQueries) return launch_ranking<2, 1, 1>(queue, piece, multiprocessors);
  if (piece.source.count < kMinRoundQueries) return launch_ranking<4, 4, 1>(queue, piece, multiprocessors);
  launch_ranking<4, 4, 4>(queue, piece, multiprocessors);
}

void launch_choose_lists(const KernelQueue& queue, const ListSearch& search, uint32_t multiprocessors) {
  const uint32_t blocks = std::min(search.context.queries.count, multiprocessors);
  queue.launch_dependent(choose_lists_kernel, {blocks, 1, kChoiceThreads, 0}, search);
}

void launch_take_near_lists(const KernelQueue& queue, const ListSearch& search) {
  queue.launch_dependent(take_near_lists_kernel, warp_each(search.context.queries.count), search);
}

}  // namespace nearside::gpu
