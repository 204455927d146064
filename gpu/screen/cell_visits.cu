// Picks each query's cells by the triangle inequality, and codes it about their centres. docs/exactness.md has the
// proof.
#include <cub/warp/warp_scan.cuh>

#include "gpu/device/distance.cuh"
#include "gpu/device/grid.cuh"
#include "gpu/screen/cells.hpp"
#include "gpu/screen/query_coder.cuh"

namespace nearside::gpu {
namespace {

constexpr int kChoosers = kPlainThreads / kWarpSize;  ///< Queries of a block, each of which gets a warp.
constexpr unsigned kCoders = 4;
constexpr uint32_t kMinItemTiles = 8;

/// Bounds on the costs of a cell's rows.
struct CostRange {
  float least = -kInfinity;
  float most = kInfinity;

  /// `distance` is the float32 one from the query to the centre, and `length` is at least that of the query.
  __device__ static CostRange of(const StoreView& store, const CellFacts& cell, float distance, float length) {
    constexpr float kSlack = 0x1p-10F;  // Several times the rounding of the longest distance.
    constexpr float kTiny = 0x1p-50F;   // Its square is more than underflow can take.
    const float radius = cell.radius * (1 + kSlack) + kTiny;
    if (!(fmaxf(fmaxf(radius, length), cell.centre_norm) <= kMaxNorm)) return {};
    if (store.metric == Metric::l2) {
      const float near = fmaxf(sqrtf(distance) * (1 - kSlack) - radius, 0);
      const float far = sqrtf(distance) * (1 + kSlack) + radius;
      return {near > kTiny ? near * near * (1 - kSlack) : 0, far * far * (1 + kSlack)};
    }
    const auto rounding = static_cast<float>(4 * distance_rounding(store.geometry));
    const float reach = (length + kTiny) * (radius + rounding * cell.centre_norm);
    return {-distance - reach, -distance + reach};
  }
};

/// With the block, the distances from its queries to every centre.
__device__ void measure_centres(const CellSearch& search, float (&distances)[kChoosers][kMaxCells]) {
  constexpr int kRows = 2;
  const StoreView& store = search.context.store;
  const QueryView& queries = search.context.queries;
  const float* vectors[kChoosers];
#pragma unroll
  for (int q = 0; q < kChoosers; ++q)
    vectors[q] = queries.vectors + size_t{min(blockIdx.x * kChoosers + q, queries.count - 1)} * store.geometry.pitch;
  constexpr uint32_t kWarpCells = kRows * kWarpSize / kOctetLanes;
  for (uint32_t first = warp_id() * kWarpCells; first < store.cells; first += kChoosers * kWarpCells) {
    const uint32_t cell = first + lane_id() / kOctetLanes * kRows;
    const float* centres[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) centres[r] = store.centering_of(min(cell + r, store.cells - 1)).centre;
    float found[kRows][kChoosers];
    octet_distances<1>(store.metric, centres, vectors, store.geometry.pitch, found);
#pragma unroll
    for (int i = 0; i < kRows * kChoosers; ++i) {
      if (lane_id() % kOctetLanes == 0) distances[i / kRows][cell + i % kRows] = found[i % kRows][i / kRows];
    }
  }
}

__global__ __launch_bounds__(kPlainThreads, 2) void choose_cells_kernel(const __grid_constant__ CellSearch search) {
  await_previous_kernel();
  using Scan = cub::WarpScan<uint32_t>;
  __shared__ Scan::TempStorage scans[kChoosers];
  __shared__ float distances[kChoosers][kMaxCells];
  measure_centres(search, distances);
  __syncthreads();
  const StoreView& store = search.context.store;
  const QueryView& queries = search.context.queries;
  const auto query = static_cast<uint32_t>(item_of_warp());
  if (query >= queries.count) return;
  const uint32_t cells = queries.bounds[query].kind == QueryKind::ordinary ? store.cells : 0;
  const float* vector = queries.vectors + size_t{query} * store.geometry.pitch;
  double squares = 0;
  for (int i = lane_id(); i < store.geometry.dim; i += kWarpSize) squares += double{vector[i]} * vector[i];
  const float length = rounded_up(sqrt(lanes_sum(squares)));
  const auto range_of = [&](uint32_t cell) {
    return CostRange::of(store, search.facts[cell], distances[warp_id()][cell], length);
  };

  // The rows of a cell are counted under the shared mask, so they say nothing about a query's own.
  float ceiling = kInfinity;
  for (uint32_t cell = lane_id(); cell < cells && queries.masks == nullptr; cell += kWarpSize) {
    if (search.facts[cell].rows >= search.k) ceiling = fminf(ceiling, range_of(cell).most);
  }
  ceiling = -lanes_max(-ceiling);

  uint32_t samples = 0;
  for (uint32_t first = 0; first < cells; first += kWarpSize) {
    const uint32_t cell = first + lane_id();
    const bool wanted = cell < cells && search.facts[cell].tiles > 0 && range_of(cell).least <= ceiling;
    const uint32_t visitors = __ballot_sync(kAllLanes, wanted);
    if (visitors == 0) continue;
    uint32_t before = wanted ? search.facts[cell].tiles / search.facts[cell].stride * kGroupsPerTile : 0;
    uint32_t all = 0;
    Scan(scans[warp_id()]).ExclusiveSum(before, before, all);
    const uint32_t made =
        __shfl_sync(kAllLanes, lane_id() == 0 ? atomicAdd(search.made_count, __popc(visitors)) : 0, 0);
    if (wanted) {
      const uint32_t visit = cell * search.cell_visits + atomicAdd(&search.facts[cell].visits, 1);
      search.visits[visit] = {query, samples + before, 0, 0};
      search.made[made + __popc(visitors & ((1U << lane_id()) - 1))] = visit;
    }
    samples += all;
  }
  if (lane_id() != 0) return;
  search.thresholds[query] = -ceiling;
  search.sample_counts[query] = samples;
}

/// With a block, cuts the work of one pass into items of about one size. Those that share tiles are adjacent, so that
/// they meet in the L2 cache.
__device__ void make_items(const CellSearch& search, bool sampling) {
  __shared__ unsigned long long total;
  const CellItems& work = sampling ? search.sampling : search.screening;
  const auto stride_of = [&](const CellFacts& facts) { return sampling ? facts.stride : 1; };
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  unsigned long long own = 0;
  for (uint32_t cell = threadIdx.x; cell < search.context.store.cells; cell += blockDim.x) {
    const CellFacts facts = search.facts[cell];
    own += uint64_t{ceil_div(facts.visits, search.block_visits)} * (facts.tiles / stride_of(facts));
  }
  atomicAdd(&total, own);
  __syncthreads();
  const uint32_t length = max(static_cast<uint32_t>(ceil_div(total, search.wanted_items)), kMinItemTiles);
  for (uint32_t cell = threadIdx.x; cell < search.context.store.cells; cell += blockDim.x) {
    const CellFacts facts = search.facts[cell];
    if (facts.visits == 0) continue;
    const uint32_t turns = facts.tiles / stride_of(facts);
    const uint32_t runs = ceil_div(turns, length);
    const uint32_t run = ceil_div(turns, runs);
    CellItem* item =
        work.items + atomicAdd(work.counters, ceil_div(turns, run) * ceil_div(facts.visits, search.block_visits));
    for (uint32_t turn = 0; turn < turns; turn += run) {
      for (uint32_t visit = 0; visit < facts.visits; visit += search.block_visits) {
        *item++ = {cell * search.cell_visits + visit,
                   min(facts.visits - visit, search.block_visits),
                   facts.first_tile,
                   stride_of(facts),
                   turn,
                   min(turn + run, turns)};
      }
    }
  }
}

/// Each run of `kLanes` lanes takes a visit at a time. The first two blocks make the items instead. Fewer lanes than a
/// warp serve only chosen visits, whose queries are all finite.
template <int kLanes>
__global__ __launch_bounds__(kCoders* kWarpSize, 6) void code_visits_kernel(const __grid_constant__ CellSearch search) {
  await_previous_kernel();
  constexpr uint32_t kWarpVisits = kWarpSize / kLanes;
  __shared__ __align__(16) float segments[kCoders * kWarpVisits][LaneEncoder<kLanes>::kPaddedSegment];
  const bool chosen = search.facts != nullptr;
  if (blockIdx.x < 2) {
    if (chosen) make_items(search, blockIdx.x == 0);
    return;
  }
  const QueryView& queries = search.context.queries;
  StoreView store = search.context.store;
  const uint32_t count = chosen ? *search.made_count : store.cells * queries.count;
  for (uint32_t turn = (blockIdx.x - 2) * kCoders + warp_id(); turn * kWarpVisits < count;
       turn += (gridDim.x - 2) * kCoders) {
    const uint32_t i = min(turn * kWarpVisits + lane_id() / kLanes, count - 1);  // The last may be coded twice, alike.
    const uint32_t number = chosen ? search.made[i] : i / queries.count * search.cell_visits + i % queries.count;
    CellVisit visit = chosen ? search.visits[number] : CellVisit{i % queries.count, 0, 0, 0};
    store.centering = search.context.store.centering_of(number / search.cell_visits);
    QueryKind& kind = queries.bounds[visit.query].kind;
    const float* vector = queries.vectors + size_t{visit.query} * store.geometry.pitch;
    const QueryBounds bounds = code_or_clear<kLanes>(store, vector, kind != QueryKind::not_finite, search.visit_codes,
                                                     number, segments[threadIdx.x / kLanes]);
    if (lane_id() % kLanes != 0) continue;
    if (bounds.kind == QueryKind::too_large) kind = QueryKind::too_large;
    visit.offset = __double2float_rd(bounds.offset);
    visit.factor = __frcp_rd(__double2float_ru(bounds.slope));
    search.visits[number] = visit;
    search.visit_bounds[number] = bounds;
  }
}

}  // namespace

void launch_choose_cells(const KernelQueue& queue, const CellSearch& search) {
  queue.launch_dependent(choose_cells_kernel, warp_each(search.context.queries.count), search);
}

void launch_code_visits(const KernelQueue& queue, const CellSearch& search, uint32_t blocks) {
  const uint32_t needed = ceil_div(search.context.store.cells * search.context.queries.count, kCoders);
  const bool by_octets = search.facts != nullptr && suits_octets(search.context.store.geometry);
  queue.launch_dependent(by_octets ? code_visits_kernel<kOctetLanes> : code_visits_kernel<kWarpSize>,
                         {2 + std::min(blocks, needed), 1, kCoders * kWarpSize, 0}, search);
}

}  // namespace nearside::gpu
