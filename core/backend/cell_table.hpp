// Which cell of a store a row belongs in. Kernels include this file too. No result depends on the choice.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/rows.hpp"

namespace nearside {

struct CellChoice {
  uint32_t cell = 0;
  float distance = 0;  ///< Squared, to its centre.
};

/// A centre and a spread for each cell, as StoreView::centering has them, and then a reach for each.
struct CellTable {
  const float* values = nullptr;
  uint32_t cells = 0;
  int pitch = 0;

  static constexpr size_t size(uint32_t cells, int pitch) { return size_t{cells} * (2 * pitch + 1); }

  NEARSIDE_ANYWHERE const float* centre(uint32_t cell) const { return values + size_t{2} * cell * pitch; }
  /// The squared distance within which a cell takes rows. It is negative for one that takes no more.
  NEARSIDE_ANYWHERE float reach(uint32_t cell) const { return centre(cells)[cell]; }

  /// A row goes to the nearest cell that reaches it, unless the root is nearer.
  NEARSIDE_ANYWHERE bool takes(uint32_t cell, float distance, const CellChoice& best) const {
    return distance <= reach(cell) && distance <= best.distance;
  }

  /// On the host, for a padded row.
  CellChoice place(const float* row) const;
};

/// The squared distance between padded rows, or something above `limit` as soon as it is sure to be.
float squares_up_to(const float* a, const float* b, int pitch, float limit);

}  // namespace nearside
