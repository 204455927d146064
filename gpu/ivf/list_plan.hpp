// Decides how a search of inverted lists runs. Host arithmetic alone: no choice here can change a result.
#pragma once

#include "core/backend/operations.hpp"
#include "gpu/flat/workspace.hpp"
#include "gpu/ivf/list_search.hpp"

namespace nearside::gpu {

struct ListShape {
  SearchShape search;
  uint32_t lists = 0;
  ListScan scan;
};

struct ListPlan {
  uint32_t batch = 1;
  uint32_t teams = 0;   ///< Groups of kTeamQueries queries per screen block; 0 skips the screen.
  uint32_t slices = 1;  ///< Blocks that rank for one query.
  SearchShape centroid_shape;
  SearchPlan centroid_plan;  ///< The coarse search, which splits `batch` into smaller batches.
};

/// The quickest plan whose workspace fits `room` bytes, or if none does the smallest.
ListPlan plan_lists(const ListShape& shape, const Card& card, size_t room);

/// The scratch of one IVF search.
struct ListWorkspace {
  /// With a null `block`, only `bytes` means anything.
  ListWorkspace(const ListShape& shape, const ListPlan& plan, std::byte* block);

  size_t bytes = 0;
  Staging staging;
  std::byte* centroid_block = nullptr;  ///< For a Workspace.
  float* vectors = nullptr;
  ListSearch search;  ///< Its sizes and scratch.
};

}  // namespace nearside::gpu
