// Decides how a search of inverted lists runs. Host arithmetic alone: no choice here can change a result.
#pragma once

#include "core/backend/operations.hpp"
#include "gpu/flat/workspace.hpp"
#include "gpu/ivf/list_search.hpp"

namespace nearside::gpu {

/// The masks of a search that probes on.
struct MaskShape {
  uint32_t count = 0;      ///< Of different ones, with no mask as one more.
  uint32_t most = 0;       ///< At least the live rows that any keeps.
  double mean = 0;         ///< About those that a query's keeps.
  double most_probes = 0;  ///< About the lists that a query takes, under the mask for which they are most.
};
MaskShape mask_shape(std::span<const RowMask> masks, const ListScan& scan, uint32_t lists);

struct ListShape {
  SearchShape search;
  uint32_t lists = 0;
  ListScan scan;
  int int8_width = 0;  ///< As in a ListsView.
  MaskShape masks = {};
  bool rabitq = false;
  bool rotates = false;   ///< Whether the queries have yet to be rotated.
  bool measures = false;  ///< Whether the lists are given, or are chosen by another metric than their own.
};

/// The kernels that a search runs.
struct ListPath {
  ListScreen screen = ListScreen::none;
  bool chooses = false;  ///< Whether choose_lists picks the lists, or else a search of the centroids.
  bool gathers = false;  ///< Whether each mask's rows become one list. Only with no screen, or the int8 one by list.
  bool defers = false;   ///< Whether the fp16 screen follows the int8 one by list.

  // Under masks whose rows are not gathered.
  uint32_t near_probes = 0;  ///< If not 0, the lists that a search of the centroids finds before any are chosen.
  uint32_t max_probes = UINT32_MAX;  ///< That a query has room for. At least `near_probes`.

  /// If not 0, a search of the centroids is not Flat's but their fp16 screen, with groups of so many.
  uint32_t centroid_group_rows = 0;
  bool ranks_by_warp = false;  ///< Only after a screen, and with no mask that probes on.
  /// If not 0, the Shifts::pages. Only for a screen by list, where a search of the centroids alone finds the lists.
  uint32_t shift_pages = 0;

  bool searches_centroids() const { return !chooses || near_probes > 0; }
};

struct ListPlan {
  ListPath path;
  uint32_t batch = 1;
  uint32_t piece = 1;      ///< Queries that are uploaded and find their lists at a time.
  uint32_t max_pages = 0;  ///< Of a query that is screened.
  uint32_t shifts = 1;
  int int8_width = 0;  ///< 0 if no screen reads int8.
  ItemShape int8_items;
  ItemShape half_items;
  ItemShape sign_items;
  uint32_t seed_pages = 0;       ///< As in a SignScan.
  uint32_t scan_blocks = 0;      ///< For each query, in the int8 screen by query.
  uint32_t slices = 1;           ///< Blocks that rank for one query.
  uint32_t deferred_slices = 0;  ///< The same for a deferred query; 0 if none is deferred.
  uint32_t rank_threads = 0;
  SearchShape centroid_shape;
  SearchPlan centroid_plan;  ///< If the path has Flat search them.
};

/// The ListsView::int8_width of float32 rows of `dim` dimensions.
int int8_width_for(int dim);
/// The most dynamic shared memory that a plan gives the int8 screen by list.
size_t max_int8_shared_bytes(const Card& card);

/// The quickest plan whose workspace fits `room` bytes, or if none does the smallest.
ListPlan plan_lists(const ListShape& shape, const Card& card, size_t room);
/// The plan for one path and batch. Of `room` it heeds only the share of the centroids' search.
ListPlan plan_list_path(const ListShape& shape, const Card& card, const ListPath& path, uint32_t batch, size_t room);

/// The scratch of one IVF search.
struct ListWorkspace {
  /// With a null `block`, only `bytes` means anything.
  ListWorkspace(const ListShape& shape, const ListPlan& plan, std::byte* block);

  size_t bytes = 0;
  Staging staging;
  std::byte* centroid_block = nullptr;  ///< For a Workspace.
  float* rotated = nullptr;             ///< A piece of the queries, if they are rotated here.
  ListSearch search;                    ///< Its sizes and scratch.
};

}  // namespace nearside::gpu
