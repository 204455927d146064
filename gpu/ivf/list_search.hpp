// A search of inverted lists.
//
// Each query's lists come from an exact search of the centroids, or from `rank_centroids` and `choose_lists`, which
// are quicker for a few queries and can probe on under a filter. A screen then notes three bounds for each query and
// page, and `rank_lists` scores in float32 the rows that those do not rule out. RaBitQ codes have scans of their
// own in place of those two steps.
#pragma once

#include "core/backend/pages.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

inline constexpr uint32_t kScreenPages = 4;   ///< Of one list, in a block of the fp16 screen.
inline constexpr uint32_t kTeamQueries = 16;  ///< In one fp16 tensor-core instruction.
inline constexpr int kHalfStep = 32;          ///< Dimensions that the fp16 screen takes at a time.

inline constexpr uint32_t kCentroidTile = 128;  ///< Queries, and centroids, in a block of the centroids' screen.

inline constexpr int kInt8Step = 64;              ///< Dimensions that the int8 screens take at a time.
inline constexpr int kMaxInt8Width = 3072;        ///< Wider queries would not fit shared memory in useful numbers.
inline constexpr uint32_t kInt8TeamQueries = 8;   ///< In one int8 tensor-core instruction.
inline constexpr uint32_t kInt8PassQueries = 32;  ///< Whose products with a page a warp holds at once.
inline constexpr uint32_t kMaxInt8ItemPages = 64;
inline constexpr size_t kInt8StaticBytes = 5 << 10;  ///< Shared memory of the int8 screen by list, beside its visits.
inline constexpr uint32_t kScanWarps = 4;            ///< In a block of the int8 screen by query.

inline constexpr uint32_t kSignsByQueryThreads = 256;
inline constexpr uint32_t kSignsByListThreads = 128;
inline constexpr uint32_t kSignsByListBlocksPerSm = 5;
inline constexpr uint32_t kSignTeamQueries = 8;
inline constexpr uint32_t kMaxSignItemVisits = 32;
inline constexpr uint32_t kMaxSignItemPages = 256;
inline constexpr size_t kSignsByListStaticBytes = 7 << 10;
inline constexpr size_t kMaxSignSharedBytes = 80 << 10;  ///< Dynamic. With the static part it fits every card.

enum class ListScreen : int {
  none,           ///< Every row is scored.
  half,           ///< Pages are decoded to fp16, once for many of the queries that probe them.
  int8_by_list,   ///< The pages' int8 copies, likewise.
  int8_by_query,  ///< Each query reads the int8 copies of its own lists.
  signs_by_list,  ///< These two are for RaBitQ.
  signs_by_query,
};

/// One probed list of one query. The pages of a query's lists are numbered consecutively from 0.
struct alignas(16) Probe {
  uint32_t directory;  ///< Index of the list's first page in the page directory.
  uint32_t rows;       ///< To scan.
  uint32_t end;        ///< The number after that of its last page.
  uint32_t ticket;     ///< Its place among the visits to the list, or kNoTicket if no screen is to take it.
};
inline constexpr uint32_t kNoTicket = ~0U;

struct alignas(16) QueryPlan {
  uint32_t probes;
  uint32_t pages;
  uint32_t first_bound;
  uint16_t shift;
  bool screened;
  bool deferred;  ///< Too many rows survived, so it is ranked again: by more blocks, or after the fp16 screen.
};

/// A Probe inverted: one query that probes a given list.
struct alignas(16) Visit {
  uint32_t query;
  uint32_t first;  ///< The query's number for the list's first page, plus its QueryPlan::first_bound.
  uint32_t pages;
  float distance;  ///< To the centroid.
};

/// The work of one block of a screen by list.
struct alignas(16) ScreenItem {
  uint32_t list;
  uint32_t first_page;
  uint32_t first_visit;
  uint32_t visits;
};

/// How a screen by list is cut into items.
struct ItemShape {
  uint32_t pages = 0;
  uint32_t visits = 0;
  uint32_t threads = 0;
  uint32_t blocks = 0;
};

struct HalfQuery {
  float unscale;  ///< From the half-precision values back to query - origin.
  ListBound bound;
};

struct alignas(16) Int8Query {
  float scale;   ///< From the 16-bit codes back to query - origin, rotated.
  float length;  ///< At least that of query - origin.
  ListBound bound;
};

/// Where the int8 screens find each page's copy.
struct Int8Pages {
  Page* pages = nullptr;
  size_t offset = 0;  ///< In a page's data.
  int width = 0;
  const float* inverse_norms = nullptr;  ///< As in a ListsView.

  /// A query's codes are two planes of bytes, high and low.
  NEARSIDE_ANYWHERE uint32_t query_bytes() const { return 2 * width; }
  /// Shared memory for each visit of an item: its codes, padded against bank conflicts, and its side of the bound.
  NEARSIDE_ANYWHERE uint32_t visit_bytes() const { return query_bytes() + 16 + 32; }
};

/// Lower bounds on a query's costs in a page. All zeros rules out nothing.
struct alignas(8) PageBounds {
  uint32_t best;    ///< ordered_bits() of the least, with its row in place of the last 5 bits.
  uint32_t others;  ///< How far above it the second and third are, in 13 bits each, and the second's row.
};

/// The live rows that each of a batch's different masks keeps, as lists that the screens and the ranking take in place
/// of the stored ones. Either each mask has every list, without the pages that it leaves empty, or its rows are
/// gathered into one list of full pages.
struct Selections {
  uint32_t capacity = 0;  ///< Masks; 0 if the search does not probe on.
  uint32_t entries = 0;   ///< Of the directory, for each mask.
  uint32_t splits = 1;    ///< Warps that share a stored list.

  // Null where all queries have one mask.
  uint32_t* leaders = nullptr;  ///< For each query, the first with its mask.
  uint32_t* numbers = nullptr;  ///< For each leader, that of its mask.
  const uint32_t** masks = nullptr;

  // These are adjacent, and zero at the start.
  uint32_t* totals = nullptr;     ///< The rows of each mask, and then the number of masks.
  uint32_t* rows = nullptr;       ///< [mask][stored list]
  uint32_t* live_rows = nullptr;  ///< Of each stored list.
  ListHead* heads = nullptr;      ///< Followed by one for each mask that spans all its entries.
  DirectoryEntry* directory = nullptr;
  Page* pages = nullptr;  ///< Of gathered rows, if they are screened.
  size_t zeroed_bytes = 0;

  uint32_t* slots = nullptr;  ///< If set, rows are gathered, and this has the stored slot of each.
  uint8_t* copies = nullptr;  ///< The data of `pages`.
  /// For a query whose one list has rows from all the stored ones: the key of the last centroid that it probes.
  Key* cutoffs = nullptr;

  NEARSIDE_ANYWHERE uint32_t number_of(uint32_t query) const {
    return leaders != nullptr ? numbers[leaders[query]] : 0;
  }
};

/// Each query's best centroids, in order. Under a wide mask they are usually all that it needs.
struct NearLists {
  uint32_t count = 0;
  int64_t* lists = nullptr;  ///< [query][count], like the next.
  float* distances = nullptr;
  uint32_t* unsettled = nullptr;  ///< The number of queries that need more, which is zero at the start, and then those.
};

/// A centroid's side of the bound.
struct CentroidSide {
  float bias;
  float length;  ///< At least that of centroid - origin.
};

/// The scratch of the fp16 screen of the centroids. Its bounds are those of pages of a few rows, called groups.
struct CentroidScreen {
  uint32_t group_rows = 0;  ///< 8 or 16.
  uint32_t groups = 0;
  uint16_t* halves = nullptr;  ///< half_width() for each column.
  CentroidSide* sides = nullptr;
  PageBounds* bounds = nullptr;  ///< [query of a piece][group]

  /// The centroids, padded to whole tiles.
  uint32_t columns() const { return groups * group_rows; }
};

/// The scratch of the RaBitQ scans.
struct SignScan {
  Key* limits = nullptr;        ///< For each query, at least its k-th best key so far.
  Key* best = nullptr;          ///< k for each query. Null unless the scan by list follows that by query.
  uint32_t seed_pages = 0;      ///< Of each query, that the scan by query then takes.
  uint32_t rounded_offset = 0;  ///< In the dynamic shared memory of the scan by query.
};

/// Where the bounds of max_pages for each query would not fit, queries reserve only those that they need, one after
/// another. Each run of so many `pages` is screened and ranked as a shift of its own, in the same memory. Uneven lists
/// mostly leave the later shifts empty.
struct Shifts {
  uint32_t count = 1;
  uint32_t pages = 0;
  uint32_t* reserved = nullptr;  ///< Pages so far, and zero at the start. Null with one shift.
  uint32_t current = 0;
};

struct ListSearch {
  SearchContext context;  ///< Its store holds the centroids.
  ListsView lists;
  uint32_t list_count = 0;  ///< Of `lists.heads`.
  ScanLimit limit;
  HammingFilter hamming;  ///< Its codes start with those of this batch.
  uint32_t nprobe = 0;
  ProbeBudget budget;
  Selections selections;
  NearLists near;
  CentroidScreen centroids;

  float* query_squares = nullptr;      ///< The squared length of query - origin, or NaN if the query is not finite.
  uint32_t* centroid_costs = nullptr;  ///< [query][stored list], in ordered bits. Null if nothing ranks the centroids.

  uint32_t probes = 0;        ///< The most that a query has room for.
  int64_t* probed = nullptr;  ///< [query][probe], like the next two.
  float* probe_distances = nullptr;
  Probe* plan = nullptr;
  QueryPlan* query_plans = nullptr;
  bool measure = false;  ///< Whether `probe_distances` must still be computed, in the lists' metric.

  // Each of these is null unless a screen needs it.
  uint32_t max_pages = 0;
  PageBounds* bounds = nullptr;  ///< max_pages for each query. In shifts, their `pages` and max_pages more.
  Shifts shifts;
  uint16_t* halves = nullptr;  ///< half_width() for each query.
  HalfQuery* half_queries = nullptr;
  Int8Pages int8;
  uint8_t* planes = nullptr;  ///< For each query and four dimensions, their high bytes and then their low ones.
  Int8Query* int8_queries = nullptr;
  uint32_t* visit_counts = nullptr;     ///< For each list, and then the totals of visits and items. Zero at the start.
  uint32_t* deferred_counts = nullptr;  ///< The same for the fp16 screen, if that is to follow. They are adjacent.
  uint32_t shift_counts = 0;  ///< How many those two have. Each shift has its own, and Shifts::reserved follows them.
  uint32_t* first_visits = nullptr;  ///< For each list, like the next.
  uint32_t* first_items = nullptr;
  Visit* visits = nullptr;
  ScreenItem* items = nullptr;
  ItemShape item_shape;
  SignScan signs;
  bool defers = false;
  bool only_deferred = false;

  uint32_t slices = 1;        ///< Blocks that rank for one query.
  uint32_t rank_threads = 0;  ///< 0 if a warp ranks each query. All must then be screened.
  KeySpace keys;
  MergeBuffer merge_buffer;

  NEARSIDE_ANYWHERE int half_width() const { return round_up(lists.quantizer.dim, kHalfStep); }
  NEARSIDE_ANYWHERE uint32_t stored_lists() const { return context.store.rows; }
  /// Whether the kernels at hand screen and rank a query.
  NEARSIDE_ANYWHERE bool takes(const QueryPlan& query) const {
    return query.shift == shifts.current && (query.deferred || !only_deferred);
  }
  /// Where a search of the centroids puts its results.
  NEARSIDE_ANYWHERE NearLists searched_lists() const {
    return near.count > 0 ? near : NearLists{probes, probed, probe_distances};
  }
  NEARSIDE_ANYWHERE float* vector(uint32_t query) const {
    return context.queries.vectors + size_t{query} * lists.quantizer.pitch();
  }
};

/// Some consecutive queries of a batch.
struct QueryPiece {
  ListSearch search;
  Rows source;  ///< With no data, the batch's vectors have them already.
  uint32_t first = 0;
};

/// Writes the queries' vectors, squares and codes. The first piece also clears the counters.
void launch_code_queries(const KernelQueue& queue, const QueryPiece& piece);
/// Fills the halves and sides of `search.centroids`. It must follow the launch_code_queries of a piece with data.
void launch_halve_centroids(const KernelQueue& queue, const ListSearch& search);
/// Writes the piece's searched_lists(). Unless those are NearLists, it then does what launch_plan_probes does.
void launch_screen_centroids(const KernelQueue& queue, const QueryPiece& piece);
/// With NearLists, this and launch_choose_lists take only the unsettled queries, and `piece` is the whole batch.
void launch_rank_centroids(const KernelQueue& queue, const QueryPiece& piece, uint32_t multiprocessors);
/// Fills `search.selections` from the stored lists.
void launch_select_rows(const KernelQueue& queue, const ListSearch& search);
/// Writes `probed` and `probe_distances`, in any order, and then does what launch_plan_probes does.
void launch_choose_lists(const KernelQueue& queue, const ListSearch& search, uint32_t multiprocessors);
/// The same for the queries whose NearLists are enough.
void launch_take_near_lists(const KernelQueue& queue, const ListSearch& search);
void launch_plan_probes(const KernelQueue& queue, const ListSearch& search);
void launch_invert_probes(const KernelQueue& queue, const ListSearch& search);
void launch_screen_halves(const KernelQueue& queue, const ListSearch& search);
/// `max_shared_bytes` must be the same in every call for a device.
void launch_screen_by_list(const KernelQueue& queue, const ListSearch& search, size_t max_shared_bytes);
/// The blocks must leave no warp more than 32 of `max_pages` pages.
void launch_screen_by_query(const KernelQueue& queue, const ListSearch& search, uint32_t blocks_per_query);
void launch_rank_lists(const KernelQueue& queue, const ListSearch& search);
/// Writes the results, unless launch_invert_probes and launch_signs_by_list are to follow.
void launch_signs_by_query(const KernelQueue& queue, ListSearch search);
void launch_signs_by_list(const KernelQueue& queue, const ListSearch& search);

}  // namespace nearside::gpu
