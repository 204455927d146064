// Codes the queries, turns each query's lists into pages, and each list's queries into work for a screen.

#include "gpu/device/grid.cuh"
#include "gpu/device/read_row.cuh"
#include "gpu/ivf/int8_page.cuh"
#include "gpu/ivf/query_pages.cuh"
#include "gpu/screen/half_scale.cuh"

namespace nearside::gpu {
namespace {

/// Element i of query - origin.
__device__ float centred(const ListSearch& search, uint32_t query, int i) {
  return i < search.lists.quantizer.pitch() ? search.vector(query)[i] - search.lists.origin[i] : 0.0F;
}

/// Within a step, a thread of the screen loads eight adjacent halves: dimensions 4t to 4t + 3, and those 16 further on.
__device__ void write_halves(const ListSearch& search, uint32_t query, float length) {
  const HalfScale scale(length);
  auto* pairs = reinterpret_cast<uint32_t*>(search.halves + size_t{query} * search.half_width());
#pragma unroll 4
  for (int at = 2 * lane_id(); at < search.half_width(); at += 2 * kWarpSize) {
    const int i = at / kHalfStep * kHalfStep + at % kHalfStep / 8 * 4 + at % 8 / 4 * 16 + at % 4;
    pairs[at / 2] = scale.pack(centred(search, query, i), centred(search, query, i + 1));
  }
  if (lane_id() != 0) return;
  search.half_queries[query] = {scale.down,
                                ListBound::of(search.lists, length, half_product_error(search.lists.quantizer.dim))};
}

constexpr uint32_t kCountsPerThread = 16;

NEARSIDE_ANYWHERE size_t counts_to_clear(const QueryPiece& piece) {
  const ListSearch& search = piece.search;
  if (piece.first > 0) return 0;
  return size_t{search.shifts.count} * search.shift_counts + (search.shifts.reserved != nullptr ? 1 : 0);
}

__global__ __launch_bounds__(4 * kWarpSize, 5) void code_queries_kernel(const __grid_constant__ QueryPiece piece) {
  await_previous_kernel();
  const ListSearch& search = piece.search;
  for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < counts_to_clear(piece);
       i += gridDim.x * blockDim.x) {
    search.visit_counts[i] = 0;
  }
  if (item_with_floats() >= piece.source.count) return;
  const auto number = static_cast<uint32_t>(item_with_floats());
  const uint32_t query = piece.first + number;
  if (query == 0 && search.near.unsettled != nullptr) *search.near.unsettled = 0;
  const int pitch = search.lists.quantizer.pitch();
  const bool finite = piece.source.data == nullptr || read_row<true>(piece.source, number, search.vector(query), pitch);
  __syncwarp();
  double squares = 0;
#pragma unroll 4
  for (int i = lane_id(); i < pitch; i += kWarpSize) {
    const double value = centred(search, query, i);
    squares += value * value;
  }
  squares = lanes_sum(squares);
  if (lane_id() == 0) search.query_squares[query] = finite ? static_cast<float>(squares) : NAN;
  if (search.halves != nullptr) write_halves(search, query, length_from(squares));
  if (search.planes != nullptr)
    write_int8_query(search, query, length_from(squares), floats_of_warp(search.int8.width));
}

__global__ __launch_bounds__(kPlainThreads) void plan_probes_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  if (item_of_warp() >= search.context.queries.count) return;
  plan_query<kWarpSize>(search, static_cast<uint32_t>(item_of_warp()), search.probes, /*may_screen=*/true, scan_lanes);
}

__device__ uint32_t page_runs(const ListSearch& search, uint32_t list) {
  return ceil_div(pages_for(search.lists.heads[list].rows), search.item_shape.pages);
}

/// Reserves each probed list's range of `visits` and `items`, in any order.
__global__ void allot_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  if (item_of_thread() >= search.list_count) return;
  const auto list = static_cast<uint32_t>(item_of_thread());
  const uint32_t visits = search.visit_counts[list];
  if (visits == 0) return;
  uint32_t* totals = search.visit_counts + search.list_count;
  search.first_visits[list] = atomicAdd(totals, visits);
  search.first_items[list] =
      atomicAdd(totals + 1, page_runs(search, list) * ceil_div(visits, search.item_shape.visits));
}

NEARSIDE_ANYWHERE uint32_t invert_threads(const ListSearch& search) {
  const uint32_t most = search.only_deferred || search.shifts.current > 0 ? kWarpSize : kPlainThreads;
  return search.probes < most ? search.probes : most;
}

/// Writes `visits` and `items`. Items that share pages are adjacent, for L2 reuse.
__global__ void invert_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  const auto thread = static_cast<uint32_t>(item_of_thread());
  const uint32_t query = thread / invert_threads(search);
  if (query >= search.context.queries.count) return;
  const QueryPlan own = search.query_plans[query];
  if (!search.takes(own)) return;
  for (uint32_t number = thread % invert_threads(search); number < own.probes; number += invert_threads(search)) {
    const size_t pair = size_t{query} * search.probes + number;
    const Probe probe = search.plan[pair];
    if (probe.ticket == kNoTicket) continue;
    const auto list = static_cast<uint32_t>(search.probed[pair]);
    const uint32_t first_visit = search.first_visits[list];
    const uint32_t pages = pages_for(probe.rows);
    search.visits[first_visit + probe.ticket] = {query, own.first_bound + probe.end - pages, pages,
                                                 search.probe_distances[pair]};

    const uint32_t visits = search.visit_counts[list];
    const uint32_t most = search.item_shape.visits;
    const uint32_t groups = ceil_div(visits, most);
    const uint32_t items = page_runs(search, list) * groups;
    for (uint32_t item = probe.ticket; item < items; item += visits) {
      const uint32_t skipped = item % groups * most;
      search.items[search.first_items[list] + item] = {list, item / groups * search.item_shape.pages,
                                                       first_visit + skipped, min(most, visits - skipped)};
    }
  }
}

}  // namespace

void launch_code_queries(const KernelQueue& queue, const QueryPiece& piece) {
  const size_t warps = std::max<size_t>(piece.source.count, counts_to_clear(piece) / (kWarpSize * kCountsPerThread));
  const LaunchShape shape = warps_with_floats(warps, piece.search.int8.width);
  piece.source.data == nullptr ? queue.launch_dependent(code_queries_kernel, shape, piece)
                               : queue.launch(code_queries_kernel, shape, piece);
}

void launch_plan_probes(const KernelQueue& queue, const ListSearch& search) {
  queue.launch_dependent(plan_probes_kernel, warp_each(search.context.queries.count), search);
}

void launch_invert_probes(const KernelQueue& queue, const ListSearch& search) {
  queue.launch_dependent(allot_kernel, thread_each(search.list_count), search);
  queue.launch_dependent(invert_kernel, thread_each(size_t{search.context.queries.count} * invert_threads(search)),
                         search);
}

}  // namespace nearside::gpu
