// A search of inverted lists, once the centroids have named each query's lists.
//
// For a batch, `invert` groups the queries by list, and `screen` decodes each page once for many queries, multiplies
// on tensor cores and notes each pair's three best bounds. `rank` then scores in float32 the rows that those do not
// rule out. A small call skips the first two, and `rank` scores every row.
#pragma once

#include "core/backend/pages.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

inline constexpr uint32_t kScreenPages = 4;   ///< Of one list, in a block of the screen.
inline constexpr uint32_t kTeamQueries = 16;  ///< In one tensor-core instruction.
inline constexpr int kHalfStep = 32;          ///< Dimensions that the screen takes at a time.

/// One probed list of one query. The pages of a query's lists are numbered consecutively from 0.
struct alignas(16) Probe {
  uint32_t directory;  ///< Index of the list's first page in the page directory.
  uint32_t rows;       ///< To scan.
  uint32_t end;        ///< The number after that of its last page.
  uint32_t ticket;     ///< Its place among the visits to the list.
};

/// A Probe inverted: one query that probes a given list.
struct alignas(16) Visit {
  uint32_t query;
  uint32_t first;  ///< The query's number for the list's first page.
  uint32_t pages;
  float distance;  ///< To the centroid.
};

/// The work of one block of the screen.
struct alignas(16) ScreenItem {
  uint32_t list;
  uint32_t first_page;
  uint32_t first_visit;
  uint32_t visits;
};

struct HalfQuery {
  float unscale;  ///< From the half-precision values back to query - origin.
  ListBound bound;
};

/// Lower bounds on a query's costs in a page. All zeros rules out nothing.
struct alignas(8) PageBounds {
  uint32_t best;    ///< ordered_bits() of the least, with its row in place of the last 5 bits.
  uint32_t others;  ///< How far above it the second and third are, in 13 bits each, and the second's row.
};

struct ListSearch {
  SearchContext context;  ///< Its store holds the centroids.
  ListsView lists;
  ScanLimit limit;
  HammingFilter hamming;  ///< Its codes start with those of this batch.
  uint32_t probes = 0;
  uint32_t max_pages = 0;
  int64_t* probed = nullptr;  ///< [query][probe], like the next two.
  float* probe_distances = nullptr;
  Probe* plan = nullptr;
  bool measure = false;  ///< Whether `probe_distances` must still be computed, in the lists' metric.

  // Null if nothing is screened.
  PageBounds* bounds = nullptr;  ///< max_pages for each query.
  uint16_t* halves = nullptr;    ///< half_width() for each query.
  HalfQuery* half_queries = nullptr;
  uint32_t* visit_counts = nullptr;  ///< For each list, and then the totals of visits and items. Zero at the start.
  uint32_t* first_visits = nullptr;  ///< For each list, like the next.
  uint32_t* first_items = nullptr;
  Visit* visits = nullptr;
  ScreenItem* items = nullptr;
  uint32_t teams = 0;  ///< Groups of kTeamQueries queries per item: 2 or 4.
  uint32_t screen_blocks = 0;

  uint32_t slices = 1;  ///< Blocks that rank for one query.
  uint32_t rank_threads = 0;
  KeySpace keys;
  MergeBuffer merge_buffer;

  NEARSIDE_ANYWHERE int half_width() const { return round_up(lists.quantizer.dim, kHalfStep); }
  NEARSIDE_ANYWHERE uint32_t list_count() const { return context.store.rows; }
};

void launch_plan_probes(const KernelQueue& queue, const ListSearch& search);
void launch_invert_probes(const KernelQueue& queue, const ListSearch& search);
void launch_screen_lists(const KernelQueue& queue, const ListSearch& search);
void launch_rank_lists(const KernelQueue& queue, const ListSearch& search);

}  // namespace nearside::gpu
