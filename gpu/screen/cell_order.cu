// Groups a store's tiles by cell, for one mask.
#include <cub/block/block_scan.cuh>

#include "gpu/device/grid.cuh"
#include "gpu/screen/cells.hpp"
#include "gpu/screen/int8_encoder.cuh"
#include "gpu/select/select.cuh"

namespace nearside::gpu {
namespace {

constexpr uint32_t kNoTicket = ~0U;

__device__ uint32_t key_if_allowed(const CellSearch& search, uint32_t slot) {
  return (search.mask[slot / kGroupRows] >> slot % kGroupRows & 1) != 0 ? search.context.store.key(slot) : ~0U;
}

/// A thread takes a tile. Those of a warp that share a cell add to its facts together.
__global__ void count_tiles_kernel(const __grid_constant__ CellSearch search) {
  await_previous_kernel();
  const StoreView& store = search.context.store;
  const auto tile = static_cast<uint32_t>(item_of_thread());
  uint32_t rows = 0;
  if (tile < store.tile_count()) {
    for (uint32_t group = tile * kGroupsPerTile; group < (tile + 1) * kGroupsPerTile; ++group) {
      rows += __popc(search.mask[group] = search.context.allowed_rows(group));
    }
    search.tickets[tile] = kNoTicket;
  }
  const uint32_t counted = __ballot_sync(kAllLanes, rows > 0);
  if (rows == 0) return;
  const uint32_t cell = store.cell_of(tile);
  const float norm = trailer_of(store, tile).bounds.norm;
  const uint32_t peers = __match_any_sync(counted, cell);
  const int leader = __ffs(static_cast<int>(peers)) - 1;
  const uint32_t all_rows = __reduce_add_sync(peers, rows);
  const uint32_t radius = __reduce_max_sync(peers, __float_as_uint(norm));  // Such bits keep the floats' order.
  uint32_t first = 0;
  if (CellFacts& facts = search.facts[cell]; lane_id() == leader) {
    first = atomicAdd(&facts.tiles, __popc(peers));
    atomicAdd(&facts.rows, all_rows);
    atomicMax(reinterpret_cast<uint32_t*>(&facts.radius), radius);
  }
  search.tickets[tile] = __shfl_sync(peers, first, leader) + __popc(peers & ((1U << lane_id()) - 1));
  if (norm > 0) return;
  uint32_t least = ~0U;
#pragma unroll 16
  for (uint32_t row = 0; row < kTileRows; ++row) least = min(least, key_if_allowed(search, tile * kTileRows + row));
  search.least_keys[tile] = least;
}

/// Every block works out where the cells start, and a thread places a tile.
__global__ __launch_bounds__(kPlainThreads) void place_tiles_kernel(const __grid_constant__ CellSearch search) {
  await_previous_kernel();
  constexpr uint32_t kOwn = kMaxCells / kPlainThreads;
  using Scan = cub::BlockScan<uint32_t, kPlainThreads>;
  __shared__ Scan::TempStorage scan;
  __shared__ uint32_t firsts[kMaxCells];
  const StoreView& store = search.context.store;
  uint32_t own[kOwn];
#pragma unroll
  for (uint32_t i = 0; i < kOwn; ++i)
    own[i] = threadIdx.x * kOwn + i < store.cells ? search.facts[threadIdx.x * kOwn + i].tiles : 0;
  Scan(scan).ExclusiveSum(own, own);
#pragma unroll
  for (uint32_t i = 0; i < kOwn; ++i) {
    const uint32_t cell = threadIdx.x * kOwn + i;
    firsts[cell] = own[i];
    if (blockIdx.x == 0 && cell < store.cells) search.facts[cell].first_tile = own[i];
  }
  __syncthreads();
  const auto tile = static_cast<uint32_t>(item_of_thread());
  if (tile >= store.tile_count() || search.tickets[tile] == kNoTicket) return;
  search.order[firsts[store.cell_of(tile)] + search.tickets[tile]] = tile;
}

/// Of a cell's equal rows, only the k with the least keys can be results. This takes the others out of the mask and the
/// order, and returns how many tiles are left.
__device__ uint32_t keep_first_rows(const CellSearch& search, uint32_t* order, uint32_t tiles) {
  __shared__ uint32_t kept;
  if (tiles > search.k) {
    const uint32_t last = block_select(tiles, search.k, [&](uint32_t i) { return search.least_keys[order[i]]; });
    if (threadIdx.x == 0) kept = 0;
    for (uint32_t first = 0; first < tiles; first += blockDim.x) {
      const uint32_t i = first + threadIdx.x;
      const uint32_t tile = i < tiles ? order[i] : 0;
      __syncthreads();  // Kept tiles land only where every thread has read.
      if (i < tiles && search.least_keys[tile] <= last) order[atomicAdd(&kept, 1)] = tile;
    }
    __syncthreads();
    tiles = kept;
  }
  const auto slot_at = [&](uint32_t i) { return order[i / kTileRows] * kTileRows + i % kTileRows; };
  const uint32_t last =
      block_select(tiles * kTileRows, search.k, [&](uint32_t i) { return key_if_allowed(search, slot_at(i)); });
  for (uint32_t i = threadIdx.x; i < tiles * kTileRows; i += blockDim.x) {
    const uint32_t rows = __ballot_sync(kAllLanes, key_if_allowed(search, slot_at(i)) <= last);
    if (lane_id() == 0) search.mask[slot_at(i) / kGroupRows] = rows;
  }
  return tiles;
}

/// A block takes a cell.
__global__ __launch_bounds__(kPlainThreads) void finish_cells_kernel(const __grid_constant__ CellSearch search) {
  await_previous_kernel();
  const StoreView& store = search.context.store;
  CellFacts& facts = search.facts[blockIdx.x];
  uint32_t tiles = facts.tiles;
  if (facts.radius == 0 && facts.rows > search.k && search.context.queries.masks == nullptr) {
    tiles = keep_first_rows(search, search.order + facts.first_tile, tiles);
  }
  if (warp_id() != 0) return;
  const float* centre = store.centering_of(blockIdx.x).centre;
  double squares = 0;
  for (int i = lane_id(); i < store.geometry.dim; i += kWarpSize) squares += double{centre[i]} * centre[i];
  squares = lanes_sum(squares);
  if (lane_id() != 0) return;
  facts.tiles = tiles;
  facts.stride = min(max(tiles / search.min_sampled_tiles, 1U), search.max_stride);
  facts.centre_norm = rounded_up(sqrt(squares));
}

}  // namespace

void launch_order_tiles(const KernelQueue& queue, const CellSearch& search) {
  const StoreView& store = search.context.store;
  queue.launch_dependent(count_tiles_kernel, thread_each(store.tile_count()), search);
  queue.launch_dependent(place_tiles_kernel, thread_each(store.tile_count()), search);
  queue.launch_dependent(finish_cells_kernel, {store.cells, 1, kPlainThreads, 0}, search);
}

}  // namespace nearside::gpu
