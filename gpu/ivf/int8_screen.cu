// The screens that read pages' int8 copies. In both, lane 4g + t of a warp loads the 16 codes from dimension 16t of a
// step, for four rows, and the same 16 dimensions of a query's two planes.
#include <cuda_pipeline.h>

#include "gpu/ivf/int8_page.cuh"
#include "gpu/ivf/page_bounds.cuh"
#include "gpu/ivf/query_pages.cuh"

namespace nearside::gpu {
namespace {

constexpr int kLaneRows = 4;
constexpr int kMaxScreenWarps = 8;
constexpr uint32_t kPrefetchedSteps = 2;
constexpr int kPassTeams = kInt8PassQueries / kInt8TeamQueries;
constexpr int kStepPieces = 2 * kInt8Step / sizeof(uint4);  // Of a query.

struct PageRef {
  uint8_t* copy;
  DirectoryEntry entry;
  float radius;

  __device__ static PageRef of(const Int8Pages& int8, const DirectoryEntry& entry) {
    const Page page = int8.pages[entry.page];
    return {page.data + int8.offset, entry, page.radius};
  }
  __device__ PageRef from_lane(int lane) const {
    return {reinterpret_cast<uint8_t*>(__shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(copy), lane)),
            {__shfl_sync(kAllLanes, entry.page, lane), __shfl_sync(kAllLanes, entry.live, lane)},
            __shfl_sync(kAllLanes, radius, lane)};
  }
};

/// One row's side of the bound. That of a row that cannot be a result is all zeros.
struct RowSide {
  float bias = 0;
  uint32_t scale_and_error = 0;

  __device__ static RowSide of(const ListSearch& search, const PageRef& page, uint32_t row, const uint32_t* mask) {
    if (!is_kept(search.lists, page.entry, row, mask)) return {};
    return {__ldcs(Int8Page{page.copy}.biases() + row), __ldcs(Int8Page{page.copy}.scales() + row)};
  }
  __device__ float scale() const { return __uint_as_float(scale_and_error & ~kErrorBits); }
  __device__ uint32_t error() const { return scale_and_error & kErrorBits; }
  /// For tagged(). It turns the +0 of a row that cannot be a result into kExcluded.
  __device__ uint32_t tag(uint32_t row) const { return scale_and_error != 0 ? row : row | __float_as_uint(kExcluded); }
};

// By list. A block takes a run of a list's pages, and holds some of the queries that probe it in shared memory. Each
// warp streams its own pages straight into the registers that the tensor cores read. The 16 rows of an instruction's
// first operand are the high and the low planes of 8 queries. Instruction j has the page's row 8 (g / 2) + 2j + g % 2
// as column g, so that the lane ends with query g's products with rows 8t to 8t + 7.

struct alignas(16) VisitSide {
  Int8Side side;
  float distance;
  ListBound bound;
  uint32_t pages;  ///< From the item's first page on, like the next.
  uint32_t first_bound;
};
static_assert(sizeof(VisitSide) == 32, "Int8Pages::visit_bytes() counts it");

struct alignas(16) RowSides {
  float biases[kPageRows];
  float scales[kPageRows];
  uint32_t tags[kPageRows];
  float error;  ///< The greatest of the rows'.
};

/// A lane's share of a page's codes.
struct LaneCodes {
  const uint8_t* codes;
  uint32_t live;  ///< Bit 2j is for its row of instruction j.

  __device__ explicit LaneCodes(const PageRef& page) {
    const uint32_t row = lane_id() / 8 * 8 + lane_id() / 4 % 2;
    codes = Int8Page{page.copy}.codes() + (row * kInt8Step + lane_id() % 4 * 16);
    live = page.entry.live >> row;
  }

  /// Loads a step, and moves on to the next.
  __device__ void load(uint4 (&rows)[kLaneRows]) {
#pragma unroll
    for (int j = 0; j < kLaneRows; ++j) {
      if ((live & 1 << 2 * j) != 0) rows[j] = __ldg(reinterpret_cast<const uint4*>(codes + 2 * j * kInt8Step));
    }
    codes += kStepStride;
  }
};

/// Starts bringing the first steps of a page into L2.
__device__ void prefetch_steps(const PageRef& page, uint32_t steps) {
  if ((page.entry.live >> lane_id() & 1) == 0) return;
  const uint8_t* codes = Int8Page{page.copy}.codes() + lane_id() * kInt8Step;
#pragma unroll 1
  for (steps = min(steps, kPrefetchedSteps); steps > 0; --steps, codes += kStepStride) {
    prefetch_to_l2(codes);
  }
}

__device__ void multiply_planes(int (&sums)[4], const uint4& planes, uint32_t low, uint32_t high) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(planes.x), "r"(planes.y), "r"(planes.z), "r"(planes.w), "r"(low), "r"(high));
}

/// A warp's product of one page with up to kInt8PassQueries visits.
struct Pass {
  const uint4* planes;      ///< The lane's first piece of its first visit.
  uint32_t stride;          ///< From one visit's pieces to the next's.
  const VisitSide* visits;  ///< The lane's first.
  const RowSides& sides;
  uint32_t steps;
  const PageRef& page;
  const PageRef& following;  ///< That of the next pass.

  /// `rows` has the page's first step, and is left with that of the following.
  template <int kTeams>
  __device__ void run(uint4 (&rows)[kLaneRows], LeastThree (&least)[kPassTeams]) const {
    int sums[kTeams][kLaneRows][4] = {};
    const auto multiply_step = [&](const uint4* own) {
#pragma unroll
      for (int team = 0; team < kTeams; ++team, own += kInt8TeamQueries * stride) {
        const uint4 first = own[0];
        const uint4 second = own[1];
#pragma unroll
        for (int j = 0; j < kLaneRows; ++j) multiply_planes(sums[team][j], first, rows[j].x, rows[j].y);
#pragma unroll
        for (int j = 0; j < kLaneRows; ++j) multiply_planes(sums[team][j], second, rows[j].z, rows[j].w);
      }
    };
    multiply_step(planes);
    LaneCodes codes(page);
    codes.codes += kStepStride;
#pragma unroll 1
    for (uint32_t step = 1; step < steps; ++step) {
      codes.load(rows);
      multiply_step(planes + step * kStepPieces);
    }
    LaneCodes(following).load(rows);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int at = lane_id() % 4 * 2 + half;
      const float4 biases = reinterpret_cast<const float4*>(sides.biases)[at];
      const float4 scales = reinterpret_cast<const float4*>(sides.scales)[at];
      const uint4 tags = reinterpret_cast<const uint4*>(sides.tags)[at];
#pragma unroll
      for (int team = 0; team < kTeams; ++team) {
        const Int8Side side = visits[team * kInt8TeamQueries].side;
        const auto value = [&](int row, float scale, float bias, uint32_t tag) {
          const int(&both)[4] = sums[team][2 * half + row / 2];
          return tagged(side.value(join_planes(both[row % 2], both[2 + row % 2]), scale, sides.error, bias), tag);
        };
        const LeastThree four =
            LeastThree::of(value(0, scales.x, biases.x, tags.x), value(1, scales.y, biases.y, tags.y),
                           value(2, scales.z, biases.z, tags.z), value(3, scales.w, biases.w, tags.w));
        if (half == 0) least[team] = four;
        if (half == 1) least[team].merge(four);
      }
    }
  }
};

/// With the whole block, puts an item's visits and pages in shared memory. Pages with no rows follow those.
__device__ void stage_item(const ListSearch& search, const ScreenItem& item, VisitSide* sides, uint4* planes,
                           PageRef* pages) {
  const uint32_t pieces = search.int8.query_bytes() / sizeof(uint4);
  const Visit* visits = search.visits + item.first_visit;
  const Visit own = visits[min(threadIdx.x, item.visits - 1)];
  const ListHead head = search.lists.heads[item.list];
  const uint32_t index = item.first_page + threadIdx.x;
  const bool has_page = threadIdx.x < search.item_shape.pages && index < pages_for(head.rows);
  __syncthreads();  // The last item is done with the memory, and these visits are in L1.
#pragma unroll 2
  for (uint32_t visit = threadIdx.x / kStepPieces; visit < item.visits; visit += blockDim.x / kStepPieces) {
    const uint4* from = reinterpret_cast<const uint4*>(search.planes) + size_t{visits[visit].query} * pieces;
#pragma unroll 1
    for (uint32_t at = threadIdx.x % kStepPieces; at < pieces; at += kStepPieces) {
      __pipeline_memcpy_async(planes + visit * (pieces + 1) + at, from + at, sizeof(uint4));
    }
  }
  __pipeline_commit();
  if (threadIdx.x < kMaxInt8ItemPages + kMaxScreenWarps) {
    pages[threadIdx.x] =
        has_page ? PageRef::of(search.int8, entry_of(search.lists, head.first, head.rows, index)) : PageRef{};
  }
  if (threadIdx.x < item.visits) {
    const Int8Query query = search.int8_queries[own.query];
    sides[threadIdx.x] = {Int8Side::of(search, query, item.list, own.distance), own.distance, query.bound,
                          own.pages - min(own.pages, item.first_page), own.first + item.first_page};
  }
  __pipeline_wait_prior(0);
  __syncthreads();
}

__global__ __launch_bounds__(kMaxScreenWarps* kWarpSize,
                             2) void screen_by_list_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  extern __shared__ VisitSide visit_sides[];
  __shared__ RowSides row_sides[kMaxScreenWarps];
  __shared__ PageRef pages[kMaxInt8ItemPages + kMaxScreenWarps];
  static_assert(sizeof row_sides + sizeof pages <= kInt8StaticBytes);
  auto* planes = reinterpret_cast<uint4*>(visit_sides + search.item_shape.visits);
  const uint32_t stride = search.int8.query_bytes() / sizeof(uint4) + 1;
  const uint32_t steps = static_cast<uint32_t>(search.int8.width) / kInt8Step;
  const uint32_t warps = blockDim.x / kWarpSize;
  const uint32_t* mask = search.context.queries.shared_mask;  // A mask for each query is applied in ranking.
  RowSides& sides = row_sides[warp_id()];

  for (uint32_t number = blockIdx.x; number < search.visit_counts[search.list_count + 1]; number += gridDim.x) {
    const ScreenItem item = search.items[number];
    stage_item(search, item, visit_sides, planes, pages);
    uint4 rows[kLaneRows] = {};
    LaneCodes(pages[warp_id()]).load(rows);
    prefetch_steps(pages[warp_id()], steps);
    RowSide row = RowSide::of(search, pages[warp_id()], lane_id(), mask);

    for (uint32_t index = warp_id(); pages[index].copy != nullptr; index += warps) {
      __syncwarp();
      sides.biases[lane_id()] = row.bias;
      sides.scales[lane_id()] = row.scale();
      sides.tags[lane_id()] = row.tag(lane_id());
      sides.error = static_cast<float>(__reduce_max_sync(kAllLanes, row.error()));
      __syncwarp();
      row = RowSide::of(search, pages[index + warps], lane_id(), mask);
      prefetch_steps(pages[index + warps], steps);

      for (uint32_t first = 0; first < item.visits; first += kInt8PassQueries) {
        const uint32_t left = item.visits - first;
        const uint32_t own = first + lane_id() / 4;
        const Pass pass{planes + own * stride + lane_id() % 4 * 2,
                        stride,
                        visit_sides + own,
                        sides,
                        steps,
                        pages[index],
                        pages[left > kInt8PassQueries ? index : index + warps]};
        LeastThree least[kPassTeams];
        if (left > 3 * kInt8TeamQueries) {
          pass.run<4>(rows, least);
        } else if (left > 2 * kInt8TeamQueries) {
          pass.run<3>(rows, least);
        } else if (left > kInt8TeamQueries) {
          pass.run<2>(rows, least);
        } else {
          pass.run<1>(rows, least);
        }
        // Lane t of a quad finishes team t.
        const LeastThree three = exchange(exchange(least[0], least[1], 1), exchange(least[2], least[3], 1), 2);

        if (const uint32_t visit = own + lane_id() % 4 * kInt8TeamQueries; visit < item.visits) {
          const VisitSide side = visit_sides[visit];
          const PageBounds bounds = three.bounds(side.bound.floor(search.lists, side.distance, pages[index].radius));
          if (index < side.pages) search.bounds[side.first_bound + index] = bounds;
        }
      }
    }
  }
}

// By query. The warps of some blocks share out one query's pages, and multiply without tensor cores.

/// The product of the query with row 8t + g of a page, in lane 4g + t.
__device__ int multiply_page(const PageRef& page, const uint4* planes, int steps) {
  const auto* pieces = reinterpret_cast<const uint4*>(Int8Page{page.copy}.codes()) + lane_id();
  int highs[kLaneRows] = {};
  int lows[kLaneRows] = {};
  for (int first = 0; first < steps; first += 2) {
    uint4 rows[2][kLaneRows] = {};
#pragma unroll
    for (int j = 0; j < 2 * kLaneRows; ++j) {
      if (first + j / kLaneRows < steps && (page.entry.live >> (j % kLaneRows * 8 + lane_id() / 4) & 1) != 0) {
        rows[j / kLaneRows][j % kLaneRows] = __ldcs(pieces + (first * kLaneRows + j) * kWarpSize);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 query = __ldg(planes + min(first + i / 2, steps - 1) * kStepPieces + lane_id() % 4 * 2 + i % 2);
      const auto dot = [](uint32_t a, uint32_t b, int sum) {
        return __dp4a(static_cast<int>(a), static_cast<int>(b), sum);
      };
#pragma unroll
      for (int j = 0; j < kLaneRows; ++j) {
        const uint4& row = rows[i / 2][j];
        const uint2 codes = i % 2 == 0 ? uint2{row.x, row.y} : uint2{row.z, row.w};
        highs[j] = dot(codes.x, query.x, dot(codes.y, query.z, highs[j]));
        lows[j] = dot(codes.x, query.y, dot(codes.y, query.w, lows[j]));
      }
    }
  }
  int own = 0;
#pragma unroll
  for (int j = 0; j < kLaneRows; ++j) {
    const uint32_t product = lanes_sum<4>(static_cast<uint32_t>(join_planes(highs[j], lows[j])));
    if (lane_id() % 4 == j) own = static_cast<int>(product);
  }
  return own;
}

/// Of a different value in each lane.
__device__ LeastThree least_of_lanes(float value) {
  const uint32_t own = ordered_bits(value);
  const uint32_t first = __reduce_min_sync(kAllLanes, own);
  const uint32_t second = __reduce_min_sync(kAllLanes, own > first ? own : ~0U);
  const uint32_t third = __reduce_min_sync(kAllLanes, own > second ? own : ~0U);
  return {from_ordered_bits(first), from_ordered_bits(second), from_ordered_bits(third)};
}

__global__ __launch_bounds__(kScanWarps* kWarpSize,
                             5) void screen_by_query_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  const uint32_t number = blockIdx.y;
  const QueryPages pages(search, number);
  const uint32_t index = blockIdx.x * kScanWarps + warp_id();
  const uint32_t warps = gridDim.x * kScanWarps;
  if (pages.bounds() == nullptr || index >= pages.count()) return;
  const Int8Query query = search.int8_queries[number];
  const auto* planes = reinterpret_cast<const uint4*>(search.planes + size_t{number} * search.int8.query_bytes());
  const uint32_t* mask = search.context.queries.mask(number);
  const uint32_t row = lane_id() % 4 * 8 + lane_id() / 4;

  // Lane i finds the warp's i-th page, and finishes it.
  const uint32_t turns = ceil_div(pages.count() - index, warps);
  const uint32_t own = index + min(static_cast<uint32_t>(lane_id()), turns - 1) * warps;
  const auto [probe, entry] = pages.find(own);
  const PageRef found = PageRef::of(search.int8, entry);
  const float distance = search.probe_distances[probe];
  const Int8Side found_side = Int8Side::of(search, query, static_cast<uint32_t>(search.probed[probe]), distance);
  LeastThree least;
  for (uint32_t turn = 0; turn < turns; ++turn) {
    const PageRef page = found.from_lane(turn);
    const RowSide row_side = RowSide::of(search, page, row, mask);
    const int product = multiply_page(page, planes, search.int8.width / kInt8Step);
    const Int8Side side{found_side.per_product, __shfl_sync(kAllLanes, found_side.per_error, turn),
                        __shfl_sync(kAllLanes, found_side.per_bias, turn)};
    const float value = side.value(product, row_side.scale(), static_cast<float>(row_side.error()), row_side.bias);
    least = least.unless(lane_id() == turn, least_of_lanes(tagged(value, row_side.tag(row))));
  }
  if (lane_id() < turns) pages.bounds()[own] = least.bounds(query.bound.floor(search.lists, distance, found.radius));
}

}  // namespace

void launch_screen_by_list(const KernelQueue& queue, const ListSearch& search, size_t max_shared_bytes) {
  const ItemShape& shape = search.item_shape;
  const uint32_t bytes = shape.visits * search.int8.visit_bytes();
  if (bytes + kInt8StaticBytes > size_t{48} << 10) {
    queue.runtime.load_kernel(reinterpret_cast<const void*>(screen_by_list_kernel), max_shared_bytes);
  }
  queue.launch_dependent(screen_by_list_kernel, {shape.blocks, 1, shape.threads, bytes}, search);
}

void launch_screen_by_query(const KernelQueue& queue, const ListSearch& search, uint32_t blocks_per_query) {
  queue.launch_dependent(screen_by_query_kernel,
                         {blocks_per_query, search.context.queries.count, kScanWarps * kWarpSize, 0}, search);
}

}  // namespace nearside::gpu
