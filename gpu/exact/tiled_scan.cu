// The scan of the queries that the int8 screen did not narrow. A block takes a team of 64 and a slice of the tiles, and
// screens them in float16. Where that leaves too many pairs, it scores every row in float32.
#include "gpu/exact/half_screen.cuh"
#include "gpu/exact/team_scan.cuh"
#include "gpu/exact/tiled_product.cuh"

namespace nearside::gpu {
namespace tiled {
namespace {

constexpr size_t kSharedBytes =
    std::max({StreamedVectors::kSharedBytes, WholeVectors<4>::kSharedBytes, sizeof(HalfMemory)});
// The screen stands aside for kBackOff times as long as before, unless it has since narrowed kRestartTiles more tiles
// than that, which earns back the change from one product to the other.
constexpr uint32_t kBackOff = 4;
constexpr uint32_t kRestartTiles = 8;

/// A thread's scores, as arguments of a call.
struct Scored {
  Pairs distances;
  uint32_t order[kOwn];  ///< The rows' keys.
};

/// Whether a key with this cost and position could be within the limit. Until there is one, its cost is NaN.
__device__ bool may_enter(Key limit, float cost, uint32_t position) {
  return !(cost > cost_of(limit)) & ((cost != cost_of(limit)) | (position <= position_of(limit)));
}

/// With a warp, lists the rows that are within their queries' limits. It is seldom called, so it is kept apart.
__device__ __noinline__ void list_rows(const ExactScan& scan, Scored scored, uint32_t first) {
  const StoreView& store = scan.context.store;
  uint32_t wanted = 0;
  for_each_pair([&](int c, int r) {
    const float cost = store.metric == Metric::l2 ? scored.distances[c][r] : -scored.distances[c][r];
    wanted |= may_enter(team_list(own_query(c)).limit, cost, scored.order[r]) ? 1U << (c * kOwn + r) : 0;
  });
  bool full = false;
  for (; wanted != 0; wanted &= wanted - 1) {
    const int pair = __ffs(static_cast<int>(wanted)) - 1;
    const QueryList& list = team_list(own_query(pair / kOwn));
    const uint32_t slot = first + own_row(pair % kOwn);
    const Key key = make_key(store.metric, scored.distances[pair / kOwn][pair % kOwn], scored.order[pair % kOwn]);
    if (key <= list.limit && slot < store.rows && list.allows(slot))
      full |= append(scan.tiled, own_query(pair / kOwn), key);
  }
  __syncwarp();
  if (__any_sync(kAllLanes, full)) prune_crowded_lists(scan.tiled);
}

template <Metric kMetric, typename Source>
__device__ void scan_slice(const ExactScan& scan, Source source, Slice slice) {
  const StoreView& store = scan.context.store;
  for (; !slice.done(); slice.advance()) {
    const uint32_t first = slice.first_slot();
    Scored scored;
#pragma unroll
    for (int r = 0; r < kOwn; ++r)
      scored.order[r] = store.key_offsets != nullptr ? store.key_offsets[min(first + own_row(r), store.rows - 1)] : 0;
    score_half<kMetric>(source, scored.distances);

    // No warp has arithmetic to hide this behind, so it tests only the least cost and key of a query's four rows.
    uint32_t least_key = ~0U;
#pragma unroll
    for (int r = 0; r < kOwn; ++r) least_key = min(least_key, scored.order[r] += first + own_row(r));
    bool wanted = false;
#pragma unroll
    for (int c = 0; c < kOwn; ++c) {
      const auto cost = [&](int r) { return kMetric == Metric::l2 ? scored.distances[c][r] : -scored.distances[c][r]; };
      wanted |=
          may_enter(team_list(own_query(c)).limit, fminf(fminf(cost(0), cost(1)), fminf(cost(2), cost(3))), least_key);
    }
    if (__any_sync(kAllLanes, wanted)) list_rows(scan, scored, first);
  }
}

template <Metric kMetric>
__device__ void scan_tiles(const ExactScan& scan, const Slice& slice, float4* shared) {
  const StoreView& store = scan.context.store;
  const auto vector_at = [&](uint32_t member) {
    return scan.context.queries.vectors + size_t{team_list(member).query} * store.geometry.pitch;
  };
  __syncthreads();
  if (WholeVectors<4>::suit(store.geometry.pitch)) {
    scan_slice<kMetric>(scan, WholeVectors<4>(store, slice, vector_at, shared), slice);
  } else if (WholeVectors<2>::suit(store.geometry.pitch)) {
    scan_slice<kMetric>(scan, WholeVectors<2>(store, slice, vector_at, shared), slice);
  } else {
    scan_slice<kMetric>(scan, StreamedVectors(store, slice, vector_at, shared), slice);
  }
}

/// Returns the first tile that the screen did not narrow, or `end`. It is apart from the kernel, like the functions
/// below, so that registers are allotted for the float32 product alone.
template <Metric kMetric>
__device__ __noinline__ uint32_t screen_tiles(const ExactScan& scan, uint32_t members, uint32_t tile, uint32_t end) {
  extern __shared__ float4 stage_memory[];
  HalfScreen<kMetric> screen(scan, *reinterpret_cast<HalfMemory*>(stage_memory), members);
  for (uint32_t done = kRunTiles; done == kRunTiles && tile < end; tile += done)
    done = screen.run(tile, min(end - tile, kRunTiles));
  return tile;
}

/// Adds the k best of each list to its query's pool.
__device__ __noinline__ void pool_lists(const TiledScan& tiled, uint32_t first, uint32_t members, uint32_t slices) {
  const uint32_t k = tiled.keys.k;
  const uint32_t warp_first = warp_id() * kWarpQueries;
  const uint32_t own = warp_first + lane_id();
  const uint32_t held = lane_id() < kWarpQueries && own < members ? min(team_list(own).count, k) : 0;
  const uint32_t start = held > 0 ? atomicAdd(tiled.pool.counters + first + own, held) : 0;
  for (uint32_t left = __ballot_sync(kAllLanes, held > 0); left != 0; left &= left - 1) {
    const int lane = __ffs(static_cast<int>(left)) - 1;
    const uint32_t member = warp_first + lane;
    if (team_list(member).count > k) prune_list(tiled, member, k);
    Key* pool = tiled.pool.keys + size_t{first + member} * slices * k + __shfl_sync(kAllLanes, start, lane);
    for (uint32_t i = lane_id(); i < team_list(member).count; i += kWarpSize) pool[i] = team_keys(tiled, member)[i];
  }
}

__device__ auto finished_slices(const TiledScan& tiled, uint32_t team) {
  return cuda::atomic_ref<uint32_t, cuda::thread_scope_device>(tiled.progress[1 + team]);
}

/// Waits for the slices of slow query `i`. They were taken before, by blocks that are running and wait for nothing.
__device__ __noinline__ void finish_query(const ExactScan& scan, uint32_t i, uint32_t slices) {
  __shared__ BestKeys::State state;
  while (threadIdx.x == 0 && finished_slices(scan.tiled, i / kProductQueries).load(cuda::memory_order_acquire) < slices)
    __nanosleep(500);
  __syncthreads();
  const MergeBuffer& pool = scan.tiled.pool;
  BestKeys best(KeySpace{scan.keys.k, scan.keys.capacity}, state);  // One list fits in shared memory.
  best.start_from(pool.keys + size_t{i} * slices * scan.keys.k, __ldcg(pool.counters + i));
  write_results(scan, best, scan.only.numbers[i]);
}

__device__ uint32_t take_item(const TiledScan& tiled) {
  __shared__ uint32_t item;
  __syncthreads();
  if (threadIdx.x == 0) item = atomicAdd(tiled.progress, 1);
  __syncthreads();
  return item;
}

/// The items are each team's slices, and then the merging of each query's keys.
template <Metric kMetric>
__global__ __launch_bounds__(kThreads, 1) void tiled_scan_kernel(const __grid_constant__ ExactScan scan) {
  await_previous_kernel();
  extern __shared__ float4 stage_memory[];
  const TiledScan& tiled = scan.tiled;
  const uint32_t count = *scan.only.count;
  if (count == 0) return;
  const StoreView& store = scan.context.store;
  const uint32_t teams = ceil_div(count, kProductQueries);
  const uint32_t slices = tiled.slices(count, store.tile_count());
  const bool screened = store.geometry.width <= kMaxHalfWidth;

  uint32_t item = take_item(tiled);
  for (; item < teams * slices; item = take_item(tiled)) {
    const uint32_t first = item % teams * kProductQueries;
    const uint32_t members = min(count - first, kProductQueries);
    if (threadIdx.x < kProductQueries) {
      const uint32_t query = scan.only.numbers[first + min(threadIdx.x, members - 1)];
      const Key limit = threadIdx.x < members ? __ldcg(tiled.limits + query) : kNoRow;
      team_list(threadIdx.x) = {limit, 0, query, scan.context.queries.mask(query)};
    }
    __syncthreads();
    const auto start_of = [&](uint64_t slice) { return static_cast<uint32_t>(slice * store.tile_count() / slices); };
    const uint32_t end = start_of(item / teams + 1);
    for (uint32_t tile = start_of(item / teams), aside = 0; tile < end; tile += aside) {
      const uint32_t narrowed = screened ? screen_tiles<kMetric>(scan, members, tile, end) - tile : 0;
      tile += narrowed;
      if (tile == end) break;
      aside =
          screened ? min(aside > 0 && narrowed < aside + kRestartTiles ? kBackOff * aside : 1, end - tile) : end - tile;
      scan_tiles<kMetric>(scan, Slice(store.rows, tile, aside), stage_memory);
    }
    pool_lists(tiled, first, members, slices);
    __syncthreads();
    if (threadIdx.x == 0) finished_slices(tiled, item % teams).fetch_add(1, cuda::memory_order_release);
  }
  for (; item < teams * slices + count; item = take_item(tiled)) finish_query(scan, item - teams * slices, slices);
}

auto kernel_for(Metric metric) {
  return metric == Metric::l2 ? tiled_scan_kernel<Metric::l2> : tiled_scan_kernel<Metric::inner_product>;
}

}  // namespace
}  // namespace tiled

void load_tiled_scan(Runtime& runtime) {
  for (const Metric metric : {Metric::l2, Metric::inner_product})
    runtime.load_kernel(reinterpret_cast<const void*>(tiled::kernel_for(metric)), tiled::kSharedBytes);
}

void launch_tiled_scan(const KernelQueue& queue, const ExactScan& scan) {
  queue.launch_dependent(tiled::kernel_for(scan.context.store.metric),
                         {scan.tiled.blocks, 1, tiled::kThreads, tiled::kSharedBytes}, scan);
}

}  // namespace nearside::gpu
