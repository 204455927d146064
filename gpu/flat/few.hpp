// The screen for a few queries, which is bound by memory and by the number of launches.
#pragma once

#include "gpu/device/kernel_queue.hpp"
#include "gpu/screen/screen.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

inline constexpr uint32_t kFewQueries = 4;  ///< At most 4, since a block of the scan has a warp for each.
inline constexpr uint32_t kFewRefineThreads = 256;

struct FewSearch {
  SearchContext context;
  uint32_t scan_blocks = 0;       ///< From k to the number of tiles.
  uint32_t refine_blocks = 0;     ///< For each query.
  uint32_t cached_tiles = 0;      ///< About this many stay in the L2 cache for the next search.
  float* bounds = nullptr;        ///< [query][row of whole tiles]: the most that the row scores; NaN if it is excluded.
  Key* block_best = nullptr;      ///< [query][scan block]: the exact key of the block's most promising row.
  uint32_t max_survivors = 0;     ///< More than this count as the slow path.
  uint32_t* survivors = nullptr;  ///< One for each query, zero at the start.
  KeySpace keys;
  MergeBuffer merge_buffer;

  // For a store with cells, a query tile of visits to each. `bounds` then holds merits.
  const CellVisit* visits = nullptr;
  const QueryBounds* visit_bounds = nullptr;
  const int8_t* visit_codes = nullptr;
};

/// Reads the codes once and writes `bounds` and `block_best`.
void launch_few_scan(const KernelQueue& queue, const FewSearch& search);
/// Scores the rows whose bound is no worse than the k-th best of `block_best`, and writes the results.
void launch_few_refine(const KernelQueue& queue, const FewSearch& search);

}  // namespace nearside::gpu
