#include "gpu/flat/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "gpu/exact/exact.hpp"
#include "gpu/exact/minima.hpp"
#include "gpu/flat/few.hpp"
#include "gpu/flat/workspace.hpp"

namespace nearside::gpu {
namespace {

// Blocks per SM, from the __launch_bounds__ of few_scan_kernel and exact_scan_kernel.
constexpr uint32_t kOneQueryBlocksPerSm = 5;
constexpr uint32_t kFewBlocksPerSm = 4;
constexpr uint64_t kExactBlocksPerSm = 2;

// Chosen limits.
constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kCandidateBytes = 512 * kMiB;  // A batch's candidate lists. Ordinary data touches a small part.
constexpr size_t kBatchBytes = 64 * kMiB;       // A batch's queries, its results, or its tiles' minima.
constexpr double kSampleMissChance = 1e-6;      // That a query's sampled threshold is too high.

// The rest are empirical, tuned on an H100 with the programs in bench/gpu. Comparisons with its 3.0 TB/s, 50 MB of L2
// and 10 us to launch and wait give the scale only. "Work" is stored floats times queries.

// Choice of path.
constexpr double kMinFewFloats = 4e6;          // 16 MB: a float32 scan reads it in 5 us, less than a launch and wait.
constexpr double kScannedRowFloats = 48;       // A narrower row takes the scan as long.
constexpr double kMinTensorWork = 2e7;         // Below it, the screen's extra launches do not pay.
constexpr uint32_t kTensorRowsPerResult = 16;  // The least rows / k for each screen.
constexpr uint32_t kFewRowsPerResult = 64;
constexpr uint32_t kScanBlocksPerResult = 4;  // The few-query limit is the k-th best of the blocks' best rows.
constexpr int kMaxDenseDim = 2;               // Up to this dimension, int8 cannot separate more than kDenseRows rows.
constexpr uint32_t kDenseRows = 16'384;
constexpr int64_t kMinDenseBatch = kMinimaQueries / 4;  // Fewer queries fill too little of a warp of tile minima.
constexpr uint32_t kMinimaTilesPerResult = 4;           // With fewer, cells leave fewer rows to rank.
constexpr double kCellLaunchesWork = 1e9;  // What tile minima do in the time of the cells' further launches,
constexpr double kCellQueryWork = 1e6;     // and of choosing and visiting one query's cells. Both are from an H200.

// Batches.
constexpr size_t kMaxBatch = 8'192;
constexpr size_t kMaxLaunchBoundBatch = 20'480;  // Its scratch stays cached after training.
constexpr double kSmallStoreFloats = 16e6;       // 16 MB of int8 codes, which stay in L2.
constexpr uint32_t kBatchBlocks = 12;  // Query blocks: enough to share row tiles in L2, few enough to overlap copies.
constexpr uint32_t kFirstBatchBlocks = 3;
constexpr uint32_t kSmallStoreBatchBlocks = 22;  // There the host's work on a batch takes about as long as the screen.
constexpr double kTinyStoreFloats = 4e6;         // Here it takes longer, so a smaller first batch gains nothing.
constexpr size_t kMinOverlappedResultBytes = 4 * kMiB;
constexpr size_t kResultBytesPerRowByte = 8;  // With longer rows, a second pass over them costs more than it hides.

// Screens.
constexpr size_t kCacheDivisor = 4;             // The few-query screen keeps codes and bounds in a quarter of L2.
constexpr int kMinStages = 4;                   // Of the shared-memory pipeline.
constexpr int kMinPortableStages = 3;           // There, deep stages are worth more than many.
constexpr int kStageDepth = 128;                // Codes of each row in a stage.
constexpr double kSampleBytes = 1.5e6;          // The sample stride is sqrt(bytes of codes / this).
constexpr double kSmallBatchSampleBytes = 5e5;  // Small batches have time for more candidates.
constexpr int64_t kSmallBatch = 2 * int64_t{kQueryTileSize};
constexpr uint32_t kSampleK = 8;  // Below this k, both byte counts shrink in proportion.
constexpr double kMaxSampleStride = 32;
constexpr uint32_t kGroupsPerResult = 2;  // With fewer row groups per result, samples are finer than a group.

// Refinement: a query's least candidate capacity, the survivors after which it takes the exact scan, and block sizes.
constexpr uint64_t kBaseCandidates = 4096;
constexpr uint64_t kCandidatesPerResult = 8;
constexpr uint32_t kBaseSurvivors = 2048;
constexpr uint32_t kBaseTiledSurvivors = 256;  // Where the tiled scan would take the query.
constexpr uint32_t kRowsPerSurvivor = 32;
constexpr uint32_t kRowsPerQuickSurvivor = 128;
constexpr uint32_t kSurvivorsPerResult = 8;
constexpr uint32_t kRowsPerExtraSurvivor = 8;  // Caps the survivors that a large k adds.
constexpr uint32_t kMaxKFor64Threads = 32;
constexpr uint32_t kMaxKFor128Threads = 256;

// Cells. A query's threshold is the k-th best of its samples, which sparse samples would leave far too low.
constexpr uint32_t kMinSampledTiles = 8;
constexpr double kStrideAtOneResult = 64;  // The greatest stride falls with the root of k.
constexpr uint32_t kItemsPerSm = 6;
constexpr size_t kVisitBytes = 256 * kMiB;  // Room for every query of a batch to visit every cell.

// Exact scan.
constexpr uint32_t kMinTiledBatch = kProductQueries / 2;
constexpr int kMinTiledPitch = 8;
constexpr uint32_t kMaxTiledK = 1024;
constexpr size_t kTiledRounds = 8;
constexpr size_t kTiledPoolBytes = 64 * kMiB;
constexpr double kMinTeamWork = 2e7;  // 80 MB of reads, more than L2 holds.
constexpr uint32_t kMinTeamBatch = 3;
constexpr uint32_t kMaxTeamK = 4096;
constexpr double kFloatsPerMergedKey = 4;  // Merging one key costs about as much as scanning this many floats.

double stored_floats(const SearchShape& shape) { return static_cast<double>(shape.rows) * shape.geometry.pitch; }

/// Whether nothing is copied and the store is small, so that launches would dominate small batches.
bool is_launch_bound(const SearchShape& shape) {
  return shape.staged_query_bytes + shape.staged_result_bytes == 0 && stored_floats(shape) <= kSmallStoreFloats;
}

/// Whether the results take so long to come down that half of them should do so beside the kernels of the rest.
bool is_download_bound(const SearchShape& shape) {
  return shape.staged_result_bytes >= kResultBytesPerRowByte * shape.geometry.row_bytes() &&
         shape.staged_result_bytes * shape.queries >= kMinOverlappedResultBytes;
}

size_t max_batch(const SearchShape& shape) { return is_launch_bound(shape) ? kMaxLaunchBoundBatch : kMaxBatch; }

uint32_t few_scan_blocks(const SearchShape& shape, const Card& card) {
  return std::min(shape.tiles(), card.multiprocessors * (shape.queries == 1 ? kOneQueryBlocksPerSm : kFewBlocksPerSm));
}

/// Row tiles whose codes stay in L2 between searches.
uint32_t cached_tiles(const SearchShape& shape, const Card& card) {
  const size_t room = card.cache_bytes / kCacheDivisor;
  const size_t bounds = sizeof(float) * shape.rows * shape.queries;
  return static_cast<uint32_t>((room - std::min(room, bounds)) / tile_code_bytes(shape.geometry));
}

/// For int8 codes about one centre.
bool is_too_dense(const SearchShape& shape) {
  return shape.geometry.dim <= kMaxDenseDim && shape.rows > kDenseRows && shape.cells == 1;
}

bool minima_pay(const SearchShape& shape) {
  if (shape.geometry.dim > kMaxMinimaDim || shape.queries <= kFewQueries || shape.mask_table) return false;
  const double work = static_cast<double>(round_up(shape.queries, kMinimaQueries)) * shape.rows * shape.geometry.dim;
  const bool small = work <= kCellLaunchesWork + kCellQueryWork * static_cast<double>(shape.queries);
  if (is_too_dense(shape)) return shape.k <= shape.tiles() && (small || shape.queries >= kMinDenseBatch);
  return shape.cells > 1 && small && shape.k <= shape.tiles() / kMinimaTilesPerResult;
}

/// A screen costs launches, which small jobs do not earn back, and cannot narrow a large share of the rows.
Path quickest_path(const SearchShape& shape, const Card& card) {
  if (shape.unscreened) return Path::exact;
  if (minima_pay(shape)) return Path::minima;
  if (is_too_dense(shape)) return Path::exact;
  if (shape.k > shape.rows / (shape.queries > kFewQueries ? kTensorRowsPerResult : kFewRowsPerResult))
    return Path::exact;
  if (shape.queries > kFewQueries) {
    return stored_floats(shape) * static_cast<double>(shape.queries) > kMinTensorWork ? Path::tensor : Path::exact;
  }
  if (std::max(stored_floats(shape), kScannedRowFloats * shape.rows) <= kMinFewFloats) return Path::exact;
  return shape.k <= few_scan_blocks(shape, card) / kScanBlocksPerResult ? Path::few : Path::tensor;
}

ScreenShape screen_shape(const Card& card, int width, int query_tiles, bool resident, int depth, bool cells) {
  ScreenShape shape{
      .loop = card.loop, .query_tiles = query_tiles, .resident = resident, .depth = std::min(depth, width)};
  const int tile_bytes = shape.depth * kTileRows + kTrailerSpace;
  shape.query_tile_bytes = kQueryTileSize * (resident ? width : shape.depth);
  shape.query_tile_offset = resident ? kBarrierBytes : tile_bytes;
  shape.ring_offset = kBarrierBytes + (resident ? query_tiles * shape.query_tile_bytes : 0);
  shape.stage_bytes = tile_bytes + (resident ? 0 : query_tiles * shape.query_tile_bytes);
  if (resident && width <= std::min(depth, max_fixed_steps(card.loop) * kStepBytes)) {
    shape.fixed_steps = width / kStepBytes;
    shape.warpgroups = kBlockQueryTiles / query_tiles;  // One warpgroup cannot keep up with memory.
    shape.stage_bytes += kSpreadBytes;
  }
  shape.stages = std::min((static_cast<int>(card.shared_bytes) - shape.ring_offset) / shape.stage_bytes, kMaxStages);
  // With cells, each item has its own number of warpgroups.
  shape.stages -= shape.stages % (cells && shape.fixed_steps > 0 ? kBlockQueryTiles : shape.warpgroups);
  shape.ahead = shape.stages - std::max(shape.stages / 3, 2);
  return shape;
}

/// A denser sample costs a share of the scan, and a sparser one lets more candidates through.
void plan_samples(const SearchShape& shape, SearchPlan& plan) {
  const bool few = shape.queries <= kSmallBatch;
  const double per_candidate = (few ? kSmallBatchSampleBytes : kSampleBytes) * std::min(shape.k, kSampleK) / kSampleK;
  const double balance = std::sqrt(static_cast<double>(shape.rows) * shape.geometry.width / per_candidate);
  auto stride = static_cast<uint32_t>(std::clamp(std::round(balance), 1.0, kMaxSampleStride));
  if (shape.cells > 1) {
    plan.max_cell_stride = std::clamp(static_cast<uint32_t>(kStrideAtOneResult / std::sqrt(shape.k)), 1U, stride);
    plan.min_sampled_tiles = std::max(kMinSampledTiles, shape.k / 2);
    const uint64_t most = uint64_t{2} * plan.min_sampled_tiles * shape.cells + shape.tiles() / plan.max_cell_stride;
    plan.samples = {.stride = 1, .tiles = static_cast<uint32_t>(std::min<uint64_t>(most, shape.tiles()))};
    plan.sample_rank = shape.k;
    return;
  }
  while (stride > 1 && shape.tiles() / stride < 2 * plan_sample_rank(shape.k, stride)) stride /= 2;
  plan.samples = {.stride = stride, .tiles = shape.tiles() / stride};
  plan.samples.fine = stride == 1 && shape.k > shape.tiles() * kGroupsPerTile / kGroupsPerResult;
  plan.sample_rank = plan_sample_rank(shape.k, stride);
}

/// The number of blocks of queries, from half of `most` up, whose slices leave the fewest multiprocessors idle.
uint32_t filling_blocks(const Card& card, uint32_t most) {
  uint32_t best = most;
  for (uint32_t blocks = most; blocks > most / 2; --blocks) {
    if (card.multiprocessors % blocks < card.multiprocessors % best) best = blocks;
  }
  return best;
}

uint32_t min_candidates(const SearchShape& shape) {
  return static_cast<uint32_t>(
      std::min(uint64_t{shape.tiles()} * kGroupsPerTile, kBaseCandidates + kCandidatesPerResult * shape.k));
}

void plan_tensor(const SearchShape& shape, const Card& card, SearchPlan& plan) {
  plan.screen = plan_screen(card, shape.geometry.width, shape.queries, shape.cells > 1);
  plan_samples(shape, plan);
  const auto block_queries = static_cast<uint32_t>(plan.screen.query_tiles * kQueryTileSize);
  const bool small = stored_floats(shape) <= kSmallStoreFloats;
  const uint32_t blocks = is_launch_bound(shape) ? card.multiprocessors
                                                 : filling_blocks(card, small ? kSmallStoreBatchBlocks : kBatchBlocks);
  plan.batch = std::min(plan.batch, blocks * block_queries);
  if (shape.cells > 1) {
    const size_t query_bytes = shape.cells * (shape.geometry.width + sizeof(CellVisit) + sizeof(QueryBounds)) +
                               sizeof(float) * plan.samples.per_query();
    plan.batch = static_cast<uint32_t>(std::clamp<size_t>(kVisitBytes / query_bytes, 1, plan.batch));
    plan.wanted_items = kItemsPerSm * card.multiprocessors;
  }
  if (plan.batch >= shape.queries && is_download_bound(shape))
    plan.batch = std::min(plan.batch, round_up(ceil_div(plan.batch, 2), block_queries));
  if (plan.batch < shape.queries && plan.batch > block_queries) {
    plan.batch = filling_blocks(card, plan.batch / block_queries) * block_queries;
  }
  const uint32_t head = filling_blocks(card, small ? kSmallStoreBatchBlocks / 2 : kFirstBatchBlocks) * block_queries;
  if (shape.staged_query_bytes > 0 && shape.queries >= 2 * int64_t{head} && stored_floats(shape) > kTinyStoreFloats)
    plan.first_batch = head;
  // With cells a batch has many launches and any size suits its items, so a few last queries join the first batch.
  if (const int64_t last = (shape.queries - plan.first_batch) % plan.batch;
      shape.cells > 1 && last <= block_queries && plan.first_batch + last <= plan.batch)
    plan.first_batch += static_cast<uint32_t>(last);
  const size_t affordable = kCandidateBytes / sizeof(Candidates) / plan.batch;
  plan.candidate_capacity = static_cast<uint32_t>(
      std::clamp<size_t>(affordable, min_candidates(shape), size_t{shape.tiles()} * kGroupsPerTile));
}

void plan_exact(const SearchShape& shape, const Card& card, SearchPlan& plan) {
  // A team of queries shares one pass over the rows, which pays once separate passes outgrow L2.
  const bool teams =
      plan.batch >= kMinTeamBatch && shape.k <= kMaxTeamK && stored_floats(shape) * plan.batch > kMinTeamWork;
  plan.exact_keys = KeySpace::of(shape.k, kExactBurst, teams ? kExactTeam : 1);
  // More slices shorten the scan, but one block merges k keys from each.
  const auto balance = static_cast<uint32_t>(std::sqrt(stored_floats(shape) / kFloatsPerMergedKey / shape.k));
  plan.exact_slices = std::max(std::min(balance, shape.tiles()), 1U);
  const uint64_t items = uint64_t{ceil_div(plan.batch, plan.exact_keys.lists)} * plan.exact_slices;
  plan.exact_blocks = static_cast<uint32_t>(std::min(items, kExactBlocksPerSm * card.multiprocessors));
}

/// Not for rows of one float4, which the exact scan takes a lane each.
void plan_tiled(const SearchShape& shape, const Card& card, SearchPlan& plan) {
  if (plan.batch < kMinTiledBatch || plan.exact_keys.lists != kExactTeam || shape.k > kMaxTiledK ||
      shape.geometry.pitch < kMinTiledPitch)
    return;
  plan.tiled_blocks = card.multiprocessors;
  plan.max_survivors -= kBaseSurvivors - kBaseTiledSurvivors;
  plan.quick_survivors = plan.max_survivors;
  if (shape.geometry.width <= kMaxHalfWidth)
    plan.quick_survivors -= shape.rows / kRowsPerSurvivor - shape.rows / kRowsPerQuickSurvivor;
  const size_t affordable = kTiledPoolBytes / (sizeof(Key) * kProductQueries * shape.k);
  plan.tiled_items =
      static_cast<uint32_t>(std::clamp<size_t>(affordable, plan.tiled_blocks, kTiledRounds * plan.tiled_blocks));
}

/// Shrinks the plan's workspace one step, cheapest loss first. Returns false if it is already minimal.
bool shrink(const SearchShape& shape, SearchPlan& plan, size_t room) {
  if (plan.path == Path::few) return false;
  if (plan.tiled_blocks > 0 && exact_scan_bytes(shape, plan) > room / 2) {
    plan.tiled_blocks /= 2;
    plan.tiled_items = plan.tiled_blocks;
  } else if (plan.exact_blocks > 1 && exact_scan_bytes(shape, plan) > room / 2) {
    plan.exact_blocks /= 2;
  } else if (plan.candidate_capacity > min_candidates(shape)) {
    plan.candidate_capacity = std::max(plan.candidate_capacity / 2, min_candidates(shape));
  } else if (plan.batch > 1) {
    plan.batch = std::bit_floor(plan.batch - 1);
  } else if (plan.exact_blocks > 1 || plan.exact_keys.lists > 1) {
    plan.exact_blocks = std::max(plan.exact_blocks / 2, 1U);
    plan.exact_keys.lists = 1;
    plan.tiled_blocks = 0;
  } else {
    return false;
  }
  return true;
}

}  // namespace

/// Queries that stay in shared memory are read once, and the more a block has, the fewer times the rows are read.
ScreenShape plan_screen(const Card& card, int width, int64_t queries, bool cells) {
  const auto most = static_cast<int>(std::min<int64_t>(kBlockQueryTiles, ceil_div(queries, kQueryTileSize)));
  // The portable loop is slower with fewer query tiles than with streamed ones.
  const int least = card.loop == MainLoop::hopper ? std::min(most, 2) : most;
  for (int query_tiles = most; query_tiles >= least; --query_tiles) {
    const ScreenShape resident = screen_shape(card, width, query_tiles, true, kStageDepth, cells);
    if (resident.stages >= kMinStages) return resident;
  }
  const ScreenShape streamed = screen_shape(card, width, most, false, kStageDepth, cells);
  return streamed.stages >= (card.loop == MainLoop::hopper ? kMinStages : kMinPortableStages)
             ? streamed
             : screen_shape(card, width, most, false, kStageDepth / 2, cells);
}

SearchPlan plan_path(const SearchShape& shape, const Card& card, Path path) {
  SearchPlan plan;
  plan.path = path;
  const size_t query_bytes = std::max(shape.geometry.row_bytes(), shape.staged_result_bytes);
  const auto affordable =
      static_cast<int64_t>(std::clamp<size_t>(kBatchBytes / query_bytes, kFewQueries, max_batch(shape)));
  plan.batch = plan.first_batch = static_cast<uint32_t>(std::min(shape.queries, affordable));
  plan.max_survivors = shape.rows / kRowsPerSurvivor +
                       std::min(kSurvivorsPerResult * shape.k, shape.rows / kRowsPerExtraSurvivor + shape.k) +
                       kBaseSurvivors;
  plan.rescore_keys = KeySpace::of(shape.k, path == Path::minima ? kMinimaBurst : kRescoreBurst);
  if (path == Path::few) {
    plan.scan_blocks = few_scan_blocks(shape, card);
    plan.cached_tiles = cached_tiles(shape, card);
    plan.refine_blocks = std::min(shape.tiles(), card.multiprocessors);
    return plan;
  }
  if (path == Path::minima) {
    const size_t groups = std::max<size_t>(kBatchBytes / sizeof(uint32_t) / kMinimaQueries / shape.tiles(), 1);
    plan.batch = plan.first_batch = static_cast<uint32_t>(std::min<size_t>(plan.batch, groups * kMinimaQueries));
    return plan;
  }
  if (path == Path::tensor) plan_tensor(shape, card, plan);
  plan_exact(shape, card, plan);
  if (path == Path::tensor) plan_tiled(shape, card, plan);
  return plan;
}

SearchPlan plan_search(const SearchShape& shape, const Card& card, size_t room) {
  for (Path path = quickest_path(shape, card);; path = path == Path::few ? Path::tensor : Path::exact) {
    SearchPlan plan = plan_path(shape, card, path);
    const auto fits = [&] { return Workspace(shape, plan, nullptr).bytes <= room; };
    while (!fits() && shrink(shape, plan, room)) {
    }
    plan.first_batch = std::min(plan.first_batch, plan.batch);
    if (path == Path::exact || fits()) return plan;
  }
}

uint32_t plan_slices(const Card& card, const ScreenShape& screen, uint32_t queries, uint32_t tiles) {
  return std::clamp(card.multiprocessors / ceil_div(queries, screen.query_tiles * kQueryTileSize), 1U, tiles);
}

uint32_t plan_refine_threads(const Card& card, uint32_t queries, uint32_t k, bool rough) {
  // The largest block with which all queries run at once, at the 1,024 threads per SM of refine_kernel's launch bounds.
  if (queries <= 2 * card.multiprocessors) return 512;
  // In rough data a few queries have thousands of survivors, and the whole batch would wait for their small blocks.
  if (queries <= 4 * card.multiprocessors || k > kMaxKFor128Threads || rough) return 256;
  return queries <= 8 * card.multiprocessors || k > kMaxKFor64Threads ? 128 : 64;
}

uint32_t plan_sample_rank(uint32_t k, uint32_t stride) {
  if (stride == 1) return k;
  // Binomial terms relative to the one at the mean, which overstates the chance a little.
  const double odds = 1.0 / (stride - 1);
  uint32_t rank = k / stride;
  for (double term = 1, sum = 1; rank < k && term > kSampleMissChance * sum; ++rank) {
    term *= odds * (k - 1 - rank) / (rank + 1);
    sum += term;
  }
  return rank;
}

}  // namespace nearside::gpu
