// Searches lists of RaBitQ codes: the signs of whole pages on tensor cores, and the other bits of the rows that
// survive.
//
// A small batch goes by query. In a large one that way only takes each query's first pages, which give it a limit.
// The rest then goes by list, where a page is read once for many queries, and blocks share each query's best keys.
#include "gpu/ivf/query_pages.cuh"
#include "gpu/rabitq/rabitq_products.cuh"
#include "gpu/rabitq/shared_best.cuh"
#include "gpu/select/rescorer.cuh"

namespace nearside::gpu {
namespace {

struct alignas(16) SignPage {
  uint8_t* data;
  DirectoryEntry entry;

  __device__ static SignPage of(const ListsView& lists, uint32_t directory, uint32_t rows, uint32_t index) {
    const DirectoryEntry entry = entry_of(lists, directory, rows, index);
    return {lists.pages[entry.page].data, entry};
  }
};

/// How many of a warp's pages ahead it prefetches: about a kilobyte or more.
__device__ uint32_t pages_ahead(int words) { return words <= 6 ? 2 : 1; }

// By query. A block takes a run of one query's pages, a burst from one list at a time. It notes each row's bound, and
// then scores the rows in rounds, those with the least bounds first.

constexpr uint32_t kBurstPages = 64;
constexpr uint32_t kQueryWarps = kSignsByQueryThreads / kWarpSize;
constexpr uint32_t kNoBound = ~0U;

struct Burst {
  SignPage pages[kBurstPages];
  RabitqVisit visit;
  Key limit;  ///< What other blocks have found.
  uint32_t count;
  uint32_t bounds[kBurstPages * kPageRows];  ///< In ordered bits.
  uint16_t picked[kBurstPages * kPageRows];

  /// With the whole block, picks those of the first `rows` whose bounds are from `low` to `high`, and counts them.
  __device__ uint32_t pick(uint32_t rows, uint32_t low, uint32_t high) {
    __syncthreads();
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < rows; i += blockDim.x) {
      if (bounds[i] >= low && bounds[i] <= high) picked[atomicAdd(&count, 1)] = static_cast<uint16_t>(i);
    }
    __syncthreads();
    return count;
  }
};

__device__ void note_bounds(const ListsView& lists, Burst& burst, uint32_t pages, const uint8_t* rounded,
                            const uint32_t* mask) {
  const RabitqPage layout = RabitqPage::of(lists.quantizer);
  const RabitqVisit visit = burst.visit;
  for (uint32_t index = warp_id(); index < pages; index += kQueryWarps) {
    const uint32_t ahead = index + pages_ahead(layout.words()) * kQueryWarps;
    prefetch_signs(ahead < pages ? burst.pages[ahead].data : nullptr, layout.words());
    const SignPage page = burst.pages[index];
    const float add = __ldg(RabitqPage::adds(page.data) + lane_id());
    const uint32_t scales = __ldg(RabitqPage::scales(page.data) + lane_id());
    const bool kept = is_kept(lists, page.entry, lane_id(), mask);
    int sums[1][2][4] = {};
    multiply_signs(page.data, layout.words(), rounded, 0, sums);
    const int r = lane_id() % kQuadLanes;
    const int product = r == 0 ? sums[0][0][0] : r == 1 ? sums[0][0][2] : r == 2 ? sums[0][1][0] : sums[0][1][2];
    const float bound = visit.bound(lists.metric, add, layout.sign_scale(scales), layout.error(scales), product);
    burst.bounds[index * kPageRows + lane_id()] = !kept ? kNoBound : isnan(bound) ? 0 : ordered_bits(bound);
  }
}

__device__ void score_picked(const ListsView& lists, const Burst& burst, uint32_t count, const uint8_t* rounded,
                             BestKeys& best) {
  constexpr uint32_t kWarpRows = kWarpSize / kQuadLanes;
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    prefetch_rest(RabitqPage::of(lists.quantizer), burst.pages[burst.picked[i] / kPageRows].data,
                  burst.picked[i] % kPageRows);
  }
  for (uint32_t begin = 0; begin < count; begin += kRescoreBurst) {
    const uint32_t end = min(count, begin + kRescoreBurst);
    best.make_room(end - begin);
    for (uint32_t first = begin + warp_id() * kWarpRows; first < end; first += kQueryWarps * kWarpRows) {
      const uint32_t own = first + lane_id() / kQuadLanes;
      const uint32_t number = burst.picked[min(own, end - 1)];
      const SignPage page = burst.pages[number / kPageRows];
      const uint32_t order = __ldg(lists.keys_of(page.entry.page) + number % kPageRows);
      const Key key = score_row(lists, burst.visit, rounded, page.data, number % kPageRows, order);
      if (lane_id() % kQuadLanes == 0 && own < end && key <= burst.limit) best.offer(key);
    }
  }
  best.prune();
}

/// Returns how many rows it scored.
__device__ uint32_t rank_burst(const ListSearch& search, Burst& burst, uint32_t rows, const uint8_t* rounded,
                               BestKeys& best) {
  constexpr uint32_t kMinRank = 48;  // Most of what a block scores at once.
  const uint32_t k = min(search.keys.k, kBurstPages * kPageRows);
  uint32_t scored = 0;
  for (uint32_t rank = max(k + k / 2, kMinRank), low = 0;; rank *= 4) {
    const uint32_t limit = min(static_cast<uint32_t>(min(best.limit(), burst.limit) >> 32), kNoBound - 1);
    uint32_t high = limit;
    uint32_t count = burst.pick(rows, low, high);
    if (count > 2 * rank) {
      high = min(high, block_ceiling(count, rank, [&](uint32_t i) { return burst.bounds[burst.picked[i]]; }));
      count = burst.pick(rows, low, high);
    }
    if (count > 0) score_picked(search.lists, burst, count, rounded, best);
    scored += count;
    if (high == limit) return scored;
    low = high + 1;
  }
}

/// With a warp: the first probe from `probe` on that has page `number`.
__device__ uint32_t probe_with(const Probe* plan, uint32_t probes, uint32_t probe, uint32_t number) {
  for (;; probe += kWarpSize) {
    const uint32_t later = __ballot_sync(kAllLanes, plan[min(probe + lane_id(), probes - 1)].end > number);
    if (later != 0) return probe + __ffs(static_cast<int>(later)) - 1;
  }
}

__global__ __launch_bounds__(kSignsByQueryThreads,
                             4) void signs_by_query_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  extern __shared__ uint4 sign_memory[];
  __shared__ BestKeys::State best_state;
  __shared__ Burst burst;
  const ListsView& lists = search.lists;
  const SignScan& signs = search.signs;
  uint8_t* rounded = reinterpret_cast<uint8_t*>(sign_memory) + signs.rounded_offset;
  const uint32_t query = blockIdx.y;
  const QueryPlan own = search.query_plans[query];
  const size_t first_probe = size_t{query} * search.probes;
  const uint32_t pages = signs.best != nullptr ? min(own.pages, signs.seed_pages) : own.pages;
  const uint32_t share = ceil_div(pages, gridDim.x);
  const uint32_t end = min(pages, (blockIdx.x + 1) * share);
  const int words = RabitqPage::of(lists.quantizer).words();
  BestKeys best(search.keys, best_state);
  best.reset();

  uint32_t scored = 0;
  uint32_t probe = 0;
  uint32_t rounded_probe = ~0U;
  for (uint32_t number = blockIdx.x * share, count = 0; number < end; number += count) {
    probe = probe_with(search.plan + first_probe, own.probes, probe, number);
    const Probe run = search.plan[first_probe + probe];
    count = min(min(run.end, end) - number, kBurstPages);
    if (warp_id() == kQueryWarps - 1 && probe != rounded_probe) {
      const uint32_t list = static_cast<uint32_t>(search.probed[first_probe + probe]) % search.stored_lists();
      const RabitqVisit visit = round_query(lists, list, search.vector(query), search.context.store.row(list),
                                            search.probe_distances[first_probe + probe], rounded);
      if (lane_id() == 0) burst.visit = visit;
    }
    rounded_probe = probe;
    if (threadIdx.x < count) {
      const SignPage page =
          SignPage::of(lists, run.directory, run.rows, pages_for(run.rows) - (run.end - number) + threadIdx.x);
      burst.pages[threadIdx.x] = page;
      for (int line = 0; threadIdx.x < pages_ahead(words) * kQueryWarps && line < min(2 + words, kWarpSize); ++line) {
        prefetch_to_l2(page.data + line * RabitqPage::kWordBytes);
      }
    }
    __syncthreads();
    note_bounds(lists, burst, count, rounded, search.context.queries.mask(query));
    if (threadIdx.x == 0) burst.limit = __ldcg(signs.limits + query);
    __syncthreads();
    scored += rank_burst(search, burst, count * kPageRows, rounded, best);
    if (threadIdx.x == 0 && best.limit() < burst.limit) lower_to(signs.limits + query, best.limit());
    __syncthreads();
  }
  add_to(search.context.statistics, kSurvivors, scored);
  if (signs.best != nullptr) return best.save(signs.best + size_t{query} * search.keys.k);
  if (best.merge(search.merge_buffer, query, gridDim.x)) best.write(search.context.results, lists.metric, query);
}

// By list. A block takes a run of a list's pages, and holds some of the queries that probe it in shared memory. Each
// warp streams its own pages, and queues the pairs that survive until it has enough to score.

constexpr uint32_t kListWarps = kSignsByListThreads / kWarpSize;
constexpr uint32_t kQueueLength = 2 * kWarpSize;

struct alignas(16) SignVisit {
  RabitqVisit side;
  Key limit;
  uint32_t query;
  uint32_t first_page;  ///< Of the item. The query has had those before it.
};

struct SignItem {
  SignPage pages[kMaxSignItemPages + 2 * kListWarps];  ///< Those past the last have no data.
  SignVisit visits[kMaxSignItemVisits];
  uint32_t queues[kListWarps][kQueueLength];  ///< Each entry is page << 16 | row << 8 | visit.
};
static_assert(sizeof(SignItem) <= kSignsByListStaticBytes);

/// One warp's part of an item.
class ItemWarp {
 public:
  __device__ ItemWarp(const ListSearch& search, SignItem& item, const uint8_t* rounded, uint32_t visits)
      : search_(search),
        layout_(RabitqPage::of(search.lists.quantizer)),
        item_(item),
        rounded_(rounded),
        stride_(RoundedQuery{layout_.words()}.bytes()),
        visits_(visits) {}

  /// Returns how many rows it scored.
  __device__ uint32_t run() {
    const uint32_t ahead = pages_ahead(layout_.words()) * kListWarps;
    for (uint32_t index = warp_id(); index < ahead; index += kListWarps) {
      prefetch_signs(item_.pages[index].data, layout_.words());
    }
    uint32_t scored = 0;
    // One turn past the last page empties the queue, so that the code that scores is there only once.
    for (uint32_t index = warp_id(), first = 0;;) {
      const bool more = item_.pages[index].data != nullptr;
      if (more && first == 0) prefetch_signs(item_.pages[index + ahead].data, layout_.words());
      uint32_t hits = !more                                ? 0
                      : visits_ - first > kSignTeamQueries ? survivors<2>(index, first)
                                                           : survivors<1>(index, first);
      for (uint32_t lanes = __ballot_sync(kAllLanes, hits != 0); lanes != 0 || (!more && queued_ > 0);
           lanes = __ballot_sync(kAllLanes, hits != 0)) {
        if (hits != 0) enqueue(index, first, __ffs(static_cast<int>(hits)) - 1, lanes);
        hits &= hits - 1;
        queued_ += __popc(lanes);
        if (queued_ > kQueueLength - kWarpSize || !more) scored += score_queue();
      }
      if (!more) return scored;
      first += 2 * kSignTeamQueries;
      if (first < visits_) continue;
      first = 0;
      index += kListWarps;
    }
  }

 private:
  /// In lane 4g + t, bit 8 team + 4c + r is for row 4g + r and visit first + 8 team + 2t + c.
  template <int kTeams>
  __device__ uint32_t survivors(uint32_t index, uint32_t first) const {
    const ListsView& lists = search_.lists;
    const SignPage page = item_.pages[index];
    const uint32_t g = lane_id() / kQuadLanes;
    const float4 four_adds = __ldg(reinterpret_cast<const float4*>(RabitqPage::adds(page.data)) + g);
    const uint4 four_scales = __ldg(reinterpret_cast<const uint4*>(RabitqPage::scales(page.data)) + g);
    const uint32_t* mask = search_.context.queries.shared_mask;  // A mask for each query is applied in scoring.
    const uint32_t live =
        mask != nullptr ? __ballot_sync(kAllLanes, is_kept(lists, page.entry, lane_id(), mask)) : page.entry.live;
    int sums[kTeams][2][4] = {};
    multiply_signs(page.data, layout_.words(), rounded_ + (first + g) * stride_, kSignTeamQueries * stride_, sums);

    const float adds[4] = {four_adds.x, four_adds.y, four_adds.z, four_adds.w};
    const uint32_t scales[4] = {four_scales.x, four_scales.y, four_scales.z, four_scales.w};
    uint32_t hits = 0;
#pragma unroll
    for (int column = 0; column < 2 * kTeams; ++column) {
      const uint32_t number = first + column / 2 * kSignTeamQueries + lane_id() % kQuadLanes * 2 + column % 2;
      const SignVisit& visit = item_.visits[number];
      const RabitqVisit side = visit.side;
      const float limit = cost_of(current(visit.limit));
      uint32_t rows = 0;
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const float bound = side.bound(lists.metric, adds[r], layout_.sign_scale(scales[r]), layout_.error(scales[r]),
                                       sums[column / 2][r / 2][r % 2 * 2 + column % 2]);
        if (!(bound > limit)) rows |= 1U << r;
      }
      if (number < visits_ && index >= visit.first_page) hits |= (rows & live >> 4 * g) << 4 * column;
    }
    return hits;
  }

  /// Other warps may lower it at any time.
  __device__ static Key current(const Key& limit) { return *static_cast<const volatile Key*>(&limit); }

  __device__ void enqueue(uint32_t index, uint32_t first, int bit, uint32_t lanes) const {
    const uint32_t row = lane_id() / kQuadLanes * 4 + bit % 4;
    const uint32_t visit = first + bit / 8 * kSignTeamQueries + lane_id() % kQuadLanes * 2 + bit / 4 % 2;
    item_.queues[warp_id()][queued_ + __popc(lanes & ((1U << lane_id()) - 1))] = index << 16 | row << 8 | visit;
    prefetch_rest(layout_, item_.pages[index].data, row);
  }

  __device__ uint32_t score_queue() {
    const ListsView& lists = search_.lists;
    const uint32_t count = queued_;
    queued_ = 0;
    __syncwarp();
#pragma unroll 1
    for (uint32_t first = 0; first < count; first += kWarpSize / kQuadLanes) {
      const uint32_t own = first + lane_id() / kQuadLanes;
      const uint32_t entry = item_.queues[warp_id()][min(own, count - 1)];
      const uint32_t number = entry & 0xFF;
      const uint32_t row = entry >> 8 & 0xFF;
      const SignPage page = item_.pages[entry >> 16];
      const SignVisit& visit = item_.visits[number];
      const uint32_t order = __ldg(lists.keys_of(page.entry.page) + row);
      const Key key = score_row(lists, visit.side, rounded_ + number * stride_, page.data, row, order);
      bool wanted = lane_id() % kQuadLanes == 0 && own < count && key < current(visit.limit);
      if (const uint32_t* mask = wanted ? search_.context.queries.mask(visit.query) : nullptr) {
        wanted = (__ldg(mask + order / 32) >> order % 32 & 1) != 0;
      }
      for (uint32_t lanes = __ballot_sync(kAllLanes, wanted); lanes != 0; lanes &= lanes - 1) {
        const int lane = __ffs(static_cast<int>(lanes)) - 1;
        offer(item_.visits[__shfl_sync(kAllLanes, number, lane)], __shfl_sync(kAllLanes, key, lane));
      }
    }
    __syncwarp();
    return count;
  }

  __device__ void offer(SignVisit& visit, Key key) const {
    const uint32_t k = search_.keys.k;
    const Key limit = offer_to_shared(search_.signs.best + size_t{visit.query} * k, k, key);
    if (lane_id() != 0) return;
    lower_to(&visit.limit, limit);
    lower_to(search_.signs.limits + visit.query, limit);
  }

  const ListSearch& search_;
  RabitqPage layout_;
  SignItem& item_;
  const uint8_t* rounded_;
  uint32_t stride_;
  uint32_t visits_;
  uint32_t queued_ = 0;
};

__global__ __launch_bounds__(kSignsByListThreads, kSignsByListBlocksPerSm) void signs_by_list_kernel(
    const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  extern __shared__ uint4 sign_memory[];
  __shared__ SignItem staged;
  auto* rounded = reinterpret_cast<uint8_t*>(sign_memory);
  const ListsView& lists = search.lists;
  const uint32_t stride = RoundedQuery{RabitqPage::of(lists.quantizer).words()}.bytes();
  uint32_t scored = 0;
  for (uint32_t number = blockIdx.x; number < search.visit_counts[search.list_count + 1]; number += gridDim.x) {
    const ScreenItem item = search.items[number];
    const ListHead head = lists.heads[item.list];
    const uint32_t list = item.list % search.stored_lists();
    const float* centroid = search.context.store.row(list);
    // Lane i has the warp's i-th visit.
    const Visit own = search.visits[item.first_visit + min(warp_id() + lane_id() * kListWarps, item.visits - 1)];
    const Key limit = __ldcg(search.signs.limits + own.query);
    const uint32_t pages = min(pages_for(head.rows) - item.first_page, search.item_shape.pages);
    __syncthreads();  // The last item is done with the memory.
    for (uint32_t i = threadIdx.x; i < pages + 2 * kListWarps; i += blockDim.x) {
      staged.pages[i] = i < pages ? SignPage::of(lists, head.first, head.rows, item.first_page + i) : SignPage{};
    }
    for (uint32_t visit = warp_id(); visit < item.visits; visit += kListWarps) {
      const auto lane = static_cast<int>(visit / kListWarps);
      const RabitqVisit side =
          round_query(lists, list, search.vector(__shfl_sync(kAllLanes, own.query, lane)), centroid,
                      __shfl_sync(kAllLanes, own.distance, lane), rounded + visit * stride);
      const uint32_t seeded = search.signs.seed_pages - min(search.signs.seed_pages, own.first + item.first_page);
      if (lane_id() == lane) staged.visits[visit] = {side, limit, own.query, seeded};
    }
    __syncthreads();
    scored += ItemWarp(search, staged, rounded, item.visits).run();
  }
  if (lane_id() == 0) add_now(search.context.statistics, kSurvivors, scored);
}

__global__ __launch_bounds__(kWarpSize) void write_shared_best_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  __shared__ BestKeys::State best_state;
  BestKeys best(search.keys, best_state);
  best.start_from(search.signs.best + size_t{blockIdx.y} * search.keys.k, search.keys.k);
  best.write(search.context.results, search.lists.metric, blockIdx.y);
}

void launch_signs(const KernelQueue& queue, void (*kernel)(ListSearch), const LaunchShape& shape,
                  const ListSearch& search) {
  if (shape.shared_bytes + sizeof(Burst) > size_t{46} << 10) {
    queue.runtime.load_kernel(reinterpret_cast<const void*>(kernel), kMaxSignSharedBytes);
  }
  queue.launch_dependent(kernel, shape, search);
}

}  // namespace

void launch_signs_by_query(const KernelQueue& queue, ListSearch search) {
  search.signs.rounded_offset = static_cast<uint32_t>(round_up(search.keys.shared_bytes(), 16));
  const size_t bytes =
      search.signs.rounded_offset + RoundedQuery{RabitqPage::of(search.lists.quantizer).words()}.bytes();
  launch_signs(queue, signs_by_query_kernel, {search.slices, search.context.queries.count, kSignsByQueryThreads, bytes},
               search);
}

void launch_signs_by_list(const KernelQueue& queue, const ListSearch& search) {
  const ItemShape& shape = search.item_shape;
  const size_t bytes = size_t{shape.visits} * RoundedQuery{RabitqPage::of(search.lists.quantizer).words()}.bytes();
  launch_signs(queue, signs_by_list_kernel, {shape.blocks, 1, kSignsByListThreads, bytes}, search);
  queue.launch_dependent(write_shared_best_kernel,
                         {1, search.context.queries.count, kWarpSize, search.keys.shared_bytes()}, search);
}

}  // namespace nearside::gpu
