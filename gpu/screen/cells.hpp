// What comes before the screen in a store with cells: the tiles are put in order of their cells, each query picks the
// cells that may hold its results, and it is coded about the centre of each.
#pragma once

#include "gpu/screen/screen.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

/// Of the tiles that have a row which the search may return. Zero at the start.
struct alignas(16) CellFacts {
  uint32_t tiles;
  uint32_t rows;
  float radius;  ///< At least the distance from the centre to each row. 0 only if all are the centre.
  uint32_t visits;
  uint32_t first_tile;
  uint32_t stride;    ///< One tile in this many is sampled.
  float centre_norm;  ///< At least the centre's length.
};

struct CellSearch {
  SearchContext context;
  uint32_t k = 0;
  uint32_t min_sampled_tiles = 0;  ///< Of a cell that has so many.
  uint32_t max_stride = 0;
  uint32_t block_visits = 0;  ///< The most in an item.
  uint32_t wanted_items = 0;  ///< About how many the work is cut into.

  CellFacts* facts = nullptr;      ///< Null where every query visits every cell, and nothing is sampled.
  uint32_t* tickets = nullptr;     ///< For each tile, its place in its cell.
  uint32_t* least_keys = nullptr;  ///< For each tile whose rows are its centre.
  uint32_t* order = nullptr;
  uint32_t* mask = nullptr;  ///< The shared mask, less the equal rows that cannot be results.

  uint32_t cell_visits = 0;  ///< The room for each cell's visits, in whole query tiles.
  CellVisit* visits = nullptr;
  QueryBounds* visit_bounds = nullptr;
  int8_t* visit_codes = nullptr;
  uint32_t* made = nullptr;        ///< The numbers of the visits, in any order.
  uint32_t* made_count = nullptr;  ///< Zero at the start.

  float* thresholds = nullptr;  ///< For each query, a merit that k rows reach, or minus infinity.
  uint32_t* sample_counts = nullptr;
  CellItems sampling;
  CellItems screening;
};

/// Sets `facts`, `order` and `mask`.
void launch_order_tiles(const KernelQueue& queue, const CellSearch& search);
/// Makes the visits, but for their codes and bounds, and sets `thresholds` and `sample_counts`.
void launch_choose_cells(const KernelQueue& queue, const CellSearch& search);
/// Completes the visits, with `blocks` blocks, and makes the items. A query that one of its visits cannot be screened
/// for becomes too_large.
void launch_code_visits(const KernelQueue& queue, const CellSearch& search, uint32_t blocks);

}  // namespace nearside::gpu
