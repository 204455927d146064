// Scores the rows of a query's lists in float32, and writes the best.
#include "gpu/ivf/decoders.cuh"
#include "gpu/ivf/page_bounds.cuh"
#include "gpu/select/rescorer.cuh"

namespace nearside::gpu {
namespace {

constexpr int kMaxThreads = 256;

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

  template <int kRows>
  __device__ void score(const uint32_t (&slots)[kRows], Key (&keys)[kRows], uint32_t rows_at_once) const {
    const ListsView& lists = search.lists;
    const bool residual = !cuda::std::is_same_v<Decoder, FloatDecoder> && lists.residual;
    Row rows[kRows];
    uint32_t order[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Page page = lists.pages[slots[r] / kPageRows];
      rows[r] = {&decoder, lists.code(page, slots[r] % kPageRows),
                 residual ? search.context.store.row(page.list) : nullptr};
      prefetch_row(rows[r].code, lists.quantizer.stored_bytes(), rows_at_once);
      order[r] = __ldg(lists.keys + slots[r]);
    }
    float distances[kRows][1];
    octet_distances<cuda::std::is_same_v<Decoder, FloatDecoder> ? 4 : 2>(lists.metric, rows, {query},
                                                                         lists.quantizer.pitch(), distances);
#pragma unroll
    for (int r = 0; r < kRows; ++r) keys[r] = make_key(lists.metric, distances[r][0], order[r]);
  }
};

/// The pages of one query's lists.
class QueryPages {
 public:
  __device__ QueryPages(const ListSearch& search, uint32_t query)
      : search_(search),
        plan_(search.plan + size_t{query} * search.probes),
        mask_(search.context.queries.mask(query)),
        count_(plan_[search.probes - 1].end) {}

  __device__ uint32_t count() const { return count_; }

  /// Returns the pool's number for a page, and keeps of `rows` those that are to be scanned and that the filters keep.
  template <bool kHamming>
  __device__ uint32_t find(uint32_t number, uint32_t& rows) const {
    if (rows == 0) return 0;
    uint32_t low = 0;
    for (uint32_t high = search_.probes - 1; low < high;) {
      const uint32_t middle = (low + high) / 2;
      if (plan_[middle].end > number) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    const Probe probe = plan_[low];
    const uint32_t last = (probe.rows - 1) / kPageRows;
    const uint32_t index = last - (probe.end - 1 - number);
    const auto [page, live] = search_.lists.directory[probe.directory + index];
    rows &= live;
    if (index == last) rows &= ~0U >> (kRowBits - (probe.rows - 1) % kPageRows);
    if constexpr (kHamming) {
      rows = search_.hamming.keep(search_.lists, search_.lists.pages[page], plan_ + low - search_.plan, rows);
    }
    if (mask_ == nullptr) return page;
    const uint32_t* keys = search_.lists.keys_of(page);
    for (uint32_t rest = rows; rest != 0; rest &= rest - 1) {
      const uint32_t key = __ldg(keys + __ffs(static_cast<int>(rest)) - 1);
      if ((__ldg(mask_ + key / 32) >> key % 32 & 1) == 0) rows ^= rest & -rest;
    }
    return page;
  }

 private:
  const ListSearch& search_;
  const Probe* plan_;
  const uint32_t* mask_;
  uint32_t count_;
};

/// About the `rank`-th least bound of the pages' best rows, or more.
__device__ uint32_t pivot_of(const PageBounds* bounds, uint32_t count, uint64_t rank) {
  if (rank > count) return ~0U;
  return block_ceiling(count, static_cast<uint32_t>(rank), [&](uint32_t i) { return bounds[i].best; });
}

__device__ uint32_t cost_bits(Key key) { return static_cast<uint32_t>(key >> 32); }

template <typename Decoder, bool kHamming>
__global__ __launch_bounds__(kMaxThreads, 4) void rank_lists_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  __shared__ BestKeys::State best_state;
  __shared__ RescorerState rescorer_state;
  const uint32_t query = blockIdx.y;
  const SearchContext& context = search.context;
  const QueryPages pages(search, query);
  const PageBounds* bounds = search.bounds != nullptr ? search.bounds + size_t{query} * search.max_pages : nullptr;
  BestKeys best(search.keys, best_state);
  const float* vector = context.queries.vectors + size_t{query} * search.lists.quantizer.pitch();
  Rescorer rescorer(ListScorer<Decoder>{search, vector, Decoder(search.lists.quantizer)}, best, rescorer_state);
  best.reset();

  // Each round scores the rows whose bounds lie above the last round's ceiling and within its own. With k results, the
  // worst is the final ceiling. The first ceiling is only an estimate, so that round takes at most two rows a page.
  const uint32_t k = search.keys.k;
  uint32_t done = 0;
  for (uint64_t rank = k + k / 8 + 1, round = 0;; rank *= 4, ++round) {
    const bool estimated = bounds != nullptr && best.limit() == kNoKey;
    const uint32_t ceiling = estimated ? max(pivot_of(bounds, pages.count(), rank), done) : ~0U;
    for (uint32_t first = 0; first < pages.count(); first += gridDim.x * blockDim.x) {
      const uint32_t number = first + threadIdx.x * gridDim.x + blockIdx.x;
      uint32_t rows = number < pages.count() ? ~0U : 0;
      if (rows != 0 && bounds != nullptr) {
        const PageBounds own = bounds[number];
        rows = rows_within(own, min(ceiling, cost_bits(best.limit())), round == 0);
        if (rows != 0 && round > 0) rows &= ~rows_within(own, done, round == 1);
      }
      const uint32_t page = pages.find<kHamming>(number, rows);
      rescorer.offer(page, rows);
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

}  // namespace

void launch_rank_lists(const KernelQueue& queue, const ListSearch& search) {
  auto kernel = with_decoder(search.lists.quantizer,
                             [](auto tag) { return rank_lists_kernel<typename decltype(tag)::type, false>; });
  if (search.hamming.ht > 0) kernel = rank_lists_kernel<ProductDecoder<false>, true>;
  queue.launch_dependent(
      kernel, {search.slices, search.context.queries.count, search.rank_threads, search.keys.shared_bytes()}, search);
}

}  // namespace nearside::gpu
