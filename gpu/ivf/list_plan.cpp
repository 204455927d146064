#include "gpu/ivf/list_plan.hpp"

#include <algorithm>
#include <cmath>

namespace nearside::gpu {
namespace {

constexpr uint32_t kRankBlocksPerSm = 4;  // From the __launch_bounds__ of rank_lists_kernel.

// Chosen limits.
constexpr size_t kListBatchBytes = size_t{128} << 20;  // A batch's queries, or its results.
constexpr double kMaxUnscreenedFloats = 5e10;  // Scanned per batch, since the deadline is checked only between batches.
constexpr size_t kCoarseRoomDivisor = 4;       // The coarse search may take a quarter of the scratch.
constexpr int64_t kShrinkQuarters = 3;         // A batch that does not fit is retried at three quarters of its size.

// The rest are empirical, tuned on an H100 with the programs in bench/gpu.
constexpr int64_t kMaxListBatch = 16'384;
constexpr size_t kPieceBytes = size_t{4} << 20;  // Queries uploaded while earlier ones run the coarse search.
constexpr uint32_t kMinPiece = 2'816;            // The least cap on such a piece, in queries.
constexpr size_t kMaxScreenBlocks = 16'384;
constexpr double kMinScreenedFloats = 6e7;  // Per batch. For scale, 240 MB of float32 take 80 us at 3.0 TB/s.
constexpr uint32_t kMinScreenedBatch = 48;  // Smaller batches are screened only with kMinScreenedVisits.
constexpr double kMinScreenedVisits = 3;    // Mean queries that probe a list.
constexpr double kMaxTwoTeamVisits = 12;    // Above this mean, a screen block takes four teams.
constexpr double kListFloatsPerKey = 8;   // Merging one key costs about as much as scanning this many floats.

double scanned_floats(const ListShape& shape) {
  return static_cast<double>(shape.scan.max_pages) * kPageRows * shape.search.geometry.pitch;
}

/// Query teams per screen block, or 0 to skip the screen. The screen costs four more launches and ranks a query in one
/// block, which small batches earn back only if they share lists.
uint32_t teams_for(const ListShape& shape, uint32_t batch) {
  if (shape.scan.hamming.ht > 0) return 0;  // Polysemous filtering would reject most of the best-bounded rows.
  const double visits = static_cast<double>(batch) * shape.scan.probes / shape.lists;
  if (scanned_floats(shape) * batch < kMinScreenedFloats || (batch < kMinScreenedBatch && visits < kMinScreenedVisits))
    return 0;
  return visits <= kMaxTwoTeamVisits ? 2 : 4;
}

/// More slices shorten the scan, but one block merges k keys from each.
uint32_t slices_for(const ListShape& shape, const Card& card, uint32_t batch) {
  const auto balance = static_cast<uint32_t>(std::sqrt(scanned_floats(shape) / kListFloatsPerKey / shape.search.k));
  return std::max(std::min({balance, shape.scan.max_pages, kRankBlocksPerSm * card.multiprocessors / batch}), 1U);
}

ListPlan plan_batch(const ListShape& shape, const Card& card, uint32_t batch, size_t room) {
  ListPlan plan;
  plan.batch = batch;
  plan.teams = teams_for(shape, batch);
  plan.slices = plan.teams > 0 ? 1 : slices_for(shape, card, batch);
  int64_t piece = batch;
  if (const size_t bytes = shape.search.staged_query_bytes; bytes > 0) {
    const int64_t most = std::max<int64_t>(static_cast<int64_t>(kPieceBytes / bytes), kMinPiece);
    piece = ceil_div(piece, ceil_div(piece, most));
  }
  plan.centroid_shape = {shape.search.geometry, shape.lists, piece, shape.scan.probes};
  plan.centroid_plan = plan_search(plan.centroid_shape, card, room / kCoarseRoomDivisor);
  return plan;
}

}  // namespace

ListPlan plan_lists(const ListShape& shape, const Card& card, size_t room) {
  const size_t query_bytes = std::max(shape.search.geometry.row_bytes(), shape.search.staged_result_bytes);
  int64_t most = std::clamp<int64_t>(static_cast<int64_t>(kListBatchBytes / query_bytes), 1, kMaxListBatch);
  if (shape.scan.hamming.ht > 0) {
    const double affordable = kMaxUnscreenedFloats / std::max(scanned_floats(shape), 1.0);
    most = static_cast<int64_t>(std::clamp(affordable, 1.0, static_cast<double>(most)));
  }
  for (;;) {
    const int64_t batch = ceil_div(shape.search.queries, ceil_div(shape.search.queries, most));
    ListPlan plan = plan_batch(shape, card, static_cast<uint32_t>(batch), room);
    const auto bytes = [&] { return ListWorkspace(shape, plan, nullptr).bytes; };
    if (bytes() <= room) return plan;
    if (batch == 1) {
      for (plan.teams = 0; plan.slices > 1 && bytes() > room;) plan.slices /= 2;
      return plan;
    }
    most = batch * kShrinkQuarters / 4;
  }
}

ListWorkspace::ListWorkspace(const ListShape& shape, const ListPlan& plan, std::byte* block) {
  BumpAllocator arena(block);
  const size_t batch = plan.batch;
  const size_t pairs = batch * shape.scan.probes;
  staging = Staging(arena, shape.search, plan.batch, plan.batch);
  staging.piece = plan.centroid_plan.batch;
  vectors = arena.take<float>(batch * shape.search.geometry.pitch);
  search.limit = shape.scan.limit;
  search.probes = shape.scan.probes;
  search.max_pages = shape.scan.max_pages;
  search.probed = arena.take<int64_t>(pairs);
  search.probe_distances = arena.take<float>(pairs);

  BumpAllocator after_centroids = arena;  // The rest reuses the coarse search's memory.
  centroid_block = arena.take<std::byte>(Workspace(plan.centroid_shape, plan.centroid_plan, nullptr).bytes);
  const size_t with_centroids = arena.used();
  arena = after_centroids;
  search.plan = arena.take<Probe>(pairs);
  search.slices = plan.slices;
  search.keys = take_keys(arena, KeySpace::of(shape.search.k, kRescoreBurst), batch * plan.slices);
  search.teams = plan.teams;
  if (plan.teams == 0) {
    search.merge_buffer = {arena.take<Key>(plan.slices > 1 ? batch * plan.slices * shape.search.k : 0),
                           arena.take<uint32_t>(batch * MergeBuffer::kCounters)};
  } else {
    search.bounds = arena.take<PageBounds>(std::max<size_t>(batch * shape.scan.max_pages, 1));
    search.halves = arena.take<uint16_t>(batch * round_up(shape.search.geometry.dim, kHalfStep));
    search.half_queries = arena.take<HalfQuery>(batch);
    search.visit_counts = arena.take<uint32_t>(shape.lists + size_t{2});
    search.first_visits = arena.take<uint32_t>(shape.lists);
    search.first_items = arena.take<uint32_t>(shape.lists);
    search.visits = arena.take<Visit>(pairs);
    // A list has an item for each run of its pages and each full group of visits, and for one group more.
    constexpr uint32_t kRunRows = kScreenPages * kPageRows;
    const size_t runs_of_query = shape.scan.max_pages / kScreenPages + shape.scan.probes;
    const size_t runs = std::min<size_t>(shape.scan.rows / kRunRows + shape.lists, batch * runs_of_query);
    const size_t items = runs + batch * runs_of_query / (size_t{plan.teams} * kTeamQueries);
    search.items = arena.take<ScreenItem>(items);
    search.screen_blocks = static_cast<uint32_t>(std::min<size_t>(items, kMaxScreenBlocks));
  }
  bytes = std::max(arena.used(), with_centroids);
}

}  // namespace nearside::gpu
