// The nearest row of each of very many queries, as k-means and adds to inverted lists need it. The screen makes one
// pass with no sample: a query's threshold follows the best row that it has met so far.
#pragma once

#include "gpu/screen/screen.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

/// What one thread of the screen found for one query.
struct alignas(16) NearestList {
  float threshold;  ///< No row that it left out has a bound as high.
  float bound;      ///< The greatest of its candidates, lost ones among them.
  uint32_t count;   ///< What goes past the capacity is counted and lost.
};

struct Nearest {
  SearchContext context;             ///< Its store has no cells, dead rows or moved rows, and its queries no masks.
  Screen screen;                     ///< With one warpgroup for each query tile, and no samples or candidates.
  NearestList* lists = nullptr;      ///< [query][slice][group of a tile]
  Candidates* candidates = nullptr;  ///< [place][list]
  uint32_t capacity = 0;             ///< Of a list.
  uint32_t* counters = nullptr;      ///< For launch_code_points() to clear.
  uint32_t counter_count = 0;
  SlowQueries slow;
  Key* limits = nullptr;  ///< As in Refine.

  NEARSIDE_ANYWHERE uint32_t lists_per_query() const { return screen.slices * kGroupsPerTile; }
  NEARSIDE_ANYWHERE size_t list_count() const { return size_t{context.queries.count} * lists_per_query(); }
};

/// Must precede the first screen of `loop` on the current device.
void load_nearest_screen(Runtime& runtime, MainLoop loop, size_t max_shared_bytes);

/// As launch_prepare_queries(), for queries that are their own `vectors` already.
void launch_code_points(const KernelQueue& queue, const Nearest& nearest);
void launch_nearest_screen(const KernelQueue& queue, const Nearest& nearest);
/// Scores the candidates, and writes the result of each query whose best proves that its thresholds dropped nothing
/// better. The other queries are listed as slow.
void launch_nearest_refine(const KernelQueue& queue, const Nearest& nearest);

}  // namespace nearside::gpu
