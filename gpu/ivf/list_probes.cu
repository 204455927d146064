// Turns each query's lists into pages, and each list's queries into work for the screen.
#include <cub/warp/warp_scan.cuh>

#include "gpu/device/distance.cuh"
#include "gpu/device/grid.cuh"
#include "gpu/ivf/half_scale.cuh"
#include "gpu/ivf/list_search.hpp"

namespace nearside::gpu {
namespace {

constexpr int kWarps = kPlainThreads / kWarpSize;

__device__ uint32_t pages_for(uint32_t rows) { return static_cast<uint32_t>(ceil_div(uint64_t{rows}, kPageRows)); }

/// Within a step, a thread of the screen loads eight adjacent halves: dimensions 4t to 4t + 3, and those 16 further on.
__device__ void write_halves(const ListSearch& search, uint32_t query, const float* vector) {
  const int pitch = search.lists.quantizer.pitch();
  const auto centred = [&](int i) { return i < pitch ? vector[i] - search.lists.origin[i] : 0.0F; };
  double squares = 0;
#pragma unroll 4
  for (int i = lane_id(); i < pitch; i += kWarpSize) squares += double{centred(i)} * centred(i);
  const float length = length_from(lanes_sum(squares));
  const HalfScale scale(length);
  auto* pairs = reinterpret_cast<uint32_t*>(search.halves + size_t{query} * search.half_width());
#pragma unroll 4
  for (int at = 2 * lane_id(); at < search.half_width(); at += 2 * kWarpSize) {
    const int i = at / kHalfStep * kHalfStep + at % kHalfStep / 8 * 4 + at % 8 / 4 * 16 + at % 4;
    pairs[at / 2] = scale.pack(centred(i), centred(i + 1));
  }
  if (lane_id() != 0) return;
  search.half_queries[query] = {scale.down,
                                ListBound::of(search.lists, length, half_product_error(search.lists.quantizer.dim))};
}

__device__ void measure_centroids(const ListSearch& search, size_t first, const float* vector) {
  constexpr int kOctets = kWarpSize / kOctetLanes;
  for (uint32_t probe = 0; probe < search.probes; probe += kOctets) {
    const size_t own = first + min(probe + lane_id() / kOctetLanes, search.probes - 1);
    const float* centroid = search.context.store.row(static_cast<uint32_t>(max(search.probed[own], int64_t{0})));
    float distance[1][1];
    octet_distances<4>(search.lists.metric, {centroid}, {vector}, search.lists.quantizer.pitch(), distance);
    search.probe_distances[own] = distance[0][0];
  }
}

__global__ __launch_bounds__(kPlainThreads) void plan_probes_kernel(const __grid_constant__ ListSearch search) {
  await_previous_kernel();
  using Scan = cub::WarpScan<uint32_t>;
  __shared__ Scan::TempStorage scans[kWarps];
  if (item_of_warp() >= search.context.queries.count) return;
  const auto query = static_cast<uint32_t>(item_of_warp());
  const size_t first = size_t{query} * search.probes;
  uint32_t rows_before = 0;
  uint32_t pages_before = 0;
  const auto running_sum = [&](uint32_t value, uint32_t& before) {
    uint32_t all = 0;
    Scan(scans[warp_id()]).InclusiveSum(value, value, all);
    before += all;
    return before - all + value;
  };
  for (uint32_t done = 0; done < search.probes; done += kWarpSize) {
    const uint32_t probe = done + lane_id();
    const int64_t list = probe < search.probes ? search.probed[first + probe] : -1;
    const ListHead head = list >= 0 ? search.lists.heads[list] : ListHead{};
    const uint32_t rows = search.limit.share(running_sum(head.rows, rows_before) - head.rows, head.rows);
    const uint32_t end = running_sum(pages_for(rows), pages_before);
    const uint32_t ticket = rows > 0 && search.bounds != nullptr ? atomicAdd(search.visit_counts + list, 1) : 0;
    if (probe < search.probes) search.plan[first + probe] = {head.first, rows, end, ticket};
  }
  if (search.bounds == nullptr) {
    if (lane_id() < MergeBuffer::kCounters)
      search.merge_buffer.counters[query * MergeBuffer::kCounters + lane_id()] = 0;
    return;
  }
  const float* vector = search.context.queries.vectors + size_t{query} * search.lists.quantizer.pitch();
  write_halves(search, query, vector);
  if (search.measure) measure_centroids(search, first, vector);
}

__device__ uint32_t page_runs(const ListSearch& search, uint32_t list) {
  return ceil_div(pages_for(search.lists.heads[list].rows), kScreenPages);
}

/// Reserves each probed list's range of `visits` and `items`, in any order.
__global__ void allot_kernel(const __grid_constant__ ListSearch search) {
  if (item_of_thread() >= search.list_count()) return;
  const auto list = static_cast<uint32_t>(item_of_thread());
  const uint32_t visits = search.visit_counts[list];
  if (visits == 0) return;
  uint32_t* totals = search.visit_counts + search.list_count();
  search.first_visits[list] = atomicAdd(totals, visits);
  search.first_items[list] =
      atomicAdd(totals + 1, page_runs(search, list) * ceil_div(visits, search.teams * kTeamQueries));
}

/// Writes `visits` and `items`, a thread per probe. Items that share pages are adjacent, for L2 reuse.
__global__ void invert_kernel(const __grid_constant__ ListSearch search) {
  const int64_t pair = item_of_thread();
  const auto query = static_cast<uint32_t>(pair / search.probes);
  if (query >= search.context.queries.count) return;
  const Probe probe = search.plan[pair];
  if (probe.rows == 0) return;
  const auto list = static_cast<uint32_t>(search.probed[pair]);
  const uint32_t first_visit = search.first_visits[list];
  const uint32_t pages = pages_for(probe.rows);
  search.visits[first_visit + probe.ticket] = {query, probe.end - pages, pages, search.probe_distances[pair]};

  const uint32_t visits = search.visit_counts[list];
  const uint32_t most = search.teams * kTeamQueries;
  const uint32_t groups = ceil_div(visits, most);
  const uint32_t items = page_runs(search, list) * groups;
  for (uint32_t item = probe.ticket; item < items; item += visits) {
    const uint32_t skipped = item % groups * most;
    search.items[search.first_items[list] + item] = {list, item / groups * kScreenPages, first_visit + skipped,
                                                     min(most, visits - skipped)};
  }
}

}  // namespace

void launch_plan_probes(const KernelQueue& queue, const ListSearch& search) {
  queue.launch_dependent(plan_probes_kernel, warp_each(search.context.queries.count), search);
}

void launch_invert_probes(const KernelQueue& queue, const ListSearch& search) {
  queue.launch(allot_kernel, thread_each(search.list_count()), search);
  queue.launch(invert_kernel, thread_each(size_t{search.context.queries.count} * search.probes), search);
}

}  // namespace nearside::gpu
