// Scores rows in float32 and writes the best: those that the screen leaves, or all.
#include <cuda_fp16.h>

#include "core/quantize/scalar_quantizer.hpp"
#include "gpu/codes/code_search.hpp"
#include "gpu/select/rescorer.cuh"

namespace nearside::gpu {
namespace {

/// A stored row as octet_distances() takes it, with the values of decode_value().
template <CodeElement kElement>
struct CodeRow {
  const QuantizerView* quantizer;
  const float* centroid;
  const uint8_t* code;

  __device__ float4 four(int i) const {
    const float4 x = decoded(i);
    const float4 c = query_values(centroid, i);
    return {__fadd_rn(x.x, c.x), __fadd_rn(x.y, c.y), __fadd_rn(x.z, c.z), __fadd_rn(x.w, c.w)};
  }

  /// An octet reads too little at a time to keep DRAM busy, so its loads bring more into L2.
  __device__ float4 decoded(int i) const {
    if constexpr (kElement == CodeElement::byte) {
      uint32_t bytes = 0;
      asm("ld.global.nc.L2::256B.u32 %0, [%1];" : "=r"(bytes) : "l"(code + i));
      // Putting a byte into the mantissa of 2^23 is quicker than converting it.
      const auto field = [&](uint32_t j) {
        return __uint_as_float(__byte_perm(bytes, 0x4B000000U, 0x7440 + j)) - 0x1p23F;
      };
      const float4 step = query_values(ScalarCodec::steps(*quantizer), i);
      const float4 offset = query_values(ScalarCodec::offsets(*quantizer), i);
      return {fmaf(field(0), step.x, offset.x), fmaf(field(1), step.y, offset.y), fmaf(field(2), step.z, offset.z),
              fmaf(field(3), step.w, offset.w)};
    } else {
      uint2 bits;
      asm("ld.global.nc.L2::256B.v2.u32 {%0, %1}, [%2];" : "=r"(bits.x), "=r"(bits.y) : "l"(code + 2 * i));
      const auto one = [](uint32_t word) {
        const auto half = static_cast<uint16_t>(word);
        return kElement == CodeElement::f16 ? __half2float(__ushort_as_half(half)) : __uint_as_float(word << 16);
      };
      return {one(bits.x), one(bits.x >> 16), one(bits.y), one(bits.y >> 16)};
    }
  }
};

__device__ const float* vector_of(const CodeSearch& search, uint32_t query) {
  return search.context.queries.vectors + size_t{query} * search.lists.quantizer.pitch();
}

/// Scorer for a Rescorer whose row numbers are places in the list.
template <CodeElement kElement>
struct CodeScorer {
  const CodeSearch& search;
  const float* query;
  const float* centroid = search.context.store.row(0);

  template <int kRows>
  __device__ void score(const uint32_t (&places)[kRows], Key (&keys)[kRows], uint32_t rows_at_once) const {
    const ListsView& lists = search.lists;
    CodeRow<kElement> rows[kRows];
    uint32_t order[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const ListedPage page = search.pages[places[r] / kPageRows];
      rows[r] = {&lists.quantizer, centroid, page.codes + places[r] % kPageRows * search.row_bytes};
      prefetch_row(rows[r].code, search.row_bytes, rows_at_once);
      order[r] = __ldg(lists.keys_of(page.number) + places[r] % kPageRows);
    }
    float distances[kRows][1];
    octet_distances<2>(lists.metric, rows, {query}, lists.quantizer.pitch(), distances);
#pragma unroll
    for (int r = 0; r < kRows; ++r) keys[r] = make_key(lists.metric, distances[r][0], order[r]);
  }
};

/// One query's bounds. Limits and ceilings on them are in ordered_bits().
class PageRanking {
 public:
  __device__ PageRanking(const CodeSearch& search, uint32_t query)
      : search_(search),
        pages_(search.bounds + size_t{query} * search.page_count()),
        strips_(search.strip_bounds + size_t{query} * search.strips),
        mask_(search.context.queries.masks != nullptr ? search.context.queries.masks[query] : nullptr) {}

  /// A ceiling under which lie at least `rank` pages and seldom many more, or ~0 if too few pages have rows.
  __device__ uint32_t ceiling(uint64_t rank) const {
    if (rank > search_.page_count()) return ~0U;
    const bool coarse = 4 * rank <= search_.strips;
    const uint32_t found = block_ceiling(coarse ? search_.strips : search_.page_count(), static_cast<uint32_t>(rank),
                                         [&](uint32_t i) { return *(coarse ? strips_ + i : &pages_[i].best); });
    return found < ordered_bits(kExcludedBias / 2) ? found : ~0U;
  }

  /// With the whole block, offers pick(bounds) of each page in the strips `first`, `first + step`, ... whose bound is
  /// within limit(), up to `most` such strips.
  template <typename Limit, typename Pick, typename Scorer>
  __device__ void sweep(uint32_t first, uint32_t step, uint64_t most, Limit limit, Pick pick,
                        Rescorer<Scorer>& rescorer) const {
    for (uint32_t own = ceil_div(search_.strips - first, step); most > 0; own -= kChunk, first += kChunk * step) {
      const Hits& hits = find_strips(first, step, min(own, kChunk), limit());
      const auto count = static_cast<uint32_t>(min(uint64_t{hits.count}, most));
      most -= count;
      for (uint32_t done = 0; done < count * kStripPages; done += blockDim.x) {
        const uint32_t i = done + threadIdx.x;
        uint32_t page = 0;
        uint32_t rows = 0;
        if (i < count * kStripPages) {
          page = (first + hits.strips[i / kStripPages] * step) * kStripPages + i % kStripPages;
          rows = allowed(search_.pages[page], pick(pages_[page]));
        }
        rescorer.offer(page, rows);
      }
      if (own <= kChunk) break;
    }
    rescorer.flush();
  }

 private:
  static constexpr uint32_t kChunk = 2048;
  static constexpr uint32_t kInFlight = 8;

  struct Hits {
    uint32_t count;
    uint16_t strips[kChunk];
  };

  __device__ const Hits& find_strips(uint32_t first, uint32_t step, uint32_t count, uint32_t limit) const {
    __shared__ Hits hits;
    __syncthreads();
    if (threadIdx.x == 0) hits.count = 0;
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < count; i += kInFlight * blockDim.x) {
      uint32_t bounds[kInFlight];
#pragma unroll
      for (uint32_t j = 0; j < kInFlight; ++j) bounds[j] = strips_[first + min(i + j * blockDim.x, count - 1) * step];
#pragma unroll
      for (uint32_t j = 0; j < kInFlight; ++j) {
        const uint32_t own = i + j * blockDim.x;
        if (own < count && bounds[j] <= (limit | (kPageRows - 1))) hits.strips[atomicAdd(&hits.count, 1)] = own;
      }
    }
    __syncthreads();
    return hits;
  }

  __device__ uint32_t allowed(const ListedPage page, uint32_t rows) const {
    rows &= page.allowed;
    if (mask_ == nullptr) return rows;
    const uint32_t* keys = search_.lists.keys_of(page.number);
    for (uint32_t rest = rows; rest != 0; rest &= rest - 1) {
      const uint32_t key = __ldg(keys + __ffs(static_cast<int>(rest)) - 1);
      if ((__ldg(mask_ + key / 32) >> key % 32 & 1) == 0) rows ^= rest & -rest;
    }
    return rows;
  }

  const CodeSearch& search_;
  const GridBounds* pages_;
  const uint32_t* strips_;
  const uint32_t* mask_;  ///< The query's own; the shared one is in the pages.
};

/// The page's best row, if its bound is within `limit`.
__device__ uint32_t named_row(const GridBounds& bounds, uint32_t limit) {
  return bounds.least() <= limit ? bounds.named_row() : 0;
}

/// A bit for each row whose bound is within `limit`.
__device__ uint32_t rows_within(const GridBounds& bounds, uint32_t limit) {
  if (bounds.least() > limit) return 0;
  const auto within = [&](float gap) {
    return !(__fadd_rd(from_ordered_bits(bounds.least()), gap) > from_ordered_bits(limit));
  };
  return within(bounds.run_gap()) ? ~0U : within(bounds.row_gap()) ? bounds.named_runs() : bounds.named_row();
}

template <CodeElement kElement>
__global__ __launch_bounds__(kMaxCodeRankThreads, 4) void rank_codes_kernel(const __grid_constant__ CodeSearch search) {
  await_previous_kernel();
  __shared__ BestKeys::State best_state;
  __shared__ RescorerState rescorer_state;
  const uint32_t query = blockIdx.y;
  const PageRanking ranking(search, query);
  BestKeys best(search.keys, best_state);
  Rescorer rescorer(CodeScorer<kElement>{search, vector_of(search, query)}, best, rescorer_state);
  const auto worst = [&] { return static_cast<uint32_t>(best.limit() >> 32); };
  best.reset();
  // First the best rows of the most promising pages give a limit near the k-th cost. Every slice finds that for itself,
  // from a bounded number of strips, and keeps only the limit. The last sweep takes all other rows within the limit.
  const bool sliced = gridDim.x > 1;
  uint32_t ceiling = 0;
  bool last = search.query_terms[query].finite == 0;
  for (uint64_t rank = search.keys.k + search.keys.k / 8 + 2; !last; rank *= 4) {
    last = ceiling == ~0U || best.limit() != kNoKey;
    if (sliced || !last) best.reset(best.limit());
    if (!last) ceiling = ranking.ceiling(rank);
    const auto limit = [&] { return last ? worst() : min(ceiling, worst()); };
    const auto pick = [&](GridBounds page) {
      if (!last) return named_row(page, limit());
      return rows_within(page, worst()) & ~(sliced ? 0 : named_row(page, ceiling));
    };
    const uint32_t before = rescorer.scored();
    ranking.sweep(last ? blockIdx.x : 0, last ? gridDim.x : 1, sliced && !last ? 4 * rank : search.strips, limit, pick,
                  rescorer);
    if (last || !sliced) add_to(search.context.statistics, kSurvivors, rescorer.scored() - before);
    if (!last) best.prune();
  }
  if (best.merge(search.merge_buffer, query, gridDim.x)) best.write(search.context.results, search.lists.metric, query);
}

/// For one query. A warp takes half a page at a time, and an octet four of its rows.
template <CodeElement kElement>
__global__ __launch_bounds__(kCodeScanThreads,
                             kCodeScanBlocksPerSm) void scan_codes_kernel(const __grid_constant__ CodeSearch search) {
  constexpr uint32_t kRows = 4;
  constexpr uint32_t kWarpRows = kRows * kWarpSize / kOctetLanes;
  constexpr uint32_t kWarps = kCodeScanThreads / kWarpSize;
  constexpr uint32_t kBlockPages = kWarps * kWarpRows / kPageRows;
  static_assert(kStripPages % kBlockPages == 0);
  await_previous_kernel();
  __shared__ BestKeys::State best_state;
  __shared__ uint32_t scored;
  const ListsView& lists = search.lists;
  BestKeys best(search.keys, best_state);
  if (threadIdx.x == 0) scored = 0;
  best.reset();
  const uint32_t end = search.query_terms[0].finite != 0 ? search.page_count() : 0;
  const uint32_t first_row = threadIdx.x / kOctetLanes * kRows % kPageRows;
  const uint32_t own_row = first_row + lane_id() % kRows;
  const auto page_at = [&](uint32_t first) {
    return first < end ? search.pages[first + warp_id() * kWarpRows / kPageRows] : ListedPage{};
  };
  const float* centroid = search.context.store.row(0);
  ListedPage next = page_at(blockIdx.x * kBlockPages);
  for (uint32_t first = blockIdx.x * kBlockPages, turn = 0; first < end; first += gridDim.x * kBlockPages, ++turn) {
    if (turn % (kRescoreBurst / (kWarps * kWarpRows)) == 0) best.make_room(kRescoreBurst);
    const ListedPage page = next;
    next = page_at(first + gridDim.x * kBlockPages);
    const uint32_t allowed = page.allowed & ((1U << kWarpRows) - 1) << first_row / kWarpRows * kWarpRows;
    if (allowed == 0) continue;
    if (lane_id() == 0) atomicAdd(&scored, __popc(allowed));
    // A row that is not allowed gives its place to one that is, and so is not read.
    const auto row_for = [&](uint32_t row) {
      return (allowed >> row & 1) != 0 ? row : __ffs(static_cast<int>(allowed)) - 1;
    };
    const uint32_t order = __ldg(lists.keys_of(page.number) + row_for(own_row));
    CodeRow<kElement> rows[kRows];
#pragma unroll
    for (uint32_t r = 0; r < kRows; ++r)
      rows[r] = {&lists.quantizer, centroid, page.codes + row_for(first_row + r) * search.row_bytes};
    float distances[kRows][1];
    octet_distances<kElement == CodeElement::byte ? 2 : 4>(lists.metric, rows, {vector_of(search, 0)},
                                                           lists.quantizer.pitch(), distances);
#pragma unroll
    for (uint32_t r = 0; r < kRows; ++r) {
      if (lane_id() % kOctetLanes == r && (allowed >> own_row & 1) != 0)
        best.offer(make_key(lists.metric, distances[r][0], order));
    }
  }
  __syncthreads();
  add_to(search.context.statistics, kSurvivors, scored);
  if (best.merge(search.merge_buffer, 0, gridDim.x)) best.write(search.context.results, lists.metric, 0);
}

}  // namespace

void launch_rank_codes(const KernelQueue& queue, const CodeSearch& search, uint32_t threads) {
  const auto kernel = search.element == CodeElement::f16    ? rank_codes_kernel<CodeElement::f16>
                      : search.element == CodeElement::bf16 ? rank_codes_kernel<CodeElement::bf16>
                                                            : rank_codes_kernel<CodeElement::byte>;
  queue.launch_dependent(kernel, {search.slices, search.context.queries.count, threads, search.keys.shared_bytes()},
                         search);
}

void launch_scan_codes(const KernelQueue& queue, const CodeSearch& search) {
  const auto kernel = search.element == CodeElement::f16    ? scan_codes_kernel<CodeElement::f16>
                      : search.element == CodeElement::bf16 ? scan_codes_kernel<CodeElement::bf16>
                                                            : scan_codes_kernel<CodeElement::byte>;
  queue.launch_dependent(kernel, {search.slices, 1, kCodeScanThreads, search.keys.shared_bytes()}, search);
}

}  // namespace nearside::gpu
