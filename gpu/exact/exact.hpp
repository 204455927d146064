// The exact scan: scores every row in float32. It serves small stores, large k, and what no screen can narrow.
#pragma once

#include "gpu/device/kernel_queue.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

inline constexpr uint32_t kExactTeam = 8;  ///< Queries that share one pass over the rows.
inline constexpr uint32_t kExactBurst = 2 * kTileRows;

/// Queries of a block of the tiled scan, like the rows that it takes at a time in float32.
inline constexpr uint32_t kProductQueries = 64;
inline constexpr int kMaxHalfWidth = 4096;    ///< The bound of the float16 screen is proved up to this.
inline constexpr int kMaxSharedHalves = 640;  ///< Up to this width, its queries fit in shared memory.

/// The scan of a screen's slow queries, as a tiled matrix product: in float16 where that narrows the rows, and
/// elsewhere in float32.
struct TiledScan {
  uint32_t blocks = 0;           ///< 0 if there is none.
  uint32_t max_items = 0;        ///< Teams of kProductQueries times slices. No fewer than the teams.
  KeySpace keys;                 ///< In scratch, a list for each query of a block.
  MergeBuffer pool;              ///< max_items * kProductQueries * k keys. A counter for each query.
  uint32_t* progress = nullptr;  ///< The items taken, and then each team's finished slices. Zero at the start.
  Key* limits = nullptr;         ///< Refine::limits, which the blocks lower.
  uint16_t* halves = nullptr;    ///< kProductQueries * width for each block, past kMaxSharedHalves.

  /// The fewest slices that leave few blocks idle in the last round.
  NEARSIDE_ANYWHERE uint32_t slices(uint32_t queries, uint32_t tiles) const {
    const uint32_t teams = ceil_div(queries, kProductQueries);
    const auto busy = [&](uint32_t count) {
      return static_cast<float>(teams * count) / static_cast<float>(round_up(teams * count, blocks));
    };
    uint32_t best = 1;
    for (uint32_t count = 2; teams * count <= max_items && count <= tiles && busy(best) < 0.97F; ++count) {
      if (busy(count) > busy(best)) best = count;
    }
    return best;
  }
};

/// The blocks divide the work among themselves once they know how many queries there are, so the host need not.
struct ExactScan {
  SearchContext context;
  SlowQueries only;  ///< Unset for all queries.
  uint32_t blocks = 0;
  uint32_t max_slices = 0;   ///< Blocks that may share a query.
  KeySpace keys;             ///< Its `lists`, 1 or kExactTeam, is the size of a team of queries.
  MergeBuffer merge_buffer;  ///< blocks * lists * k keys and counters for blocks * lists queries, if max_slices > 1.
  TiledScan tiled;
};
/// Must precede the first tiled scan on the current device.
void load_tiled_scan(Runtime& runtime);
void launch_tiled_scan(const KernelQueue& queue, const ExactScan& scan);
void launch_exact_scan(const KernelQueue& queue, const ExactScan& scan);

}  // namespace nearside::gpu
