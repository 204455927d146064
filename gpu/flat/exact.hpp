// The exact scan: scores every row in float32. It serves small stores, large k, and what no screen can narrow.
#pragma once

#include "gpu/device/kernel_queue.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

inline constexpr uint32_t kExactTeam = 8;  ///< Queries that share one pass over the rows.
inline constexpr uint32_t kExactBurst = 2 * kTileRows;

/// The blocks divide the work among themselves once they know how many queries there are, so the host need not.
struct ExactScan {
  SearchContext context;
  SlowQueries only;  ///< Unset for all queries.
  uint32_t blocks = 0;
  uint32_t max_slices = 0;   ///< Blocks that may share a query.
  KeySpace keys;             ///< Its `lists`, 1 or kExactTeam, is the size of a team of queries.
  MergeBuffer merge_buffer;  ///< blocks * lists * k keys and counters for blocks * lists queries, if max_slices > 1.
};
void launch_exact_scan(const KernelQueue& queue, const ExactScan& scan);

}  // namespace nearside::gpu
