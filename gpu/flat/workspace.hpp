#pragma once

#include <array>
#include <cstddef>

#include "core/base/bump_allocator.hpp"
#include "gpu/exact/exact.hpp"
#include "gpu/exact/minima.hpp"
#include "gpu/flat/few.hpp"
#include "gpu/flat/plan.hpp"
#include "gpu/flat/refine.hpp"
#include "gpu/screen/cells.hpp"

namespace nearside::gpu {

/// The scratch of one search of a store.
struct Workspace {
  /// With a null `block`, only `bytes` means anything.
  Workspace(const SearchShape& shape, const SearchPlan& plan, std::byte* block);

  size_t bytes = 0;
  Staging staging;
  QueryView queries;
  uint32_t* counters = nullptr;  ///< Every counter below lies in these, so that one kernel clears them.
  uint32_t counter_count = 0;

  // The kernels' arguments, but for what changes from batch to batch.
  CellSearch cells;  ///< Unset unless the store has cells, and the path has a screen.
  FewSearch few;
  TileMinima minima;
  Samples samples;
  Refine refine;
  ExactScan exact;
};

/// The part of a workspace that the exact scan takes.
size_t exact_scan_bytes(const SearchShape& shape, const SearchPlan& plan);

}  // namespace nearside::gpu
