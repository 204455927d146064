// The fp16 screen. A block takes four pages of a list and some of the queries that probe it. The queries pass through
// shared memory. Each warp decodes its page straight into the registers that the tensor cores read: lane 4g + t holds
// rows g, g + 8,
// ... at dimensions 4t to 4t + 3 and 16 further on. It ends with the products of queries g and g + 8 of each team with
// rows 8j + 2t and 8j + 2t + 1.
#include <cuda_pipeline.h>

#include "gpu/ivf/decoders.cuh"
#include "gpu/ivf/page_bounds.cuh"
#include "gpu/ivf/query_pages.cuh"
#include "gpu/screen/half_scale.cuh"

namespace nearside::gpu {
namespace {

constexpr int kThreads = kScreenPages * kWarpSize;
constexpr int kRowRuns = kPageRows / 8;
constexpr int kQuad = 4;

/// Two stages of the block's queries, each as [step][query][lane of a quad].
template <int kTeams>
class QueryStages {
 public:
  static constexpr int kQueries = kTeams * kTeamQueries;
  static constexpr int kSteps = 4;
  using Memory = uint4[2][kSteps][kQueries][kQuad];

  __device__ QueryStages(const ListSearch& search, const Visit* visits, uint32_t count, Memory& memory)
      : search_(search), visits_(visits), count_(count), memory_(memory) {}

  /// Starts copying the stage that begins at `first`, if there is one.
  __device__ void fetch(int first) const {
    const int step = threadIdx.x / kQuad % kSteps;
    if ((first + step) * kHalfStep < search_.half_width()) {
      const uint16_t* column = search_.halves + (first + step) * kHalfStep + threadIdx.x % kQuad * 8;
      for (uint32_t query = threadIdx.x / (kQuad * kSteps); query < count_; query += kThreads / (kQuad * kSteps)) {
        __pipeline_memcpy_async(&memory_[first / kSteps % 2][step][query][threadIdx.x % kQuad],
                                column + size_t{visits_[query].query} * search_.half_width(), sizeof(uint4));
      }
    }
  }

  /// With the whole block, waits for the stage that begins at `first`, and starts on the next.
  __device__ void advance(int first) const {
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    fetch(first + kSteps);
  }

  __device__ uint4 load(int step, int query) const {
    return memory_[step / kSteps % 2][step % kSteps][query][lane_id() % kQuad];
  }

 private:
  const ListSearch& search_;
  const Visit* visits_;
  uint32_t count_;
  Memory& memory_;
};

/// A lane's share of a page, one step at a time.
template <typename Decoder>
class PageReader {
 public:
  /// In place of a row that is not `live` it reads one that is, or else the first.
  __device__ PageReader(const ListSearch& search, const Page& page, uint32_t live)
      : decoder_(search.lists.quantizer),
        centroid_(search.context.store.row(page.list)),
        last_(search.lists.quantizer.pitch() - 4),
        residual_(search.lists.residual),
        scale_(page.radius) {
#pragma unroll
    for (int j = 0; j < kRowRuns; ++j) {
      const uint32_t row = 8 * j + lane_id() / kQuad;
      codes_[j] = search.lists.code(page, (live >> row & 1) != 0 ? row : max(__ffs(static_cast<int>(live)) - 1, 0));
    }
  }

  /// Past the pitch it repeats the last dimensions, where the queries have zeros.
  __device__ void load(int step) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int i = min(step * kHalfStep + half * 16 + lane_id() % kQuad * 4, last_);
      bases_[half] = load_as<float4>(centroid_ + i);
#pragma unroll
      for (int j = 0; j < kRowRuns; ++j) values_[half][j] = decoder_.four(codes_[j], i);
    }
  }

  /// What load() read, less the centroid.
  __device__ uint2 halves(int half, int j) const {
    const float4 base = bases_[half];
    const float4 row = residual_ ? values_[half][j] + base : values_[half][j];
    return {scale_.pack(row.x - base.x, row.y - base.y), scale_.pack(row.z - base.z, row.w - base.w)};
  }

 private:
  Decoder decoder_;
  const float* centroid_;
  const uint8_t* codes_[kRowRuns];
  int last_;
  bool residual_;
  HalfScale scale_;
  float4 bases_[2];
  float4 values_[2][kRowRuns];
};

__device__ int row_of(int j, int which) { return 8 * j + 2 * (lane_id() % kQuad) + which; }

/// The lane's row's bias, or kExcluded if it is absent, dead or masked. Per-query masks are applied in ranking.
__device__ float bias_of(const ListSearch& search, const Page& page, const DirectoryEntry& entry) {
  if (!is_kept(search.lists, entry, lane_id(), search.context.queries.shared_mask)) return kExcluded;
  return search.lists.metric == Metric::l2 ? __ldg(ListsView::biases(page) + lane_id()) : 0.0F;
}

template <typename Decoder, int kTeams>
__global__ __launch_bounds__(kThreads,
                             kTeams == 2 ? 4 : 3) void screen_lists_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  using Stages = QueryStages<kTeams>;
  __shared__ typename Stages::Memory stage_memory;
  __shared__ Visit visits[Stages::kQueries];
  __shared__ HalfQuery sides[Stages::kQueries];
  const ListsView& lists = search.lists;
  const int steps = search.half_width() / kHalfStep;
  const int upper = lane_id() / kQuad;
  const uint32_t items = search.visit_counts[search.list_count + 1];

  for (uint32_t number = blockIdx.x; number < items; number += gridDim.x) {
    const ScreenItem item = search.items[number];
    const ListHead head = lists.heads[item.list];
    const Visit own = search.visits[item.first_visit + min(threadIdx.x, item.visits - 1)];
    // A warp with no page of its own looks at the first, and only helps to copy.
    const bool idle = (uint64_t{item.first_page} + warp_id()) * kPageRows >= head.rows;
    const uint32_t index = item.first_page + (idle ? 0 : warp_id());
    const DirectoryEntry entry = entry_of(lists, head.first, head.rows, index);
    Page page = lists.pages[entry.page];
    page.radius = __shfl_sync(kAllLanes, page.radius, 0);  // An add may raise it meanwhile, and all uses must agree.
    __syncthreads();
    if (threadIdx.x < item.visits) visits[threadIdx.x] = own;
    __syncthreads();
    const Stages stages(search, visits, item.visits, stage_memory);
    stages.fetch(0);
    PageReader<Decoder> reader(search, page, entry.live);
    if (!idle) reader.load(0);
    const float own_bias = bias_of(search, page, entry);
    if (threadIdx.x < item.visits) sides[threadIdx.x] = search.half_queries[own.query];

    float sums[kTeams][kRowRuns][4] = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      if (step % Stages::kSteps == 0) stages.advance(step);
      if (idle) continue;
      uint2 halves[2][kRowRuns];
#pragma unroll
      for (int j = 0; j < 2 * kRowRuns; ++j) halves[j % 2][j / 2] = reader.halves(j % 2, j / 2);
      if (step + 1 < steps) reader.load(step + 1);
#pragma unroll
      for (int team = 0; team < kTeams; ++team) {
        if (team * kTeamQueries >= item.visits) break;
        const uint4 high = stages.load(step, team * kTeamQueries + upper);
        const uint4 low = stages.load(step, team * kTeamQueries + upper + 8);
#pragma unroll
        for (int j = 0; j < kRowRuns; ++j)
          multiply_halves(sums[team][j], {high.x, high.y}, {low.x, low.y}, halves[0][j]);
#pragma unroll
        for (int j = 0; j < kRowRuns; ++j)
          multiply_halves(sums[team][j], {high.z, high.w}, {low.z, low.w}, halves[1][j]);
      }
    }
    if (idle) continue;

    float biases[kRowRuns][2];
#pragma unroll
    for (int j = 0; j < 2 * kRowRuns; ++j)
      biases[j / 2][j % 2] = __shfl_sync(kAllLanes, own_bias, row_of(j / 2, j % 2));
    const float factor = ListBound::factor(lists.metric) * HalfScale(page.radius).down;
#pragma unroll
    for (int team = 0; team < kTeams; ++team) {
      if (team * kTeamQueries >= item.visits) break;
      LeastThree least[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float weight = factor * sides[team * kTeamQueries + upper + 8 * half].unscale;
        const auto value = [&](int j, int which) {
          return tagged(fmaf(sums[team][j][2 * half + which], weight, biases[j][which]), row_of(j, which));
        };
        least[half] = LeastThree::of(value(0, 0), value(0, 1), value(1, 0), value(1, 1));
        least[half].merge(LeastThree::of(value(2, 0), value(2, 1), value(3, 0), value(3, 1)));
      }
      // Even lanes finish the upper query, and odd ones the lower.
      const bool odd = lane_id() % 2 != 0;
      LeastThree mine = exchange(least[0], least[1], 1);
      mine.merge(mine.from_lane(2));
      const uint32_t query = team * kTeamQueries + upper + (odd ? 8 : 0);
      if (lane_id() % kQuad >= 2 || query >= item.visits || index >= visits[query].pages) continue;
      const Visit visit = visits[query];
      search.bounds[visit.first + index] = mine.bounds(sides[query].bound.floor(lists, visit.distance, page.radius));
    }
  }
}

}  // namespace

void launch_screen_halves(const KernelQueue& queue, const ListSearch& search) {
  const auto kernel = with_decoder(search.lists.quantizer, [&](auto tag) {
    using Decoder = typename decltype(tag)::type;
    return search.item_shape.visits == 4 * kTeamQueries ? screen_lists_kernel<Decoder, 4>
                                                        : screen_lists_kernel<Decoder, 2>;
  });
  queue.launch_dependent(kernel, {search.item_shape.blocks, 1, kThreads, 0}, search);
}

}  // namespace nearside::gpu
