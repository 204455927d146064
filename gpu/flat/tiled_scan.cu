// The exact scan for many queries: a block scores 64 of them together, and each warp keeps the best keys of 8.
#include "gpu/flat/team_scan.cuh"
#include "gpu/flat/tiled_product.cuh"

namespace nearside::gpu {
namespace tiled {
namespace {

constexpr size_t kSharedBytes = std::max(StreamedVectors::kSharedBytes, WholeVectors::kSharedBytes);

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

template <Metric kMetric, typename Source>
__device__ void scan_slice(const ExactScan& scan, Source source, Slice slice, WarpList* lists, Key* keys) {
  const StoreView& store = scan.context.store;
  const KeySpace& space = scan.tiled.keys;
  for (; !slice.done(); slice.advance()) {
    const uint32_t first = slice.first_slot();
    uint32_t order[kOwn];
#pragma unroll
    for (int r = 0; r < kOwn; ++r)
      order[r] = store.key_offsets != nullptr ? store.key_offsets[min(first + own_row(r), store.rows - 1)] : 0;
    Pairs distances;
    score_half<kMetric>(source, distances);

#pragma unroll
    for (int r = 0; r < kOwn; ++r) order[r] += first + own_row(r);
    bool full = false;
#pragma unroll
    for (int c = 0; c < kOwn; ++c) {
      WarpList& list = lists[own_query(c)];
      const Key limit = list.limit;
      const float limit_cost = cost_of(limit);  // NaN until there is one.
      bool wanted = false;
#pragma unroll
      for (int r = 0; r < kOwn; ++r) {
        const float cost = kMetric == Metric::l2 ? distances[c][r] : -distances[c][r];
        wanted |= !(cost > limit_cost) && (cost != limit_cost || order[r] < position_of(limit));
      }
      if (!wanted) continue;
#pragma unroll
      for (int r = 0; r < kOwn; ++r) {
        const uint32_t slot = first + own_row(r);
        const Key key = make_key(kMetric, distances[c][r], order[r]);
        if (key > limit || slot >= store.rows ||
            (list.mask != nullptr && (list.mask[slot / kGroupRows] >> slot % kGroupRows & 1) == 0))
          continue;
        const uint32_t place = atomicAdd(&list.count, 1);
        keys[own_query(c) * space.capacity + place] = key;
        full |= place + kBlockRows >= space.capacity;
      }
    }
    __syncwarp();
    if (!__any_sync(kAllLanes, full)) continue;
    for (int query = warp_id() * kWarpQueries; query < (warp_id() + 1) * kWarpQueries; ++query) {
      if (lists[query].count + kBlockRows > space.capacity)
        prune_list(keys + query * space.capacity, lists[query], space.k, space.k + space.k / 8 + 4);
    }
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
    // A limit of 0 admits no key, which suits the queries that pad the last team.
    if (threadIdx.x < kProductQueries)
      lists[threadIdx.x] = {first + threadIdx.x < count ? kNoKey : 0, 0, queries.mask(query_at(threadIdx.x))};
    const auto vector_at = [&](uint32_t i) { return queries.vectors + size_t{query_at(i)} * store.geometry.pitch; };
    if (WholeVectors::suit(store.geometry.pitch)) {
      scan_slice<kMetric>(scan, WholeVectors(store, slice, vector_at, stage_memory), slice, lists, keys);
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
