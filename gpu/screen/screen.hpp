// The tensor-core screen: int8 products of many queries with many rows, whose scores never reach memory.
#pragma once

#include "gpu/device/card.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

NEARSIDE_ANYWHERE constexpr int max_fixed_steps(MainLoop loop) {
  return loop == MainLoop::hopper ? kNarrowWidth / kStepBytes : 0;
}

inline constexpr int kBlockQueryTiles = 4;  ///< The most that a block holds.
inline constexpr int kMaxStages = 12;
inline constexpr int kBarrierBytes = 384;
inline constexpr int kSpreadBytes = kTileRows * kPieceBytes;  ///< A tile's penalties, each repeated to fill a piece.

/// A block's shared memory: barriers, then its query tiles if `resident`, then a ring of stages. A stage holds `depth`
/// codes of each row of a tile, the trailer, and then the same codes of streamed queries or, with fixed steps, the
/// spread penalties.
struct ScreenShape {
  MainLoop loop = MainLoop::portable;
  int query_tiles = 0;
  int fixed_steps = 0;  ///< The width in steps, if the loop is compiled for it. Then a stage is a whole tile.
  int warpgroups = 1;   ///< Per query tile. With fixed steps, several take the stages in turn.
  bool resident = false;
  int depth = 0;
  int stages = 0;
  int ahead = 0;  ///< In the portable loop, how many stages are filled before their turn.
  int ring_offset = 0;
  int stage_bytes = 0;
  int query_tile_offset = 0;  ///< In bytes, from the start of shared memory if resident, else of the stage.
  int query_tile_bytes = 0;

  size_t shared_bytes() const { return static_cast<size_t>(ring_offset) + static_cast<size_t>(stages) * stage_bytes; }
};

/// A likely score for the best row of each sampled tile. Where every tile is sampled, of each group, or
/// with `fine` of each run of kFineRows rows.
struct Samples {
  uint32_t stride = 1;  ///< One tile in this many.
  uint32_t tiles = 0;
  bool fine = false;
  float* scores = nullptr;  ///< [query][sample]

  static constexpr int kFineRows = 4;

  NEARSIDE_ANYWHERE uint32_t per_query() const {
    return tiles * (fine ? kTileRows / kFineRows : stride == 1 ? kGroupsPerTile : 1);
  }
};

/// For each query, the groups with a row whose bound is at least the query's threshold, unordered.
struct CandidateLists {
  float* thresholds = nullptr;
  uint32_t* counts = nullptr;  ///< Zero at the start. What goes past `capacity` is counted and lost.
  uint32_t capacity = 0;
  Candidates* lists = nullptr;
};

/// One query in one cell, about whose centre it is coded.
struct alignas(16) CellVisit {
  uint32_t query;
  uint32_t first_sample;  ///< Where the cell's samples start among the query's.
  float offset;           ///< At most that of its QueryBounds, as the next is at most 1 / slope.
  float factor;

#ifdef __CUDACC__
  /// Scores of different cells compare only as this, which is at least minus the cost of a row with that bound.
  __device__ float merit(float score) const { return __fmul_ru(__fsub_ru(score, offset), factor); }
#endif
};

/// The work of one block in a store with cells: some visits to a cell, and some of its tiles.
struct alignas(16) CellItem {
  uint32_t first_visit;
  uint32_t visits;
  uint32_t first_tile;  ///< Where the cell starts in the order of the tiles.
  uint32_t stride;      ///< A turn takes one tile in this many.
  uint32_t first_turn;
  uint32_t end_turn;
};

struct CellItems {
  CellItem* items = nullptr;
  uint32_t* counters = nullptr;  ///< The items, and those taken after each block's first. Zero at the start.
};

struct Screen {
  StoreView store;
  QueryView queries;
  ScreenShape shape;
  uint32_t slices = 0;  ///< Blocks that share the rows for the same queries.
  Samples samples;
  CandidateLists candidates;

  // For a store with cells. The codes and bounds of `queries` are then those of the visits, and samples, thresholds and
  // candidates are merits.
  const CellVisit* visits = nullptr;
  const uint32_t* order = nullptr;  ///< The tiles, cell by cell.
  CellItems work = {};
};

/// Must precede the first launch of `loop` on the current device.
void load_screen_kernels(Runtime& runtime, MainLoop loop, size_t max_shared_bytes);

void launch_screen_samples(const KernelQueue& queue, const Screen& screen);
void launch_screen_candidates(const KernelQueue& queue, const Screen& screen);

/// The same for a store with cells, with `slices` blocks in all.
void load_cell_screen_kernels(Runtime& runtime, MainLoop loop, size_t max_shared_bytes);
void launch_cell_samples(const KernelQueue& queue, const Screen& screen);
void launch_cell_candidates(const KernelQueue& queue, const Screen& screen);

}  // namespace nearside::gpu
