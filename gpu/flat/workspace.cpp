#include "gpu/flat/workspace.hpp"

#include <algorithm>

#include "core/backend/backend.hpp"

namespace nearside::gpu {
namespace {

/// Top-k lists that the exact scan may write to its MergeBuffer.
uint32_t exact_merge_slots(const SearchPlan& plan) {
  return plan.exact_slices > 1 && plan.exact_blocks > 1 ? plan.exact_blocks * plan.exact_keys.lists : 0;
}

ExactScan take_exact(BumpAllocator& arena, const SearchShape& shape, const SearchPlan& plan) {
  ExactScan exact;
  exact.blocks = plan.exact_blocks;
  exact.max_slices = plan.exact_slices;
  exact.keys = take_keys(arena, plan.exact_keys, plan.exact_blocks);
  exact.merge_buffer.keys = arena.take<Key>(size_t{exact_merge_slots(plan)} * plan.exact_keys.k);
  if (plan.tiled_blocks == 0) return exact;
  TiledScan& tiled = exact.tiled;
  tiled.blocks = plan.tiled_blocks;
  tiled.max_items = std::max(plan.tiled_items, ceil_div(plan.batch, kProductQueries));
  tiled.keys = KeySpace::of(plan.exact_keys.k, kProductQueries, kProductQueries);
  tiled.keys.scratch = arena.take<Key>(tiled.keys.capacity * kProductQueries * tiled.blocks);
  tiled.pool.keys = arena.take<Key>(size_t{tiled.max_items} * kProductQueries * tiled.keys.k);
  if (const int width = shape.geometry.width; width > kMaxSharedHalves && width <= kMaxHalfWidth)
    tiled.halves = arena.take<uint16_t>(size_t{tiled.blocks} * kProductQueries * width);
  return exact;
}

FewSearch take_few(BumpAllocator& arena, const SearchShape& shape, const SearchPlan& plan) {
  const size_t queries = plan.batch;
  FewSearch few;
  few.scan_blocks = plan.scan_blocks;
  few.refine_blocks = plan.refine_blocks;
  few.cached_tiles = plan.cached_tiles;
  few.max_survivors = plan.max_survivors;
  few.bounds = arena.take<float>(queries * shape.tiles() * kTileRows);
  few.block_best = arena.take<Key>(queries * plan.scan_blocks);
  few.keys = take_keys(arena, plan.rescore_keys, queries * plan.refine_blocks);
  few.merge_buffer.keys = arena.take<Key>(queries * plan.refine_blocks * shape.k);
  return few;
}

/// Adds to `cells` all but its counters.
void take_cells(BumpAllocator& arena, const SearchShape& shape, const SearchPlan& plan, CellSearch& cells) {
  cells.k = shape.k;
  cells.cell_visits = round_up(plan.batch, kQueryTileSize);
  const size_t visits = size_t{shape.cells} * cells.cell_visits;
  cells.visits = arena.take<CellVisit>(visits);
  cells.visit_bounds = arena.take<QueryBounds>(visits);
  cells.visit_codes = arena.take<int8_t>(visits * shape.geometry.width);
  if (plan.path == Path::few) return;
  cells.min_sampled_tiles = plan.min_sampled_tiles;
  cells.max_stride = plan.max_cell_stride;
  cells.block_visits = plan.screen.query_tiles * kQueryTileSize;
  cells.wanted_items = plan.wanted_items;
  for (uint32_t** table : {&cells.tickets, &cells.least_keys, &cells.order})
    *table = arena.take<uint32_t>(shape.tiles());
  cells.mask = arena.take<uint32_t>(size_t{shape.tiles()} * kGroupsPerTile);
  cells.made = arena.take<uint32_t>(visits);
  cells.sample_counts = arena.take<uint32_t>(plan.batch);
  const size_t items = plan.wanted_items + size_t{shape.cells} * ceil_div(plan.batch, cells.block_visits);
  for (CellItems* work : {&cells.sampling, &cells.screening}) work->items = arena.take<CellItem>(items);
}

Refine take_refine(BumpAllocator& arena, const SearchPlan& plan) {
  Refine refine;
  refine.max_survivors = plan.max_survivors;
  refine.quick_survivors = plan.tiled_blocks > 0 ? plan.quick_survivors : plan.max_survivors;
  refine.keys = take_keys(arena, plan.rescore_keys, plan.batch);
  refine.candidates.thresholds = arena.take<float>(plan.batch);
  refine.candidates.capacity = plan.candidate_capacity;
  refine.candidates.lists = arena.take<Candidates>(size_t{plan.batch} * plan.candidate_capacity);
  return refine;
}

}  // namespace

Workspace::Workspace(const SearchShape& shape, const SearchPlan& plan, std::byte* block) {
  BumpAllocator arena(block);
  staging = Staging(arena, shape, plan.first_batch, plan.batch);

  const size_t padded = round_up(plan.batch, kQueryTileSize);
  queries.vectors = arena.take<float>(plan.in_place ? 0 : size_t{plan.batch} * shape.geometry.pitch);
  queries.bounds = arena.take<QueryBounds>(padded);
  if (plan.path == Path::minima) {
    minima.costs = arena.take<uint32_t>(size_t{plan.batch} * shape.tiles());
    minima.least_keys = arena.take<uint32_t>(shape.tiles());
    minima.keys = take_keys(arena, plan.rescore_keys, plan.batch);
    bytes = arena.used();
    return;
  }
  const bool has_cells = shape.cells > 1 && plan.path != Path::exact;
  queries.codes = arena.take<int8_t>(plan.path == Path::exact || has_cells ? 0 : padded * shape.geometry.width);

  const size_t before_counters = arena.used();
  const uint32_t merge_slots = plan.path == Path::few ? plan.batch : exact_merge_slots(plan);
  counters = arena.take<uint32_t>(3);
  auto* merge_counters = arena.take<uint32_t>(size_t{merge_slots} * MergeBuffer::kCounters);
  auto* query_counters = arena.take<uint32_t>(plan.path == Path::exact ? 0 : plan.batch);
  auto* pool_counters =
      arena.take<uint32_t>(plan.tiled_blocks > 0 ? plan.batch + 1 + ceil_div(plan.batch, kProductQueries) : 0);
  if (has_cells && plan.path == Path::tensor) {
    cells.facts = arena.take<CellFacts>(shape.cells);
    cells.made_count = arena.take<uint32_t>(1);
    for (CellItems* work : {&cells.sampling, &cells.screening}) work->counters = arena.take<uint32_t>(2);
  }
  counter_count = static_cast<uint32_t>((arena.used() - before_counters) / sizeof(uint32_t));

  if (plan.path == Path::few) {
    few = take_few(arena, shape, plan);
    few.merge_buffer.counters = merge_counters;
    few.survivors = query_counters;
    if (has_cells) take_cells(arena, shape, plan, cells);
    few.visits = cells.visits;
    few.visit_bounds = cells.visit_bounds;
    few.visit_codes = cells.visit_codes;
    bytes = arena.used();
    return;
  }
  const size_t listed = plan.path == Path::tensor ? plan.batch : 0;
  const SlowQueries slow{arena.take<uint32_t>(listed), counters, arena.take<uint32_t>(listed), counters + 1};
  Key* limits = arena.take<Key>(listed);
  BumpAllocator after_screen = arena;  // The exact scan starts once the screen is done with its memory.
  exact = take_exact(after_screen, shape, plan);
  exact.merge_buffer.counters = merge_counters;
  exact.tiled.pool.counters = pool_counters;
  exact.tiled.progress = pool_counters != nullptr ? pool_counters + plan.batch : nullptr;
  if (plan.path == Path::tensor) {
    samples = plan.samples;
    samples.scores = arena.take<float>(size_t{plan.batch} * samples.per_query());
    refine = take_refine(arena, plan);
    refine.candidates.counts = query_counters;
    refine.early_count = counters + 2;
    refine.slow = exact.only = slow;
    refine.limits = exact.tiled.limits = limits;
    if (has_cells) take_cells(arena, shape, plan, cells);
    cells.thresholds = refine.candidates.thresholds;
  }
  bytes = std::max(arena.used(), after_screen.used());
}

size_t exact_scan_bytes(const SearchShape& shape, const SearchPlan& plan) {
  BumpAllocator arena(nullptr);
  take_exact(arena, shape, plan);
  return arena.used();
}

}  // namespace nearside::gpu
