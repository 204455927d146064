// The exact scan for many queries: a block scores 64 of them together, and each warp keeps the best keys of 8.
#include "gpu/flat/team_scan.cuh"
#include "gpu/flat/tiled_product.cuh"

namespace nearside::gpu {
namespace tiled {
namespace {

constexpr size_t kSharedBytes = std::max(StreamedVectors::kSharedBytes, WholeVectors<4>::kSharedBytes);

/// In shared memory.
struct WarpList {
  Key limit;  ///< At least k of the keys are at most this, unless it is kNoKey.
  uint32_t count;
  const uint32_t* mask;
};

/// With a warp, drops all but the least keys of a list: from k to `most` stay. It bisects between keys that occur.
__device__ __noinline__ void prune_list(Key* keys, WarpList& list, uint32_t k, uint32_t most) {
  const uint32_t count = list.count;
  if (count <= most) return;
  Key low = 0;
  Key high = kNoKey;
  for (Key middle = kNoKey;; middle = low + (high - low) / 2) {
    uint32_t within = 0;
    Key least = kNoKey;
    Key below = 0;
    Key above = kNoKey;
    for (uint32_t i = lane_id(); i < count; i += kWarpSize) {
      const Key key = keys[i];
      within += key <= middle;
      least = min(least, key);
      below = key <= middle ? max(below, key) : below;
      above = key > middle ? min(above, key) : above;
    }
    within = __reduce_add_sync(kAllLanes, within);
    if (middle == kNoKey) low = ~lanes_max(~least);
    if (within < k) {
      low = ~lanes_max(~above);
    } else if (high = lanes_max(below); within <= most) {
      break;
    }
  }
  uint32_t kept = 0;
  for (uint32_t first = 0; first < count; first += kWarpSize) {
    const Key key = first + lane_id() < count ? keys[first + lane_id()] : kNoKey;
    const uint32_t keepers = __ballot_sync(kAllLanes, key <= high);
    if (key <= high) keys[kept + __popc(keepers & ((1U << lane_id()) - 1))] = key;
    kept += __popc(keepers);
  }
  if (lane_id() == 0) list = {high, kept, list.mask};
  __syncwarp();
}

/// A thread's scores, as arguments of a call.
struct Scored {
  Pairs distances;
  uint32_t order[kOwn];  ///< The rows' keys.
};

/// With a warp, lists the rows that are within their queries' limits. It is seldom called, so it is kept small.
__device__ __noinline__ void list_rows(const ExactScan& scan, Scored scored, uint32_t wanted, uint32_t first,
                                       WarpList* lists, Key* keys) {
  const StoreView& store = scan.context.store;
  const KeySpace& space = scan.tiled.keys;
  bool full = false;
  for (; wanted != 0; wanted &= wanted - 1) {
    const int pair = __ffs(static_cast<int>(wanted)) - 1;
    WarpList& list = lists[own_query(pair / kOwn)];
    const uint32_t slot = first + own_row(pair % kOwn);
    const Key key = make_key(store.metric, scored.distances[pair / kOwn][pair % kOwn], scored.order[pair % kOwn]);
    if (key > list.limit || slot >= store.rows ||
        (list.mask != nullptr && (list.mask[slot / kGroupRows] >> slot % kGroupRows & 1) == 0))
      continue;
    const uint32_t place = atomicAdd(&list.count, 1);
    keys[own_query(pair / kOwn) * space.capacity + place] = key;
    full |= place + kBlockRows >= space.capacity;
  }
  __syncwarp();
  if (!__any_sync(kAllLanes, full)) return;
  for (int query = warp_id() * kWarpQueries; query < (warp_id() + 1) * kWarpQueries; ++query) {
    if (lists[query].count + kBlockRows > space.capacity)
      prune_list(keys + query * space.capacity, lists[query], space.k, space.k + space.k / 8 + 4);
  }
}

template <Metric kMetric, typename Source>
__device__ void scan_slice(const ExactScan& scan, Source source, Slice slice, WarpList* lists, Key* keys) {
  const StoreView& store = scan.context.store;
  for (; !slice.done(); slice.advance()) {
    const uint32_t first = slice.first_slot();
    Scored scored;
#pragma unroll
    for (int r = 0; r < kOwn; ++r)
      scored.order[r] = store.key_offsets != nullptr ? store.key_offsets[min(first + own_row(r), store.rows - 1)] : 0;
    score_half<kMetric>(source, scored.distances);

#pragma unroll
    for (int r = 0; r < kOwn; ++r) scored.order[r] += first + own_row(r);
    uint32_t wanted = 0;  // With no branch: all warps are here at once, so none would hide another's wait.
    for_each_pair([&](int c, int r) {
      const Key limit = lists[own_query(c)].limit;
      const float most = cost_of(limit);  // NaN until there is one.
      const float cost = kMetric == Metric::l2 ? scored.distances[c][r] : -scored.distances[c][r];
      const bool within = !(cost > most) & ((cost != most) | (scored.order[r] < position_of(limit)));
      wanted |= within ? 1U << (c * kOwn + r) : 0;
    });
    if (__any_sync(kAllLanes, wanted != 0)) list_rows(scan, scored, wanted, first, lists, keys);
  }
}

/// Apart from the kernel, so that its registers are allotted for the tiles alone.
__device__ __noinline__ void scan_few(const ExactScan& scan, uint32_t count) {
  scan_by_teams<kExactTeam>(scan, count, min(gridDim.x, scan.blocks));
}

/// The last block to finish a slice of a team writes the team's results.
__device__ __noinline__ void finish_team(const ExactScan& scan, uint32_t first, uint32_t end, uint32_t slices) {
  __shared__ BestKeys::State state;
  const MergeBuffer& pool = scan.tiled.pool;
  __syncthreads();
  cuda::atomic_ref<uint32_t, cuda::thread_scope_device> finished(
      pool.counters[scan.context.queries.count + first / kProductQueries]);
  if (__syncthreads_or(threadIdx.x == 0 && finished.fetch_add(1, cuda::memory_order_acq_rel) + 1 == slices) == 0)
    return;
  for (uint32_t i = first; i < end; ++i) {
    BestKeys best(KeySpace{scan.keys.k, scan.keys.capacity}, state);  // One list fits in shared memory.
    best.start_from(pool.keys + size_t{i} * slices * scan.keys.k, __ldcg(pool.counters + i));
    write_results(scan, best, scan.only.numbers[i]);
  }
}

template <Metric kMetric>
__global__ __launch_bounds__(kThreads, 1) void tiled_scan_kernel(const __grid_constant__ ExactScan scan) {
  await_previous_kernel();
  extern __shared__ float4 stage_memory[];
  __shared__ WarpList lists[kProductQueries];
  const TiledScan& tiled = scan.tiled;
  const uint32_t count = *scan.only.count;
  if (count == 0) return;
  static_assert(kThreads == kScanThreads);
  if (count < kMinProductQueries) return scan_few(scan, count);
  const StoreView& store = scan.context.store;
  const QueryView& queries = scan.context.queries;
  const uint32_t teams = ceil_div(count, kProductQueries);
  const uint32_t slices = tiled.slices(count, store.tile_count());

  Key* keys = tiled.keys.scratch + size_t{blockIdx.x} * kProductQueries * tiled.keys.capacity;

  for (uint32_t item = blockIdx.x; item < teams * slices; item += gridDim.x) {
    const uint32_t first = item % teams * kProductQueries;
    const auto query_at = [&](uint32_t i) { return scan.only.numbers[min(first + i, count - 1)]; };
    const Slice slice(store.rows, item / teams, slices);
    __syncthreads();
    // The queries that pad the last team want no row.
    const Key none = make_key(Metric::l2, -kInfinity, 0);
    if (threadIdx.x < kProductQueries)
      lists[threadIdx.x] = {first + threadIdx.x < count ? kNoKey : none, 0, queries.mask(query_at(threadIdx.x))};
    const auto vector_at = [&](uint32_t i) { return queries.vectors + size_t{query_at(i)} * store.geometry.pitch; };
    if (WholeVectors<4>::suit(store.geometry.pitch)) {
      scan_slice<kMetric>(scan, WholeVectors<4>(store, slice, vector_at, stage_memory), slice, lists, keys);
    } else if (WholeVectors<2>::suit(store.geometry.pitch)) {
      scan_slice<kMetric>(scan, WholeVectors<2>(store, slice, vector_at, stage_memory), slice, lists, keys);
    } else {
      scan_slice<kMetric>(scan, StreamedVectors(store, slice, vector_at, stage_memory), slice, lists, keys);
    }

    for (uint32_t query = warp_id() * kWarpQueries; query < (warp_id() + 1) * kWarpQueries && first + query < count;
         ++query) {
      Key* own = keys + query * tiled.keys.capacity;
      prune_list(own, lists[query], tiled.keys.k, tiled.keys.k);
      const uint32_t held = lists[query].count;
      const uint32_t start =
          __shfl_sync(kAllLanes, lane_id() == 0 ? atomicAdd(tiled.pool.counters + first + query, held) : 0, 0);
      for (uint32_t i = lane_id(); i < held; i += kWarpSize)
        tiled.pool.keys[size_t{first + query} * slices * tiled.keys.k + start + i] = own[i];
    }
    finish_team(scan, first, min(first + kProductQueries, count), slices);
  }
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
