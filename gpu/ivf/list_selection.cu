// Turns masks of order keys into Selections.
#include "gpu/device/grid.cuh"
#include "gpu/ivf/int8_page.cuh"
#include "gpu/ivf/list_rows.cuh"
#include "gpu/ivf/query_pages.cuh"

namespace nearside::gpu {
namespace {

constexpr uint32_t kSelectPages = 8;  // That a warp takes at a time.

__global__ void number_masks_kernel(const __grid_constant__ ListSearch search) {
  const QueryView& queries = search.context.queries;
  const Selections& selections = search.selections;
  if (item_of_thread() >= queries.count) return;
  const auto query = static_cast<uint32_t>(item_of_thread());
  const uint32_t* own = queries.masks[query];
  uint32_t leader = query;
#pragma unroll 8
  for (uint32_t other = 0; other < query; ++other) leader = queries.masks[other] == own ? min(leader, other) : leader;
  selections.leaders[query] = leader;
  if (leader != query) return;
  const uint32_t number = atomicAdd(selections.totals + selections.capacity, 1);
  selections.numbers[query] = number;
  selections.masks[number] = own;
}

/// Adds some pages of a stored list to the selection of one mask. Each lane has a page with its kept rows, or none.
__device__ void enter_pages(const ListSearch& search, uint32_t mask, uint32_t list, DirectoryEntry own) {
  const Selections& selections = search.selections;
  const uint32_t filled = __ballot_sync(kAllLanes, own.live != 0);
  if (filled == 0) return;
  const uint32_t rows = __reduce_add_sync(kAllLanes, __popc(own.live));
  const uint32_t lanes_before = (1U << lane_id()) - 1;
  const size_t cell = size_t{mask} * search.stored_lists() + list;
  const bool gathers = selections.slots != nullptr;
  uint32_t at = 0;
  if (lane_id() == 0) {
    atomicAdd(selections.rows + cell, rows);
    at = atomicAdd(selections.totals + mask, rows);
    if (!gathers) {
      ListHead& head = selections.heads[cell];
      at = mask * selections.entries + search.lists.heads[list].first;
      head.first = at;
      at += atomicAdd(&head.rows, kPageRows * __popc(filled)) / kPageRows;
    }
  }
  at = __shfl_sync(kAllLanes, at, 0);
  if (!gathers) {
    if (own.live != 0) selections.directory[at + __popc(filled & lanes_before)] = own;
    return;
  }
  uint32_t* slots = selections.slots + size_t{mask} * selections.entries * kPageRows + at;
  for (uint32_t j = 0; j < kSelectPages; ++j) {
    const uint32_t page = __shfl_sync(kAllLanes, own.page, j);
    const uint32_t kept = __shfl_sync(kAllLanes, own.live, j);
    if ((kept >> lane_id() & 1) != 0) slots[__popc(kept & lanes_before)] = page * kPageRows + lane_id();
    slots += __popc(kept);
  }
}

/// A warp reads its pages' keys once for all the masks of its block.
__global__ __launch_bounds__(kPlainThreads) void select_rows_kernel(const __grid_constant__ ListSearch search) {
  constexpr uint32_t kDead = ~0U;
  const ListsView& lists = search.lists;
  const Selections& selections = search.selections;
  if (item_of_warp() / selections.splits >= search.stored_lists()) return;
  const auto list = static_cast<uint32_t>(item_of_warp() / selections.splits);
  const auto split = static_cast<uint32_t>(item_of_warp() % selections.splits);
  const ListHead head = lists.heads[list];
  const uint32_t masks = selections.masks != nullptr ? selections.totals[selections.capacity] : 1;
  for (uint32_t first = split * kSelectPages; first < pages_for(head.rows); first += selections.splits * kSelectPages) {
    const uint32_t index = first + lane_id();
    const bool has_page = lane_id() < kSelectPages && index < pages_for(head.rows);
    const DirectoryEntry entry = has_page ? entry_of(lists, head.first, head.rows, index) : DirectoryEntry{};
    uint32_t keys[kSelectPages];
#pragma unroll
    for (uint32_t j = 0; j < kSelectPages; ++j) {
      const uint32_t* of_page = lists.keys_of(__shfl_sync(kAllLanes, entry.page, j));
      keys[j] = (__shfl_sync(kAllLanes, entry.live, j) >> lane_id() & 1) != 0 ? __ldg(of_page + lane_id()) : kDead;
    }
    const uint32_t live = __reduce_add_sync(kAllLanes, __popc(entry.live));
    if (blockIdx.y == 0 && lane_id() == 0) atomicAdd(selections.live_rows + list, live);
    for (uint32_t number = blockIdx.y; number < masks; number += gridDim.y) {
      const uint32_t* mask =
          selections.masks != nullptr ? selections.masks[number] : search.context.queries.shared_mask;
      uint32_t words[kSelectPages];
#pragma unroll
      for (uint32_t j = 0; j < kSelectPages; ++j) {
        words[j] = keys[j] == kDead ? 0 : mask != nullptr ? __ldg(mask + keys[j] / 32) : ~0U;
      }
      DirectoryEntry own{entry.page, 0};
#pragma unroll
      for (uint32_t j = 0; j < kSelectPages; ++j) {
        const uint32_t kept = __ballot_sync(kAllLanes, (words[j] >> keys[j] % 32 & 1) != 0);
        if (lane_id() == j) own.live = kept;
      }
      enter_pages(search, number, list, own);
    }
  }
}

/// Makes each mask's one list, a thread for each page.
__global__ void list_gathered_kernel(const __grid_constant__ Selections selections) {
  if (item_of_thread() / selections.entries >= selections.capacity) return;
  const auto page = static_cast<uint32_t>(item_of_thread());
  selections.directory[page] = {page, ~0U};
  const uint32_t mask = page / selections.entries;
  if (page % selections.entries == 0) selections.heads[mask] = {page, selections.totals[mask]};
}

/// Gives gathered rows of any code an int8 copy about the origin, a warp for each.
__global__ __launch_bounds__(4 * kWarpSize, 5) void copy_gathered_kernel(const __grid_constant__ ListSearch search) {
  const ListsView& lists = search.lists;
  const Selections& selections = search.selections;
  const size_t number = item_with_floats();
  const size_t stride = size_t{selections.entries} * kPageRows;
  if (number / stride >= selections.capacity || number % stride >= selections.totals[number / stride]) return;
  const uint32_t slot = selections.slots[number];
  const Page stored = lists.pages[slot / kPageRows];
  const int width = search.int8.width;
  float* vector = floats_of_warp(2 * width);
  decode_row(lists.quantizer, lists.code(stored, slot % kPageRows),
             lists.residual ? search.context.store.row(stored.list) : nullptr, vector);
  __syncwarp();
  uint8_t* copy = selections.copies + number / kPageRows * int8_page_bytes(width);
  const double squares = write_int8_row(lists, width, vector, lists.origin, false, {copy}, number % kPageRows, vector);
  if (lane_id() != 0) return;
  Page& page = selections.pages[number / kPageRows];
  if (number % kPageRows == 0) page.data = copy;
  raise(page.radius, length_from(squares));
}

}  // namespace

void launch_select_rows(const KernelQueue& queue, const ListSearch& search) {
  constexpr uint32_t kMasksPerBlock = 8;
  const Selections& selections = search.selections;
  queue.runtime.fill(selections.totals, 0, selections.zeroed_bytes, queue.stream);
  if (selections.masks != nullptr) queue.launch(number_masks_kernel, thread_each(search.context.queries.count), search);
  LaunchShape shape = warp_each(size_t{search.stored_lists()} * selections.splits);
  shape.blocks_y = ceil_div(selections.capacity, kMasksPerBlock);
  queue.launch(select_rows_kernel, shape, search);
  if (selections.slots == nullptr) return;
  const size_t pages = size_t{selections.capacity} * selections.entries;
  queue.launch(list_gathered_kernel, thread_each(pages), selections);
  if (selections.pages == nullptr) return;
  queue.launch(copy_gathered_kernel, warps_with_floats(pages * kPageRows, 2 * search.int8.width), search);
}

}  // namespace nearside::gpu
