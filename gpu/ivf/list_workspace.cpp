// Lays out the scratch of an IVF search.
#include <algorithm>

#include "gpu/ivf/list_load.hpp"

namespace nearside::gpu {
namespace {

Selections take_selections(BumpAllocator& arena, const ListShape& shape, const ListPlan& plan, const ListLoad& load) {
  constexpr uint32_t kPagesPerWarp = 16;
  const bool gathers = plan.path.gathers;
  Selections selections{.capacity = load.masks,
                        .entries = gathers ? gathered_pages(shape) : shape.scan.entries,
                        .splits = shape.scan.pages / shape.lists / kPagesPerWarp + 1};
  if (shape.search.mask_table) {
    selections.leaders = arena.take<uint32_t>(plan.batch);
    selections.numbers = arena.take<uint32_t>(plan.batch);
    selections.masks = arena.take<const uint32_t*>(load.masks);
  }
  const size_t entries = size_t{load.masks} * selections.entries;
  const size_t copies = gathers && plan.int8_width > 0 ? entries : 0;
  const size_t start = arena.used();
  selections.totals = arena.take<uint32_t>(load.masks + 1);
  selections.rows = arena.take<uint32_t>(size_t{load.masks} * shape.lists);
  selections.live_rows = arena.take<uint32_t>(shape.lists);
  selections.heads = arena.take<ListHead>(load.lists + load.masks);
  selections.directory = arena.take<DirectoryEntry>(entries);
  selections.pages = arena.take<Page>(copies);
  selections.zeroed_bytes = arena.used() - start;
  selections.slots = arena.take<uint32_t>(gathers ? entries * kPageRows : 0);
  selections.copies = arena.take<uint8_t>(copies * int8_page_bytes(plan.int8_width));
  selections.cutoffs = arena.take<Key>(plan.batch);
  return selections;
}

}  // namespace

ListWorkspace::ListWorkspace(const ListShape& shape, const ListPlan& plan, std::byte* block) {
  BumpAllocator arena(block);
  const ListLoad load(shape, plan.batch, plan.path);
  const size_t batch = plan.batch;
  const size_t pairs = batch * load.max_probes;
  staging = Staging(arena, shape.search, plan.batch, plan.batch);
  staging.piece = plan.piece;
  search.list_count = static_cast<uint32_t>(load.lists);
  search.limit = shape.scan.limit;
  search.nprobe = shape.scan.probes;
  search.budget = shape.scan.budget;
  search.probes = load.max_probes;
  search.max_pages = plan.max_pages;
  search.int8.width = plan.int8_width;
  search.slices = plan.slices;
  search.rank_threads = plan.path.ranks_by_warp ? 0 : plan.rank_threads;
  search.defers = plan.deferred_slices > 0;

  if (load.masks > 0) search.selections = take_selections(arena, shape, plan, load);
  search.context.queries.vectors = arena.take<float>(batch * shape.search.geometry.pitch);
  rotated = arena.take<float>(shape.rotates ? size_t{plan.piece} * shape.search.geometry.dim : 0);
  search.query_squares = arena.take<float>(batch);
  if (const size_t near = batch * plan.path.near_probes; near > 0) {
    search.near = {plan.path.near_probes, arena.take<int64_t>(near), arena.take<float>(near),
                   arena.take<uint32_t>(batch + 1)};
  }
  search.probed = arena.take<int64_t>(pairs);
  search.probe_distances = arena.take<float>(pairs);
  const size_t half_width = round_up(shape.search.geometry.dim, kHalfStep);
  const uint32_t group_rows = plan.path.centroid_group_rows;
  if (group_rows > 0) {
    const uint32_t columns = round_up(shape.lists, kCentroidTile);
    search.centroids = {group_rows, columns / group_rows, arena.take<uint16_t>(columns * half_width),
                        arena.take<CentroidSide>(columns),
                        arena.take<PageBounds>(size_t{plan.piece} * (columns / group_rows))};
  }
  if (plan.half_items.pages > 0 || group_rows > 0) {
    search.halves = arena.take<uint16_t>(batch * half_width);
    search.half_queries = arena.take<HalfQuery>(batch);
  }
  search.planes = arena.take<uint8_t>(batch * search.int8.query_bytes());
  search.int8_queries = arena.take<Int8Query>(plan.int8_width > 0 ? batch : 0);
  const size_t items = std::max({max_items(load, plan, plan.int8_items), max_items(load, plan, plan.half_items),
                                 max_items(load, plan, plan.sign_items)});
  search.shift_counts = items > 0 ? (search.list_count + 2) * (plan.path.defers ? 2 : 1) : 0;
  const size_t counts = size_t{plan.shifts} * search.shift_counts;
  const bool shifts = plan.shifts > 1;
  search.visit_counts = arena.take<uint32_t>(counts + (shifts ? 1 : 0));
  if (shifts && block != nullptr) search.shifts = {plan.shifts, plan.path.shift_pages, search.visit_counts + counts};
  if (plan.path.defers && block != nullptr) search.deferred_counts = search.visit_counts + load.lists + 2;

  BumpAllocator after_centroids = arena;  // The rest reuses the coarse search's memory.
  if (plan.path.searches_centroids() && group_rows == 0) {
    centroid_block = arena.take<std::byte>(Workspace(plan.centroid_shape, plan.centroid_plan, nullptr).bytes);
  }
  const size_t with_centroids = arena.used();
  arena = after_centroids;
  const bool needs_costs = !takes_all_rows(shape) || (plan.path.screen != ListScreen::none && !plan.path.gathers);
  search.centroid_costs = arena.take<uint32_t>(plan.path.chooses && needs_costs ? batch * shape.lists : 0);
  const size_t slices = std::max(plan.slices, plan.deferred_slices);
  search.plan = arena.take<Probe>(pairs);
  search.query_plans = arena.take<QueryPlan>(batch);
  search.keys = take_keys(arena, KeySpace::of(shape.search.k, kRescoreBurst), batch * slices);
  search.merge_buffer = {arena.take<Key>(slices > 1 ? batch * slices * shape.search.k : 0),
                         arena.take<uint32_t>(batch * MergeBuffer::kCounters)};
  const size_t bounds = shifts ? size_t{plan.path.shift_pages} + plan.max_pages : batch * plan.max_pages;
  search.bounds = arena.take<PageBounds>(shape.rabitq ? 0 : bounds);
  if (shape.rabitq) {
    search.signs = {arena.take<Key>(batch), arena.take<Key>(plan.seed_pages > 0 ? batch * shape.search.k : 0),
                    plan.seed_pages};
  }
  if (items > 0) {
    search.first_visits = arena.take<uint32_t>(load.lists);
    search.first_items = arena.take<uint32_t>(load.lists);
    search.visits = arena.take<Visit>(batch * std::min(load.max_probes, plan.max_pages));
    search.items = arena.take<ScreenItem>(items);
  }
  bytes = std::max(arena.used(), with_centroids);
}

}  // namespace nearside::gpu
