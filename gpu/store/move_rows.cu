#include "gpu/store/move_rows.hpp"

#include <cub/warp/warp_scan.cuh>

#include "gpu/device/grid.cuh"
#include "gpu/device/read_row.cuh"

namespace nearside::gpu {
namespace {

__global__ void ingest_kernel(Ingest ingest) {
  if (item_of_warp() >= ingest.rows.count) return;
  const uint32_t number = ingest.first_number + static_cast<uint32_t>(item_of_warp());
  const bool finite =
      read_row(ingest.rows, item_of_warp(), ingest.store.row(ingest.first_slot + number), ingest.store.geometry.pitch);
  if (!finite && lane_id() == 0) atomicMin(ingest.first_bad, number);
}

__global__ void copy_rows_kernel(CopyRows copy) {
  const auto i = static_cast<size_t>(item_of_warp());
  if (i >= copy.count) return;
  const int length = copy.dense != nullptr ? copy.store.geometry.dim : copy.store.geometry.pitch;
  const float* __restrict__ from = copy.rows[i];
  float* __restrict__ to =
      copy.dense != nullptr ? copy.dense + i * length : copy.store.row(copy.first_slot + static_cast<uint32_t>(i));
#pragma unroll 4
  for (int j = lane_id(); j < length; j += kWarpSize) to[j] = from[j];
}

/// A thread takes a word of the mask.
__global__ void list_slots_kernel(const __grid_constant__ GatherRows gather) {
  using Scan = cub::WarpScan<uint32_t>;
  __shared__ Scan::TempStorage scans[kPlainThreads / kWarpSize];
  const auto group = static_cast<uint32_t>(item_of_thread());
  uint32_t rows =
      group < gather.from.tile_count() * kGroupsPerTile ? gather.mask[group] & stored_rows(group, gather.from.rows) : 0;
  uint32_t next = __popc(rows);
  uint32_t all = 0;
  Scan(scans[warp_id()]).ExclusiveSum(next, next, all);
  next += __shfl_sync(kAllLanes, lane_id() == 0 && all > 0 ? atomicAdd(gather.count, all) : 0, 0);
  for (; rows != 0 && next < gather.capacity; rows &= rows - 1)
    gather.slots[next++] = group * kGroupRows + __ffs(static_cast<int>(rows)) - 1;
}

/// A warp takes a slot of the new store's tiles, or a thread if the rows are not copied.
template <bool kCopies>
__global__ void gather_rows_kernel(const __grid_constant__ GatherRows gather) {
  const auto slot = static_cast<uint32_t>(kCopies ? item_of_warp() : item_of_thread());
  if (slot >= round_up(gather.capacity, kTileRows)) return;
  const bool leads = !kCopies || lane_id() == 0;
  const Geometry& geometry = gather.from.geometry;
  const uint32_t count = min(*gather.count, gather.capacity);
  float* to = kCopies ? gather.memory.rows + size_t{slot} * geometry.pitch : nullptr;
  if (leads && slot % kGroupRows == 0) gather.live[slot / kGroupRows] = stored_rows(slot / kGroupRows, count);
  if (leads && slot % kTileRows == 0)
    gather.tiles[slot / kTileRows] = {
        gather.memory.codes + slot / kTileRows * (tile_code_bytes(geometry) + kTrailerSpace), to};
  if (slot >= gather.capacity) return;
  const uint32_t source = count > 0 ? gather.slots[min(slot, count - 1)] : 0;
  if constexpr (kCopies) {
    if (leads) gather.key_offsets[slot] = gather.from.key(source) - slot;
    const auto* from = reinterpret_cast<const float4*>(gather.from.row(source));
#pragma unroll 4
    for (int i = lane_id(); i < geometry.pitch / 4; i += kWarpSize) reinterpret_cast<float4*>(to)[i] = __ldg(from + i);
  } else {
    gather.sources[slot] = gather.from.row(source);
  }
}

/// A warp takes a row. Its lanes try a cell each on the first dimensions, and together finish those that may be near.
__global__ void place_in_cells_kernel(const __grid_constant__ PlaceRows place) {
  constexpr int kTried = 16;
  if (item_of_warp() >= place.count) return;
  const CellTable& table = place.table;
  const float* row = place.rows[item_of_warp()];
  const auto squares = [&](uint32_t cell, int first, int end, int step) {
    float sum = 0;
    for (int i = first; i < end; i += step) {
      const float4 x = __ldg(reinterpret_cast<const float4*>(row + i));
      const float4 c = __ldg(reinterpret_cast<const float4*>(table.centre(cell) + i));
      sum +=
          (x.x - c.x) * (x.x - c.x) + (x.y - c.y) * (x.y - c.y) + (x.z - c.z) * (x.z - c.z) + (x.w - c.w) * (x.w - c.w);
    }
    return sum;
  };
  const auto distance_to = [&](uint32_t cell) {
    return lanes_sum(squares(cell, 4 * lane_id(), table.pitch, 4 * kWarpSize));
  };
  CellChoice best{0, distance_to(0)};
  for (uint32_t first = 1; first < table.cells; first += kWarpSize) {
    const uint32_t own = first + lane_id();
    const bool near = own < table.cells && table.takes(own, squares(own, 0, min(kTried, table.pitch), 4), best);
    for (uint32_t rest = __ballot_sync(kAllLanes, near); rest != 0; rest &= rest - 1) {
      const uint32_t cell = first + __ffs(static_cast<int>(rest)) - 1;
      if (const float distance = distance_to(cell); table.takes(cell, distance, best)) best = {cell, distance};
    }
  }
  if (lane_id() == 0) place.choices[item_of_warp()] = best;
}

struct PatchArguments {
  const Patch* patches;
  size_t count;
};

__global__ void patch_kernel(PatchArguments all) {
  if (item_of_thread() < all.count) *all.patches[item_of_thread()].at = all.patches[item_of_thread()].value;
}

}  // namespace

void launch_ingest(const KernelQueue& queue, const Ingest& ingest) {
  queue.launch(ingest_kernel, warp_each(ingest.rows.count), ingest);
}

void launch_copy_rows(const KernelQueue& queue, const CopyRows& copy) {
  queue.launch(copy_rows_kernel, warp_each(copy.count), copy);
}

void launch_gather_rows(const KernelQueue& queue, const GatherRows& gather) {
  queue.runtime.fill(gather.count, 0, sizeof(uint32_t), queue.stream);
  queue.launch(list_slots_kernel, thread_each(size_t{gather.from.tile_count()} * kGroupsPerTile), gather);
  const size_t slots = round_up(size_t{gather.capacity}, kTileRows);
  gather.sources == nullptr ? queue.launch(gather_rows_kernel<true>, warp_each(slots), gather)
                            : queue.launch(gather_rows_kernel<false>, thread_each(slots), gather);
}

void launch_place_in_cells(const KernelQueue& queue, const PlaceRows& place) {
  queue.launch(place_in_cells_kernel, warp_each(place.count), place);
}

void launch_patch(const KernelQueue& queue, const Patch* patches, size_t count) {
  queue.launch(patch_kernel, thread_each(count), {patches, count});
}

}  // namespace nearside::gpu
