// A block takes one strip and one block of queries after another. A producer warpgroup copies 128 bytes of each row and
// query at a time into a ring in shared memory, and a warpgroup for each query tile multiplies them. Rows are placed so
// that lane t of a quad ends with the products of pages 2t and 2t + 1, whole.

#include <cuda/std/type_traits>

#include "gpu/codes/wide_product.cuh"
#include "gpu/ptx/barrier.cuh"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {
namespace {

constexpr uint32_t kGroupWarps = 4;
constexpr uint32_t kGroupThreads = kGroupWarps * kWarpSize;
constexpr uint32_t kScreenThreads = (kMaxQueryTiles + 1) * kGroupThreads;
constexpr uint32_t kRingStages = 4;
constexpr uint32_t kTermStages = 2;

struct Stage {
  uint8_t rows[kStripRows * kLineBytes];
  uint8_t queries[kMaxQueryTiles][kQueryTileBytes];
};

struct ScreenMemory {
  Stage stages[kRingStages];
  StripTerms terms[kTermStages];  ///< Each comes with the first stage of its strip.
  uint64_t filled[kRingStages];
  uint64_t emptied[kRingStages];
  uint64_t terms_read[kTermStages];
};
static_assert(sizeof(ScreenMemory) <= 227 * 1024);

struct ScreenCodes {
  CodeSearch search;
  uint32_t stages;
  uint32_t query_blocks;
  uint32_t query_tiles;
  uint32_t strip_step;  ///< The grid's size is strip_step * query_blocks + block_step.
  uint32_t block_step;
  uint32_t inverse_blocks;  ///< 2^31 / query_blocks, rounded up. A division would keep Item out of uniform registers.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}
__device__ Barrier barrier_at(const uint64_t& word) { return {shared_address(&word)}; }

/// A strip and a block of queries. Blocks of the grid that are adjacent share a strip, so it comes from DRAM once.
struct Item {
  uint32_t strip;
  uint32_t block;
  uint32_t turn = 0;

  __device__ explicit Item(const ScreenCodes& screen)
      : strip(__umulhi(2 * blockIdx.x, screen.inverse_blocks)), block(blockIdx.x - strip * screen.query_blocks) {}

  __device__ void advance(const ScreenCodes& screen) {
    const bool wraps = block + screen.block_step >= screen.query_blocks;
    strip += screen.strip_step + (wraps ? 1 : 0);
    block += screen.block_step - (wraps ? screen.query_blocks : 0);
    ++turn;
  }
};

/// The four words that the lanes from `first` on hold.
template <typename T>
__device__ T gathered(uint32_t word, uint32_t first) {
  const auto from = [&](uint32_t i) { return __shfl_sync(kAllLanes, word, static_cast<int>(first + i)); };
  const uint4 words{from(0), from(1), from(2), from(3)};
  T whole;
  memcpy(&whole, &words, sizeof whole);
  return whole;
}

/// Copies `kBytes`, or if `wanted` is 0 writes as many zeros and reads nothing.
template <uint32_t kBytes>
__device__ void copy_piece(uint32_t to, const void* from, uint32_t wanted) {
#define NEARSIDE_COPY(cache)                                                                                       \
  asm volatile("{ .reg .pred skip; setp.eq.b32 skip, %3, 0; cp.async." cache " [%0], [%1], %2, skip; }" ::"r"(to), \
               "l"(from), "n"(kBytes), "r"(wanted)                                                                 \
               : "memory")
  if constexpr (kBytes == 16) NEARSIDE_COPY("cg.shared.global.L2::256B");
  if constexpr (kBytes < 16) NEARSIDE_COPY("ca.shared.global.L2::256B");
#undef NEARSIDE_COPY
}

/// Warp t copies one stage of page 2t + `which`, whose row r becomes line 8 (16 which + r / 2) + 2t + r % 2. A row that
/// is not allowed becomes zeros, like the bytes past the end of a row.
template <uint32_t kBytes>
__device__ void copy_page(const ListedPage page, uint32_t which, uint32_t row_bytes, uint32_t first, uint32_t to) {
  constexpr uint32_t kRowLanes = kLineBytes / kBytes;
  constexpr uint32_t kRowStep = kWarpSize / kRowLanes;
  const uint32_t at = lane_id() % kRowLanes * kBytes;
#pragma unroll 1
  for (uint32_t row = lane_id() / kRowLanes; row < max(kRowStep, 2U); row += kRowStep) {
    const uint32_t allowed = first + at < row_bytes ? page.allowed >> row : 0;
    const uint8_t* from = page.codes + (row * row_bytes + first + at);
    const uint32_t own = to + swizzled(which * 128 + row / 2 * 8 + warp_id() % kGroupWarps * 2 + row % 2, at);
#pragma unroll
    for (uint32_t more = 0; more < kPageRows; more += max(kRowStep, 2U), from += max(kRowStep, 2U) * row_bytes) {
      copy_piece<kBytes>(own + more / 2 * 8 * kLineBytes, from, allowed & 1U << more);
    }
  }
}

/// `kBytes` divides the length of a row.
template <uint32_t kBytes>
__device__ void produce(const ScreenCodes& screen, ScreenMemory& memory) {
  const CodeSearch& search = screen.search;
  const uint32_t thread = threadIdx.x % kGroupThreads;
  // A load would wait behind the copies, so the warp fetches its two ListedPages a strip ahead, a word in each lane.
  const auto fetch = [&](uint32_t strip) {
    const ListedPage* own = search.pages + (min(strip, search.strips - 1) * kStripPages + thread / kWarpSize * 2);
    return reinterpret_cast<const uint32_t*>(own)[lane_id() % 8];
  };
  Item item(screen);
  for (uint32_t count = 0, next = fetch(item.strip); item.strip < search.strips;) {
    if (thread < sizeof(StripTerms) / 16) {
      barrier_at(memory.terms_read[item.turn % kTermStages]).wait(item.turn / kTermStages % 2 ^ 1);
      copy_piece<16>(shared_address(&memory.terms[item.turn % kTermStages]) + 16 * thread,
                     reinterpret_cast<const uint4*>(search.strip_terms + item.strip) + thread, 1);
    }
    const uint32_t first = item.block * screen.query_tiles;
    const uint32_t words = next;
    item.advance(screen);
    next = fetch(item.strip);
#pragma unroll 1
    for (uint32_t stage = 0; stage < screen.stages; ++stage, ++count) {
      const uint32_t slot = count % kRingStages;
      const Barrier filled = barrier_at(memory.filled[slot]);
      barrier_at(memory.emptied[slot]).wait(count / kRingStages % 2 ^ 1);
      if (thread == 0) {
        cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta, cuda::ptx::space_shared,
                                             filled.pointer(), screen.query_tiles * kQueryTileBytes);
#pragma unroll 1
        for (uint32_t tile = 0; tile < screen.query_tiles; ++tile) {
          asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                       :
                       : "r"(shared_address(memory.stages[slot].queries[tile])),
                         "l"(search.query_codes + size_t{(first + tile) * screen.stages + stage} * kQueryTileBytes),
                         "n"(kQueryTileBytes), "r"(filled.address)
                       : "memory");
        }
      }
      __syncwarp();
#pragma unroll 1
      for (uint32_t which = 0; which < 2; ++which) {
        copy_page<kBytes>(gathered<ListedPage>(words, 4 * which), which, search.row_bytes, stage * kLineBytes,
                          shared_address(memory.stages[slot].rows));
      }
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(filled.address) : "memory");
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// The bits of `ones` under `mask` and those of `zeros` elsewhere, in one instruction where the compiler takes two.
__device__ uint32_t select_bits(uint32_t mask, uint32_t ones, uint32_t zeros) {
  uint32_t both = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xE2;" : "=r"(both) : "r"(ones), "r"(mask), "r"(zeros));
  return both;
}

/// The three least of some values, each with a number in place of its last 5 bits.
struct LeastNumbered {
  float first;
  float second;
  float third;

  /// `turn` counts from 0.
  __device__ void take(int turn, float value, uint32_t number) {
    value = float_of(select_bits(~(kPageRows - 1), bits_of(value), number));
    if (turn > 1) third = turn == 2 ? fmaxf(second, value) : fminf(third, fmaxf(second, value));
    if (turn > 0) second = turn == 1 ? fmaxf(first, value) : fminf(second, fmaxf(first, value));
    first = turn == 0 ? value : fminf(first, value);
  }
};

/// Of the lane's query `half`, or of its only query's two parts.
template <CodeElement kElement>
__device__ float product_at(const uint32_t* own, int half) {
  if constexpr (kElement == CodeElement::f16) return float_of(own[2 * half]);
  if constexpr (kElement == CodeElement::bf16) return float_of(own[0]) + float_of(own[2]);
  return fmaf(__int2float_rn(static_cast<int>(own[0])), 256, __int2float_rn(static_cast<int>(own[2])));
}

/// The page's rows are a grid of 8 runs by 4 columns. The least run and the least column cross at the best row, and
/// every other row lies in another run or another column. That takes half the steps of ranking the rows themselves.
template <CodeElement kElement>
__device__ GridBounds bounds_of(const WideProducts& products, int half, int which, const QueryTerms& query,
                                const StripTerms& strip) {
  const int quad_lane = lane_id() % 4;
  LeastNumbered runs{};
  float column_least[4];
#pragma unroll
  for (int run = 0; run < 8; ++run) {
    float values[4];
    asm volatile("ld.volatile.shared.v4.f32 {%0, %1, %2, %3}, [%4];"  // Keeping them for the other query would spill.
                 : "=f"(values[0]), "=f"(values[1]), "=f"(values[2]), "=f"(values[3])
                 : "r"(shared_address(strip.biases[which][run][quad_lane])));
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const float product = product_at<kElement>(products + 64 * which + 8 * run + column / 2 * 4 + column % 2, half);
      values[column] = fmaf(product, query.weight, values[column]);
      column_least[column] = run == 0 ? values[column] : fminf(column_least[column], values[column]);
    }
    runs.take(run, fminf(fminf(values[0], values[1]), fminf(values[2], values[3])), 4 * run);
  }
  LeastNumbered columns{};
#pragma unroll
  for (int column = 0; column < 4; ++column) columns.take(column, column_least[column], column);
  const float floor = __fmaf_rd(-query.per_radius, strip.radii[2 * quad_lane + which], query.base);
  const float least = fmaxf(__fadd_rd(floor, runs.first), -kInfinity);  // Which turns NaN into minus infinity.
  const uint32_t row_gap = bits_of(__fsub_rd(fminf(runs.second, columns.second), runs.first));
  const uint32_t run_gap = bits_of(__fsub_rd(runs.third, runs.first));
  return {select_bits(~(kPageRows - 1), ordered_bits(least), bits_of(runs.first) | bits_of(columns.first)),
          select_bits(0xFFFC0000, row_gap, select_bits(~(kPageRows - 1), run_gap >> 13, bits_of(runs.second)))};
}

template <CodeElement kElement>
__device__ void consume(const ScreenCodes& screen, ScreenMemory& memory, uint32_t tile) {
  constexpr int kOwnQueries = tile_queries(kElement) / kWarpSize;
  const CodeSearch& search = screen.search;
  const auto release = [](const uint64_t& barrier) {
    __syncwarp();
    if (lane_id() == 0) barrier_at(barrier).arrive();
  };
  uint32_t count = 0;
  for (Item item(screen); item.strip < search.strips; item.advance(screen)) {
    const auto [strip, block, turn] = item;
    const uint32_t first = (block * screen.query_tiles + tile) * tile_queries(kElement) +
                           warp_id() % kGroupWarps * 8 * kOwnQueries + lane_id() / 4;
    uint32_t words[kOwnQueries];  // Of QueryTerms, across a quad.
#pragma unroll
    for (int half = 0; half < kOwnQueries; ++half) {
      words[half] = reinterpret_cast<const uint32_t*>(search.query_terms + first + 8 * half)[lane_id() % 4];
    }
    WideProducts products = {};
    const auto multiply = [&](auto is_first) {
      const uint32_t slot = count % kRingStages;
      barrier_at(memory.filled[slot]).wait(count++ / kRingStages % 2);
      cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);  // cp.async writes by another proxy than wgmma reads by.
      multiply_lines<kElement, is_first>(products, shared_address(memory.stages[slot].queries[tile]),
                                         shared_address(memory.stages[slot].rows));
      await_products(products);  // The other warpgroups keep the tensor cores busy.
      release(memory.emptied[slot]);
    };
    multiply(cuda::std::true_type());
#pragma unroll 1
    for (uint32_t stage = 1; stage < screen.stages; ++stage) multiply(cuda::std::false_type());
#pragma unroll
    for (int half = 0; half < kOwnQueries; ++half) {
      const auto terms = gathered<QueryTerms>(words[half], lane_id() / 4 * 4);
      const GridBounds even = bounds_of<kElement>(products, half, 0, terms, memory.terms[turn % kTermStages]);
      const GridBounds odd = bounds_of<kElement>(products, half, 1, terms, memory.terms[turn % kTermStages]);
      const uint32_t best = across_lanes<4>(min(even.best, odd.best), [](uint32_t a, uint32_t b) { return min(a, b); });
      if (first + 8 * half >= search.context.queries.count) continue;
      const size_t at = size_t{first + 8 * half} * search.strips + strip;
      __stcs(reinterpret_cast<uint4*>(search.bounds + at * kStripPages) + lane_id() % 4,
             {even.best, even.gaps, odd.best, odd.gaps});
      if (lane_id() % 4 == 0) search.strip_bounds[at] = best;
    }
    release(memory.terms_read[turn % kTermStages]);
  }
}

#endif

template <CodeElement kElement>
__global__ __launch_bounds__(kScreenThreads, 1) void screen_codes_kernel(const __grid_constant__ ScreenCodes screen) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) uint8_t screen_memory[];
  auto& memory = *reinterpret_cast<ScreenMemory*>(screen_memory);
  if (threadIdx.x < kRingStages) {
    barrier_at(memory.filled[threadIdx.x]).init(kGroupThreads + 1);
    barrier_at(memory.emptied[threadIdx.x]).init(screen.query_tiles * kGroupWarps);
    if (threadIdx.x < kTermStages) barrier_at(memory.terms_read[threadIdx.x]).init(screen.query_tiles * kGroupWarps);
    cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
  }
  __syncthreads();
  await_previous_kernel();
  const uint32_t group = __shfl_sync(kAllLanes, threadIdx.x / kGroupThreads, 0);  // So that it is known as uniform.
  if (group == kMaxQueryTiles) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");  // The block starts with 128 registers a thread.
    if (screen.search.row_bytes % 16 == 0) {
      produce<16>(screen, memory);
    } else {
      produce<kElement == CodeElement::byte ? 4 : 8>(screen, memory);
    }
  } else if (group < screen.query_tiles) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
    consume<kElement>(screen, memory, group);
  }
#else
  __trap();
#endif
}

}  // namespace

void launch_screen_codes(const KernelQueue& queue, const CodeSearch& search, uint32_t multiprocessors) {
  const auto kernel = search.element == CodeElement::f16    ? screen_codes_kernel<CodeElement::f16>
                      : search.element == CodeElement::bf16 ? screen_codes_kernel<CodeElement::bf16>
                                                            : screen_codes_kernel<CodeElement::byte>;
  const uint32_t blocks = std::min(search.strips * search.query_blocks(), multiprocessors);
  const ScreenCodes screen{search,
                           search.stages(),
                           search.query_blocks(),
                           search.query_tiles(),
                           blocks / search.query_blocks(),
                           blocks % search.query_blocks(),
                           ceil_div(1U << 31, search.query_blocks())};
  queue.runtime.load_kernel(reinterpret_cast<const void*>(kernel), sizeof(ScreenMemory));
  queue.launch_dependent(kernel, {blocks, 1, kScreenThreads, sizeof(ScreenMemory)}, screen);
}

}  // namespace nearside::gpu
