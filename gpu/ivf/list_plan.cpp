#include "gpu/ivf/list_plan.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_set>

#include "gpu/ivf/list_load.hpp"
#include "gpu/rabitq/rounded_query.hpp"

namespace nearside::gpu {

namespace {

// From the __launch_bounds__ of rank_lists_kernel and the int8 screens.
constexpr uint32_t kRankBlocksPerSm = 4;
constexpr uint32_t kMaxRankThreads = 256;
constexpr uint32_t kByListThreadsPerSm = 512;
constexpr uint32_t kByQueryWarpsPerSm = 20;

// Chosen limits.
constexpr size_t kListBatchBytes = size_t{128} << 20;  // A batch's queries, or its results.
constexpr double kMaxUnscreenedFloats = 5e10;  // Scanned per batch, since the deadline is checked only between batches.
constexpr size_t kCoarseRoomDivisor = 4;       // The coarse search may take a quarter of the scratch.
constexpr int64_t kShrinkQuarters = 3;         // A batch that does not fit is retried at three quarters of its size.
constexpr int kMinInt8Dim = 32;                // Below it, the copy would be over half the size of the rows.
constexpr size_t kMaxInt8SharedBytes = size_t{104} << 10;  // Leaves room for two blocks on a multiprocessor.

// The rest are empirical, tuned on an H100 with the programs in bench/gpu. "Floats" are those of the rows that a
// batch scans, counted for each query. For scale, 240 MB take 80 us at 3.0 TB/s.

// Batches.
constexpr int64_t kMaxListBatch = 16'384;
constexpr size_t kUploadBytes = size_t{4} << 20;  // Queries uploaded while earlier ones run the coarse search.
constexpr uint32_t kMinPiece = 2'816;             // The least cap on such a piece, in queries.
constexpr uint32_t kMaxShifts = 3;                // An empty one still costs its launches.

// Choosing lists from all the distances.
constexpr uint32_t kMaxChoosingBatch = 256;
constexpr uint32_t kMaxChoosingLists = 65'536;
constexpr double kMaxChoosingFloats = 8e6;  // Of the centroids, which should stay in L2.
constexpr double kMaxChoosingWork = 1.5e8;  // Those times the queries.

// Screening the centroids in fp16.
constexpr uint32_t kMinHalvingBatch = 128;
constexpr double kMaxHalvedFloats = 8e6;     // Of the centroids. With more, Flat's int8 product outweighs its launches.
constexpr uint32_t kMaxHalvedLists = 8'192;  // So it does with more lists, unless the probes are many.
constexpr uint32_t kListsPerManyProbes = 256;
constexpr uint32_t kMaxScreenedProbes = 512;  // A warp sorts them.
constexpr size_t kMaxProbedFloats = 32'768;   // It also scores them.
constexpr uint32_t kListsPerScreenedProbe = 12;
constexpr uint32_t kListsPerWideProbe = 48;  // With more probes, many groups of 16 would hold three.

// Probing on.
constexpr double kNearMargin = 1.4;  // Over the lists that a query is likely to need, with kSpareProbes more.
constexpr double kRoomMargin = 4;
constexpr double kSpareProbes = 8;
constexpr double kListsPerNearProbe = 16;            // With more probes, it is quicker to compute every distance.
constexpr size_t kMaxAmpleProbes = size_t{1} << 20;  // A batch this small has room for each query to probe every list.

// Screens.
constexpr double kMinHalfFloats = 6e7;
constexpr double kMinInt8Floats = 1.5e7;
constexpr double kMinSharedFloats = 4e7;    // The reads that a screen by list must save, to pay for its launches.
constexpr double kMinSharedShare = 0.2;     // Of all reads, since it streams less evenly.
constexpr double kMinDeferredFloats = 1e9;  // From here on, four idle launches are a small share of the time.
constexpr uint32_t kMinScreenedBatch = 48;  // Smaller batches are screened in fp16 only with kMinScreenedVisits.
constexpr double kMinScreenedVisits = 3;    // Mean queries that probe a list.
constexpr double kMaxTwoTeamVisits = 12;    // Above this mean, a block of the fp16 screen takes four teams.
constexpr double kMinRowsPerPage = 4;       // That a mask keeps, for a screen that shares no page among queries.
constexpr uint32_t kMaxScreenBlocks = 16'384;
constexpr uint32_t kDeferredBlocksPerSm = 8;
constexpr int kMaxTwoPassWidth = 256;  // The pages of a multiprocessor's warps stay in L1 for a second pass.
constexpr double kItemsPerBlock = 8;   // Of those that run at once, so that the last wave is a small part.
constexpr uint32_t kScanWaves = 4;
constexpr double kMaxScanTurns = 16;  // Pages for a warp of the screen by query.

// Ranking.
constexpr double kListFloatsPerKey = 8;       // Merging one key costs about as much as scanning this many floats.
constexpr uint32_t kMinWarpQueriesPerSm = 8;  // With fewer, a block ranks each.
constexpr uint32_t kMaxWarpK = 128;
constexpr int kMaxWarpDim = 256;  // Longer rows keep a block busy between its barriers.
constexpr uint32_t kMaxDeferredSlices = 64;
constexpr uint32_t kDeferredPagesPerResult = 2;

// RaBitQ.
constexpr uint32_t kMinSignsByListBatch = 32;
constexpr double kMinSignVisits = 1;         // Mean queries that probe a list, to pay for four more launches.
constexpr uint32_t kMaxSharedBest = 128;     // An offer to a query's shared keys reads them all.
constexpr size_t kSignItemBytes = 37 << 10;  // Of rounded queries, so that five blocks fit an H100's multiprocessor.
constexpr double kMinSeedPages = 8;
constexpr double kMaxSeedPages = 64;
constexpr uint32_t kSignSlicesPerSm = 4;  // One wave.
constexpr double kMinSlicePages = 8;      // One for each warp.
constexpr uint32_t kMaxMergedKeys = 4096;

// Nanoseconds of the whole card.
constexpr double kScoredFloatNs = 1e-3;
constexpr double kVisitNs = 0.1;
constexpr double kPageVisitNs = 0.015;
constexpr double kPageVisitCodeNs = 2.5e-4;
constexpr double kGatheredCodeNs = 5e-3;
constexpr double kGatherLaunchesNs = 2e4;

uint32_t rounded_query_bytes(const ListShape& shape) {
  return RoundedQuery{ceil_div(shape.search.geometry.dim, RabitqPage::kWordDims)}.bytes();
}

ListScreen screen_for(const ListShape& shape, const ListLoad& load, uint32_t batch) {
  if (shape.rabitq) {
    const bool by_list = batch >= kMinSignsByListBatch && load.visits >= kMinSignVisits &&
                         shape.search.k <= kMaxSharedBest && shape.scan.limit.rows == UINT64_MAX &&
                         size_t{kSignTeamQueries} * rounded_query_bytes(shape) <= kMaxSignSharedBytes;
    return by_list ? ListScreen::signs_by_list : ListScreen::signs_by_query;
  }
  // Polysemous filtering would reject most of the best-bounded rows.
  if (shape.scan.hamming.ht > 0 || takes_all_rows(shape)) return ListScreen::none;
  const bool shared = load.visits >= kMinScreenedVisits;
  if (!shared && load.rows < kMinRowsPerPage * load.pages) return ListScreen::none;
  // A screen costs launches and ranks a query in few blocks, which small batches earn back only with int8.
  const bool large = shared || batch >= kMinScreenedBatch;
  if (shape.int8_width == 0) return large && load.floats >= kMinHalfFloats ? ListScreen::half : ListScreen::none;
  // Queries favour long lists, but seldom probe only the longest.
  const double mean_pages = static_cast<double>(shape.scan.pages) * shape.scan.probes / shape.lists;
  const double floats = load.floats * std::sqrt(mean_pages / std::max(shape.scan.max_pages, 1U));
  if (floats < kMinInt8Floats || (!large && load.pages < 2.0 * shape.search.k)) return ListScreen::none;
  const double repeated = 1 + std::expm1(-load.visits) / load.visits;  // The share of visits that are not the first.
  return repeated >= kMinSharedShare && repeated * floats >= kMinSharedFloats ? ListScreen::int8_by_list
                                                                              : ListScreen::int8_by_query;
}

/// Narrow masks leave few rows in a page, and then it is quicker to screen all their rows, packed, for every query.
bool gathering_pays(const ListShape& shape, const ListLoad& load, ListScreen screen, uint32_t batch) {
  const int width = round_up(shape.search.geometry.dim, kInt8Step);
  const double page_visit = kPageVisitNs + kPageVisitCodeNs * width;
  const double listed = screen == ListScreen::none ? load.floats * kScoredFloatNs
                                                   : batch * (load.pages * page_visit + load.probes * kVisitNs);
  const double gathered = kGatherLaunchesNs + batch * page_visit * gathered_pages(shape) +
                          kGatheredCodeNs * width * load.masks * shape.masks.most;
  return width <= kMaxInt8Width && gathered < listed;
}

uint32_t centroid_group_rows_for(const ListShape& shape, const ListPath& path) {
  const uint32_t probes = std::max(path.near_probes, shape.scan.probes);
  if (!path.searches_centroids() || shape.measures || probes > kMaxScreenedProbes ||
      size_t{probes} * shape.search.geometry.dim > kMaxProbedFloats || probes * kListsPerScreenedProbe > shape.lists ||
      shape.lists > std::max(kMaxHalvedLists, probes * kListsPerManyProbes) ||
      static_cast<double>(shape.lists) * round_up(shape.search.geometry.dim, kHalfStep) > kMaxHalvedFloats)
    return 0;
  return probes * kListsPerWideProbe <= shape.lists ? 16 : 8;
}

ListPath quickest_path(const ListShape& shape, const Card& card, uint32_t batch, bool may_gather) {
  const ListLoad load(shape, batch, {});
  ListPath path{.screen = screen_for(shape, load, batch)};
  const double centroid_floats = static_cast<double>(shape.lists) * shape.search.geometry.pitch;
  const bool few_distances = batch <= kMaxChoosingBatch && shape.lists <= kMaxChoosingLists &&
                             centroid_floats <= kMaxChoosingFloats && centroid_floats * batch <= kMaxChoosingWork;
  const double near = kNearMargin * std::max<double>(load.probes, shape.scan.probes) + kSpareProbes;
  const bool near_pays = !few_distances && !takes_all_rows(shape) && near * kListsPerNearProbe <= shape.lists;
  if (load.masks == 0) {
    path.chooses = few_distances && shape.scan.chosen == nullptr && shape.scan.limit.rows == UINT64_MAX &&
                   (batch < kMinHalvingBatch || centroid_group_rows_for(shape, path) == 0);
  } else if (shape.rabitq) {  // Its rows stay in their lists, whose centroids they need.
    path.chooses = true;
    if (near_pays) path.near_probes = static_cast<uint32_t>(near);
  } else if (may_gather && !near_pays && gathering_pays(shape, load, path.screen, batch)) {
    return {ListScreen::int8_by_list, true, true};
  } else if (takes_all_rows(shape)) {
    return {ListScreen::none, true, may_gather};
  } else {
    path.chooses = true;
    if (near_pays) path.near_probes = static_cast<uint32_t>(near);
    if (size_t{batch} * shape.lists > kMaxAmpleProbes && shape.scan.entries <= UINT32_MAX / kPageRows) {
      path.max_probes = static_cast<uint32_t>(std::max(kRoomMargin * (shape.masks.most_probes + kSpareProbes), near));
    }
  }
  path.defers =
      path.screen == ListScreen::int8_by_list && load.visits >= kMinScreenedVisits && load.floats >= kMinDeferredFloats;
  path.centroid_group_rows = centroid_group_rows_for(shape, path);
  path.ranks_by_warp = !shape.rabitq && load.masks == 0 && path.screen != ListScreen::none &&
                       batch >= kMinWarpQueriesPerSm * card.multiprocessors && shape.search.k <= kMaxWarpK &&
                       shape.search.geometry.dim <= kMaxWarpDim;
  return path;
}

ItemShape int8_items_for(const ListLoad& load, const Card& card, const ListPlan& plan) {
  const uint32_t visit_bytes = Int8Pages{.width = plan.int8_width}.visit_bytes();
  const auto fitting = static_cast<uint32_t>(max_int8_shared_bytes(card) / visit_bytes);
  // Wider rows take a second pass where it will have visits, and four blocks still fit a multiprocessor.
  const bool roomy = 4 * (size_t{2} * kInt8PassQueries * visit_bytes + kInt8StaticBytes) <= card.shared_bytes;
  const bool twice =
      plan.int8_width <= kMaxTwoPassWidth ? load.visits > kInt8TeamQueries : roomy && load.visits > kInt8PassQueries;
  const uint32_t passes = twice ? 2 : 1;
  ItemShape items;
  items.visits = std::min<uint32_t>(passes * kInt8PassQueries, fitting / kInt8TeamQueries * kInt8TeamQueries);
  items.threads =
      size_t{2} * items.visits * visit_bytes > kMaxInt8SharedBytes ? kByListThreadsPerSm / 2 : kByListThreadsPerSm / 4;
  const double page_reads = plan.batch * load.pages / std::clamp<double>(load.visits, 1, items.visits);
  const uint32_t blocks = card.multiprocessors * (kByListThreadsPerSm / items.threads);
  const uint32_t warps = items.threads / kPageRows;
  items.pages =
      static_cast<uint32_t>(std::clamp<double>(page_reads / (kItemsPerBlock * blocks), warps, kMaxInt8ItemPages));
  items.pages -= items.pages % warps;
  return items;
}

/// Few rows survive a screen, unless the data is rough. Then they should not all fall to one multiprocessor.
uint32_t deferred_slices_for(const ListShape& shape, const ListLoad& load, const Card& card, const ListPlan& plan) {
  const auto ample = static_cast<uint32_t>(load.pages / kDeferredPagesPerResult / shape.search.k);
  const uint32_t slices =
      std::min({ample, kDeferredBlocksPerSm * card.multiprocessors / plan.batch, kMaxDeferredSlices});
  return slices > 1 ? slices : plan.path.defers ? 1 : 0;
}

uint32_t slices_for(const ListShape& shape, const ListLoad& load, const Card& card, const ListPlan& plan) {
  // More slices shorten the scan, but one block merges k keys from each.
  const double balance = std::sqrt(load.floats / plan.batch / kListFloatsPerKey / shape.search.k);
  const auto useful = static_cast<uint32_t>(std::min(balance, load.pages));
  return std::max(std::min(useful, kRankBlocksPerSm * card.multiprocessors / plan.batch), 1U);
}

/// Fills in all that the RaBitQ scans need.
void plan_signs(const ListShape& shape, const ListLoad& load, const Card& card, ListPlan& plan) {
  const double list_pages = static_cast<double>(shape.scan.pages) / shape.lists;
  if (plan.path.screen == ListScreen::signs_by_query) {
    const double pages = std::min(load.pages, 2 * list_pages * load.probes);  // Queries favour long lists.
    plan.slices = std::max(
        std::min({static_cast<uint32_t>(pages / kMinSlicePages),
                  kSignSlicesPerSm * card.multiprocessors / (plan.batch + 1), kMaxMergedKeys / shape.search.k}),
        1U);
    return;
  }
  plan.seed_pages =
      std::max(static_cast<uint32_t>(std::clamp(list_pages, kMinSeedPages, kMaxSeedPages)), shape.search.k);
  ItemShape& items = plan.sign_items;
  const auto teams = static_cast<uint32_t>(kSignItemBytes / rounded_query_bytes(shape) / kSignTeamQueries);
  items.visits = std::clamp(teams * kSignTeamQueries, kSignTeamQueries, kMaxSignItemVisits);
  items.threads = kSignsByListThreads;
  const double page_reads = plan.batch * load.pages / std::clamp<double>(load.visits, 1, items.visits);
  const double wanted = kItemsPerBlock * kSignsByListBlocksPerSm * card.multiprocessors;
  items.pages = static_cast<uint32_t>(std::clamp<double>(page_reads / wanted, kMaxSeedPages / 2, kMaxSignItemPages));
  // Under a mask, a query may take every page.
  plan.max_pages = std::max(load.masks > 0 ? shape.scan.pages : shape.scan.max_pages, 1U);
  items.blocks = static_cast<uint32_t>(std::min<size_t>(max_items(load, plan, items), kMaxScreenBlocks));
}

/// The same plan, with as many bounds as fit `room`, if a few shifts can take them. Each batch reads the lists again.
std::optional<ListPlan> in_shifts(const ListShape& shape, const Card& card, ListPlan plan, size_t room) {
  ListPath path = plan.path;
  if (path.chooses || (path.screen != ListScreen::int8_by_list && path.screen != ListScreen::half)) return {};
  plan.shifts = kMaxShifts;
  const size_t left = room - std::min(room, ListWorkspace(shape, plan, nullptr).bytes + BumpAllocator::kAlignment);
  const size_t pages = std::min<size_t>(left / sizeof(PageBounds), UINT32_MAX / kMaxShifts);
  if (pages * kMaxShifts < size_t{plan.batch} * plan.max_pages) return {};
  path.shift_pages = static_cast<uint32_t>(pages);
  return plan_list_path(shape, card, path, plan.batch, room);
}

}  // namespace

MaskShape mask_shape(std::span<const RowMask> masks, const ListScan& scan, uint32_t lists) {
  MaskShape shape;
  std::unordered_set<const uint32_t*> different;
  for (const RowMask& mask : masks) {
    different.insert(mask.resident != nullptr ? mask.resident : mask.host);
    const uint32_t kept = std::clamp(mask.selected.value_or(scan.rows), 1U, scan.rows);
    shape.most = std::max(shape.most, kept);
    shape.mean += kept / static_cast<double>(masks.size());
    const double probes = kept > scan.budget.all_rows ? static_cast<double>(scan.probes) * scan.rows / kept : kept;
    shape.most_probes = std::clamp<double>(probes, shape.most_probes, lists);
  }
  shape.count = static_cast<uint32_t>(different.size());
  return shape;
}

int int8_width_for(int dim) { return dim >= kMinInt8Dim && dim <= kMaxInt8Width ? round_up(dim, kInt8Step) : 0; }

size_t max_int8_shared_bytes(const Card& card) {
  return std::min(card.shared_bytes - kInt8StaticBytes, kMaxInt8SharedBytes);
}

ListPlan plan_list_path(const ListShape& shape, const Card& card, const ListPath& path, uint32_t batch, size_t room) {
  const ListLoad load(shape, batch, path);
  ListPlan plan;
  plan.path = path;
  plan.batch = plan.piece = batch;
  if (const size_t bytes = shape.search.staged_query_bytes; bytes > 0) {
    plan.piece = ceil_div(batch, ceil_div(batch, std::max(static_cast<uint32_t>(kUploadBytes / bytes), kMinPiece)));
  }
  if (path.centroid_group_rows > 0) {
    const size_t query_bytes = sizeof(PageBounds) * ceil_div(shape.lists, path.centroid_group_rows);
    const size_t affordable = std::clamp<size_t>(room / kCoarseRoomDivisor / query_bytes, 1, plan.piece);
    plan.piece = ceil_div(batch, ceil_div(batch, static_cast<uint32_t>(affordable)));
  } else if (path.searches_centroids()) {
    plan.centroid_shape = {shape.search.geometry, shape.lists, plan.piece,
                           std::max(path.near_probes, shape.scan.probes)};
    plan.centroid_plan = plan_search(plan.centroid_shape, card, room / kCoarseRoomDivisor);
    plan.piece = plan.centroid_plan.batch;
  }
  if (shape.rabitq) {
    plan_signs(shape, load, card, plan);
    return plan;
  }
  // Under a mask the estimate is no bound, so it gets a margin.
  const double pages =
      load.masks > 0 && !path.gathers ? std::min<double>(1.25 * load.pages + 64, shape.scan.pages) : load.pages;
  plan.max_pages = path.screen != ListScreen::none ? std::max(static_cast<uint32_t>(pages), 1U) : 0;
  if (path.shift_pages > 0)
    plan.shifts = static_cast<uint32_t>(size_t{batch - 1} * plan.max_pages / path.shift_pages + 1);
  if (path.screen == ListScreen::int8_by_list || path.screen == ListScreen::int8_by_query) {
    plan.int8_width = round_up(shape.search.geometry.dim, kInt8Step);
  }
  if (path.screen == ListScreen::int8_by_query) {
    const double at_once = kScanWaves * kByQueryWarpsPerSm * card.multiprocessors;
    const auto turns = static_cast<uint32_t>(std::clamp<double>(batch * load.pages / at_once, 1, kMaxScanTurns));
    plan.scan_blocks = ceil_div(plan.max_pages, kScanWarps * turns);
  }
  const auto with_blocks = [&](ItemShape items, size_t most) {
    items.blocks = static_cast<uint32_t>(std::min(max_items(load, plan, items), most));
    return items;
  };
  if (path.screen == ListScreen::int8_by_list)
    plan.int8_items = with_blocks(int8_items_for(load, card, plan), kMaxScreenBlocks);
  if (path.screen == ListScreen::half || path.defers) {
    plan.half_items = with_blocks({kScreenPages, kTeamQueries * (load.visits <= kMaxTwoTeamVisits ? 2 : 4)},
                                  path.defers ? kDeferredBlocksPerSm * card.multiprocessors : kMaxScreenBlocks);
  }
  if (path.screen == ListScreen::none) {
    plan.slices = slices_for(shape, load, card, plan);
  } else {
    plan.deferred_slices = deferred_slices_for(shape, load, card, plan);
  }
  plan.rank_threads = std::min(plan_refine_threads(card, batch, shape.search.k), kMaxRankThreads);
  return plan;
}

ListPlan plan_lists(const ListShape& shape, const Card& card, size_t room) {
  const size_t query_bytes = std::max(shape.search.geometry.row_bytes(), shape.search.staged_result_bytes);
  int64_t most = std::clamp<int64_t>(static_cast<int64_t>(kListBatchBytes / query_bytes), 1, kMaxListBatch);
  if (shape.scan.hamming.ht > 0) {
    const double affordable = kMaxUnscreenedFloats / std::max(ListLoad(shape, 1, {}).floats, 1.0);
    most = static_cast<int64_t>(std::clamp(affordable, 1.0, static_cast<double>(most)));
  }
  const auto fits = [&](const ListPlan& plan) { return ListWorkspace(shape, plan, nullptr).bytes <= room; };
  const size_t gathered_page_bytes = int8_page_bytes(round_up(shape.search.geometry.dim, kInt8Step));
  const bool may_gather = gathered_pages(shape) * gathered_page_bytes <= room / 2;
  for (;;) {
    const auto batch = static_cast<uint32_t>(ceil_div(shape.search.queries, ceil_div(shape.search.queries, most)));
    ListPlan plan = plan_list_path(shape, card, quickest_path(shape, card, batch, may_gather), batch, room);
    if (fits(plan)) return plan;
    if (const auto shifted = in_shifts(shape, card, plan, room); shifted && fits(*shifted)) return *shifted;
    if (batch == 1) {
      plan = plan_list_path(
          shape, card, {shape.rabitq ? ListScreen::signs_by_query : ListScreen::none, shape.masks.count > 0}, 1, room);
      while (plan.slices > 1 && !fits(plan)) plan.slices /= 2;
      return plan;
    }
    most = batch * kShrinkQuarters / 4;
  }
}

}  // namespace nearside::gpu
