// Scores the rows of a query's lists in float32, and writes the best.
#include "gpu/ivf/decoders.cuh"
#include "gpu/ivf/page_bounds.cuh"
#include "gpu/ivf/query_pages.cuh"
#include "gpu/ivf/warp_ranking.cuh"
#include "gpu/select/rescorer.cuh"

namespace nearside::gpu {
namespace {

constexpr int kMaxThreads = 256;

/// A query is deferred once about this many rows survive.
__device__ uint64_t max_survivors(uint32_t k) { return 256 + uint64_t{16} * k; }

/// Scorer for a Rescorer whose row numbers are slots: page * kPageRows + row.
template <typename Decoder>
struct ListScorer {
  const ListSearch& search;
  const float* query;
  Decoder decoder;

  struct Row {
    const Decoder* decoder;
    const uint8_t* code;
    const float* base;

    __device__ float4 four(int i) const {
      const float4 values = decoder->four(code, i);
      return base != nullptr ? values + load_as<float4>(base + i) : values;
    }
  };

  static constexpr bool kFloats = cuda::std::is_same_v<Decoder, FloatDecoder>;
  static constexpr int kUnroll = kFloats ? 4 : 2;

  __device__ Row row_in(uint32_t slot) const {
    const Page page = search.lists.pages[slot / kPageRows];
    return {&decoder, search.lists.code(page, slot % kPageRows),
            !kFloats && search.lists.residual ? search.context.store.row(page.list) : nullptr};
  }

  /// With a warp, in which each lane that is `present` has a slot of its own.
  __device__ Key score_own(uint32_t slot, bool present) const {
    const ListsView& lists = search.lists;
    const Row own = present ? row_in(slot) : Row{};
    const uint32_t order = present ? __ldg(lists.keys + slot) : 0;
    const float distance = own_distance<kUnroll>(
        lists.metric, query, lists.quantizer.pitch(), __ballot_sync(kAllLanes, present), [&](int lane) {
          return Row{&decoder, pointer_of_lane(own.code, lane), kFloats ? nullptr : pointer_of_lane(own.base, lane)};
        });
    return present ? make_key(lists.metric, distance, order) : kNoKey;
  }

  /// The slot in the lists, for one among gathered rows.
  __device__ uint32_t stored_slot(uint32_t slot) const {
    return search.selections.slots != nullptr ? __ldg(search.selections.slots + slot) : slot;
  }

  __device__ bool has_short_rows() const { return search.lists.quantizer.pitch() < kPartialSums; }
  __device__ Key score_short(uint32_t slot) const requires kFloats {
    const ListsView& lists = search.lists;
    slot = stored_slot(slot);
    const float distance = short_distance<kPartialSums>(lists.metric, query, row_in(slot), lists.quantizer.pitch());
    return make_key(lists.metric, distance, __ldg(lists.keys + slot));
  }

  template <int kRows>
  __device__ void score(const uint32_t (&slots)[kRows], Key (&keys)[kRows], uint32_t rows_at_once) const {
    const ListsView& lists = search.lists;
    Row rows[kRows];
    uint32_t order[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const uint32_t slot = stored_slot(slots[r]);
      rows[r] = row_in(slot);
      prefetch_row(rows[r].code, lists.quantizer.stored_bytes(), rows_at_once);
      order[r] = __ldg(lists.keys + slot);
    }
    float distances[kRows][1];
    octet_distances<kUnroll>(lists.metric, rows, {query}, lists.quantizer.pitch(), distances);
#pragma unroll
    for (int r = 0; r < kRows; ++r) keys[r] = make_key(lists.metric, distances[r][0], order[r]);
  }
};

/// Those of a page's `rows` that are live and that the query's filters keep.
template <bool kHamming>
__device__ uint32_t kept_rows(const ListSearch& search, uint32_t query, const QueryPages::Found& found, uint32_t rows) {
  const ListsView& lists = search.lists;
  const uint32_t page = found.entry.page;
  rows &= found.entry.live;
  if constexpr (kHamming) rows = search.hamming.keep(lists, lists.pages[page], found.probe, rows);
  const auto keep = [&](auto is_wanted) {
#pragma unroll 1
    for (uint32_t rest = rows; rest != 0; rest &= rest - 1) {
      if (!is_wanted(__ffs(static_cast<int>(rest)) - 1)) rows ^= rest & -rest;
    }
  };
  if (const uint32_t* mask = search.context.queries.mask(query)) {
    keep([&](uint32_t row) { return is_kept(lists, found.entry, row, mask); });
  }
  const Selections& selections = search.selections;
  if (const Key cutoff = selections.cutoffs != nullptr ? selections.cutoffs[query] : kNoKey; cutoff != kNoKey) {
    keep([&](uint32_t row) {
      const uint32_t list =
          lists.pages[selections.slots != nullptr ? selections.slots[page * kPageRows + row] / kPageRows : page].list;
      return (Key{search.centroid_costs[size_t{query} * search.stored_lists() + list]} << 32 | list) <= cutoff;
    });
  }
  return rows;
}

__device__ uint32_t cost_bits(Key key) { return static_cast<uint32_t>(key >> 32); }

/// Leaves a query to the next ranking. The fp16 screen, if one follows, gets those of its lists in which enough rows
/// are within `limit`: the more queries share a list, the less it costs each.
__device__ __noinline__ void defer(const ListSearch& search, uint32_t query, uint32_t limit) {
  const QueryPages pages(search, query);
  // Rows that the screen takes in the time of scoring one.
  constexpr uint32_t kMinGain = 4;
  constexpr uint32_t kMaxGain = 64;
  if (threadIdx.x == 0) search.query_plans[query].deferred = true;
  if (search.deferred_counts == nullptr) return;
  for (uint32_t number = threadIdx.x; number < pages.probes(); number += blockDim.x) {
    const size_t at = size_t{query} * search.probes + number;
    const Probe probe = search.plan[at];
    const uint32_t count = pages_for(probe.rows);
    uint32_t rows = 0;
#pragma unroll 4
    for (uint32_t i = probe.end - count; i < probe.end; ++i)
      rows += __popc(rows_within(pages.bounds()[i], limit, false));
    const uint32_t visits = rows > kPageRows ? search.visit_counts[search.probed[at]] : 0;
    const bool again = rows > kPageRows && rows >= probe.rows / min(max(visits / 2, kMinGain), kMaxGain);
    search.plan[at].ticket = again ? atomicAdd(search.deferred_counts + search.probed[at], 1) : kNoTicket;
  }
}

/// The pages of a query that one block ranks: every gridDim.x-th.
struct Slice {
  uint32_t count;
  const PageBounds* bounds;

  __device__ explicit Slice(const QueryPages& pages)
      : count((pages.count() + gridDim.x - 1 - blockIdx.x) / gridDim.x), bounds(pages.bounds()) {}

  __device__ static uint32_t number(uint32_t i) { return i * gridDim.x + blockIdx.x; }

  /// About the `rank`-th least bound of the pages' best rows, or more.
  __device__ uint32_t pivot(uint64_t rank) const {
    if (rank > count) return ~0U;
    return block_ceiling(count, static_cast<uint32_t>(rank), [&](uint32_t i) { return bounds[number(i)].best; });
  }

  /// Bit j is set if page `first + j * blockDim.x` exists and has a row within `limit`.
  __device__ uint32_t within(uint32_t first, uint32_t limit) const {
    constexpr uint32_t kInFlight = 8;
    uint32_t hits = 0;
#pragma unroll 1
    for (uint32_t done = 0; done < 32 && first < count; done += kInFlight) {
      uint32_t some = 0;
#pragma unroll
      for (uint32_t j = 0; j < kInFlight; ++j, first += blockDim.x) {
        const uint32_t best = bounds != nullptr && first < count ? bounds[number(first)].best : 0;
        some |= static_cast<uint32_t>(first < count && (best & ~kRowBits) <= limit) << j;
      }
      hits |= some << done;
    }
    return hits;
  }
};

template <typename Decoder, bool kHamming>
__global__ __launch_bounds__(kMaxThreads, 4) void rank_lists_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  __shared__ BestKeys::State best_state;
  __shared__ RescorerState rescorer_state;
  const uint32_t query = blockIdx.y;
  if (!search.takes(search.query_plans[query])) return;
  const SearchContext& context = search.context;
  const QueryPages pages(search, query);
  const Slice slice(pages);
  const PageBounds* bounds = slice.bounds;
  BestKeys best(search.keys, best_state);
  Rescorer rescorer(ListScorer<Decoder>{search, search.vector(query), Decoder(search.lists.quantizer)}, best,
                    rescorer_state);
  best.reset();

  // Each round scores the rows whose bounds lie above the last round's ceiling and within its own. With k results, the
  // worst is the final ceiling. The first ceiling is only an estimate, so that round takes at most two rows a page.
  const uint32_t k = search.keys.k;
  uint32_t done = 0;
  uint32_t survivors = 0;
  for (uint64_t rank = max(k + k / 8 + 1, blockDim.x / kOctetLanes), round = 0;; rank *= 4, ++round) {
    const bool estimated = bounds != nullptr && best.limit() == kNoKey;
    const uint32_t ceiling = estimated ? max(slice.pivot(rank), done) : ~0U;
    const auto limit = [&] { return min(ceiling, cost_bits(best.limit())); };
    const bool may_defer = search.defers && (search.deferred_counts == nullptr || (bounds != nullptr && !estimated));
    for (uint32_t first = threadIdx.x; first - threadIdx.x < slice.count; first += 32 * blockDim.x) {
      for (uint32_t hits = slice.within(first, limit()); __syncthreads_or(hits != 0) != 0; hits &= hits - 1) {
        const uint32_t number = Slice::number(first + (__ffs(static_cast<int>(hits)) - 1) * blockDim.x);
        uint32_t rows = hits != 0 ? ~0U : 0;
        if (rows != 0 && bounds != nullptr) {
          const PageBounds own = bounds[number];
          rows = rows_within(own, limit(), round == 0);
          if (rows != 0 && round > 0) rows &= ~rows_within(own, done, round == 1);
        }
        if (may_defer) {
          survivors += __syncthreads_count(rows != 0);
          survivors += (kPageRows - 1) * __syncthreads_count(__popc(rows) > 2);
          if (survivors > max_survivors(k)) return defer(search, query, limit());
        }
        QueryPages::Found found{};
        if (rows != 0) {
          found = pages.find(number);
          rows = kept_rows<kHamming>(search, query, found, rows);
        }
        rescorer.offer(found.entry.page, rows);
      }
    }
    rescorer.flush();
    if (bounds == nullptr || (round > 0 && ceiling == ~0U)) break;
    best.prune();
    if (round > 0 && cost_bits(best.limit()) <= ceiling) break;
    done = ceiling;
  }
  add_to(context.statistics, kSurvivors, rescorer.scored());
  if (best.merge(search.merge_buffer, query, gridDim.x)) best.write(context.results, search.lists.metric, query);
}

template <typename Decoder>
__global__ __launch_bounds__(2 * kWarpSize, 16) void rank_by_warp_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  const uint32_t query = blockIdx.x;
  if (!search.takes(search.query_plans[query])) return;
  const QueryPages pages(search, query);
  const ListScorer<Decoder> scorer{search, search.vector(query), Decoder(search.lists.quantizer)};
  const auto score = [&](uint32_t page, uint32_t row, bool present) {
    const DirectoryEntry entry = pages.find(page).entry;
    present = present && is_kept(search.lists, entry, row, search.context.queries.mask(query));
    return scorer.score_own(entry.page * kPageRows + row, present);
  };
  WarpRanking ranking(search.keys.k);
  const auto gives_up = [&](uint32_t survivors) {
    return search.defers && survivors > max_survivors(search.keys.k) && ranking.cost_limit() != ~0U;
  };
  if (!ranking.run({pages.bounds(), pages.count(), ~0U, true}, score, gives_up))
    return defer(search, query, ranking.cost_limit());
  add_to(search.context.statistics, kSurvivors, ranking.survivors());
  write_keys(search.context.results, search.lists.metric, query, lane_id(), kWarpSize, WarpRanking::keys(),
             ranking.count());
}

}  // namespace

void launch_rank_lists(const KernelQueue& queue, const ListSearch& search) {
  if (search.rank_threads == 0) {
    const auto kernel = with_decoder(search.lists.quantizer,
                                     [](auto tag) { return rank_by_warp_kernel<typename decltype(tag)::type>; });
    return queue.launch_dependent(kernel, WarpRanking::shape(search.context.queries.count, search.keys.k), search);
  }
  auto kernel = with_decoder(search.lists.quantizer,
                             [](auto tag) { return rank_lists_kernel<typename decltype(tag)::type, false>; });
  if (search.hamming.ht > 0) kernel = rank_lists_kernel<ProductDecoder<false>, true>;
  queue.launch_dependent(
      kernel, {search.slices, search.context.queries.count, search.rank_threads, search.keys.shared_bytes()}, search);
}

}  // namespace nearside::gpu
