// Numbers the pages of one query's lists, and finds a page by its number.
#pragma once

#include "gpu/device/distance.cuh"
#include "gpu/ivf/list_search.hpp"

namespace nearside::gpu {

__device__ inline uint32_t pages_for(uint32_t rows) {
  return static_cast<uint32_t>(ceil_div(uint64_t{rows}, kPageRows));
}

/// The directory's entry for page `index` of a list, with no row live past the list's first `rows`.
__device__ inline DirectoryEntry entry_of(const ListsView& lists, uint32_t first, uint32_t rows, uint32_t index) {
  DirectoryEntry entry = lists.directory[first + index];
  entry.live &= ~0U >> (kPageRows - min(rows - index * kPageRows, kPageRows));
  return entry;
}

/// Whether a row of a page is live, and is in a mask that may be null.
__device__ inline bool is_kept(const ListsView& lists, const DirectoryEntry& entry, uint32_t row,
                               const uint32_t* mask) {
  if ((entry.live >> row & 1) == 0) return false;
  if (mask == nullptr) return true;
  const uint32_t key = __ldg(lists.keys_of(entry.page) + row);
  return (__ldg(mask + key / 32) >> key % 32 & 1) != 0;
}

/// Writes a query's Probes and its QueryPlan, from the first `probes` of its lists. All kThreads threads of a warp or a
/// block call it. scan(value, all) gives a thread the sum of the values up to its own, and sets the sum of all.
template <uint32_t kThreads, typename Scan>
__device__ void plan_query(const ListSearch& search, uint32_t query, uint32_t probes, bool may_screen, Scan scan) {
  const uint32_t thread = threadIdx.x % kThreads;
  const size_t first = size_t{query} * search.probes;
  const auto running_sum = [&](uint32_t value, uint32_t& before) {
    uint32_t all = 0;
    value = before + scan(value, all);
    before += all;
    return value;
  };
  uint32_t rows_before = 0;
  uint32_t pages = 0;
  for (uint32_t probe = thread; probe - thread < probes; probe += kThreads) {
    const int64_t list = probe < probes ? search.probed[first + probe] : -1;
    const ListHead head = list >= 0 ? search.lists.heads[list] : ListHead{};
    uint32_t rows = head.rows;
    if (search.limit.rows != UINT64_MAX) {
      const uint32_t spent = search.limit.spent_on(search.lists, head);
      rows = search.limit.share(running_sum(spent, rows_before) - spent, search.lists, head);
    }
    const uint32_t end = running_sum(pages_for(rows), pages);
    if (probe < probes) search.plan[first + probe] = {head.first, rows, end, kNoTicket};
  }
  const bool signs = search.signs.limits != nullptr;
  const bool screened = signs || (may_screen && search.bounds != nullptr && pages <= search.max_pages);
  if (thread == 0 && signs) search.signs.limits[query] = kNoKey;
  QueryPlan own{probes, pages, search.bounds != nullptr ? query * search.max_pages : 0, 0, screened, false};
  if (const Shifts& shifts = search.shifts; kThreads == kWarpSize && shifts.reserved != nullptr) {
    const uint32_t before = __shfl_sync(kAllLanes, thread == 0 && screened ? atomicAdd(shifts.reserved, pages) : 0, 0);
    own.first_bound = before % shifts.pages;
    own.shift = static_cast<uint16_t>(before / shifts.pages);
  }
  if (thread == 0) search.query_plans[query] = own;
  if (thread < MergeBuffer::kCounters) search.merge_buffer.counters[query * MergeBuffer::kCounters + thread] = 0;
  if (!screened) return;

  for (size_t at = first + thread; search.visit_counts != nullptr && at < first + probes; at += kThreads) {
    uint32_t* counts = search.visit_counts + own.shift * search.shift_counts;
    if (search.plan[at].rows > 0) search.plan[at].ticket = atomicAdd(counts + search.probed[at], 1);
  }
  for (uint32_t done = 0; search.measure && done < probes; done += kThreads / kOctetLanes) {
    const size_t at = first + min(done + thread / kOctetLanes, probes - 1);
    const auto list = static_cast<uint32_t>(max(search.probed[at], int64_t{0})) % search.stored_lists();
    const float* centroid = search.context.store.row(list);
    const float* vector = search.vector(query);
    float distance[1][1];
    octet_distances<4>(search.lists.metric, {centroid}, {vector}, search.lists.quantizer.pitch(), distance);
    search.probe_distances[at] = distance[0][0];
  }
}

/// The `scan` of plan_query for a warp.
__device__ inline uint32_t scan_lanes(uint32_t value, uint32_t& all) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const uint32_t before = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_id() >= distance) value += before;
  }
  all = __shfl_sync(kAllLanes, value, kWarpSize - 1);
  return value;
}

class QueryPages {
 public:
  struct Found {
    size_t probe;  ///< In the arrays that are [query][probe].
    DirectoryEntry entry;
  };

  __device__ QueryPages(const ListSearch& search, uint32_t query)
      : search_(search), query_(query), plan_(search.query_plans[query]) {}

  __device__ uint32_t probes() const { return plan_.probes; }
  __device__ uint32_t count() const { return plan_.pages; }
  /// Null if the query is not screened.
  __device__ PageBounds* bounds() const { return plan_.screened ? search_.bounds + plan_.first_bound : nullptr; }

  __device__ Found find(uint32_t number) const {
    const size_t first = size_t{query_} * search_.probes;
    const Probe* plan = search_.plan + first;
    uint32_t low = 0;
    for (uint32_t high = plan_.probes - 1; low < high;) {
      const uint32_t middle = (low + high) / 2;
      if (plan[middle].end > number) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    const Probe probe = plan[low];
    const uint32_t index = pages_for(probe.rows) - (probe.end - number);
    return {first + low, entry_of(search_.lists, probe.directory, probe.rows, index)};
  }

 private:
  const ListSearch& search_;
  uint32_t query_;
  QueryPlan plan_;
};

}  // namespace nearside::gpu
