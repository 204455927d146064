// How the CPU shares out a search of inverted lists. No choice here can change a result.
#pragma once

#include "core/backend/operations.hpp"
#include "cpu/base/best.hpp"

namespace nearside::cpu {

inline constexpr size_t kMaxFastScanTeam = 16;

struct ListVisit {
  uint32_t list;
  uint32_t query;
  uint32_t rows;
  uint32_t selection = 0;
};

struct ListPlan {
  int threads = 1;
  bool by_pages = false;  ///< Whether the threads share out the pages for all queries, or else the tiles.
  bool tabled = false;
  size_t team = 0;  ///< For fast-scan: the queries that take turns on some pages while those are in the cache.
  int64_t tile = 1;
  size_t keys = 0;        ///< For each query.
  uint32_t probes = 0;    ///< That the search of the centroids gives each query.
  size_t visits = 0;      ///< That a query is likely to make.
  size_t more_lists = 0;  ///< All of them if queries probe on, and otherwise 0.
  bool packed = false;    ///< Whether the rows that masks keep are scored in blocks that span pages.

  size_t max_visits() const { return tabled ? 0 : tile * visits + more_lists; }

  size_t likely_keys() const { return tabled && team == 0 ? keys + keys / 8 + 2 : 0; }
};

/// A thread's scratch.
struct ListScratch {
  ListScratch(const ListsView& view, const ListPlan& plan, std::byte* block);

  float* queries;
  int64_t* probed;
  float* probe_distances;
  ListVisit* visits;
  Key* further;
  Key* keys;
  Best* best;
  Key* likely;
  float* decoded;
  uint8_t* code;
  std::byte* table;
  size_t bytes;
};

/// `share` is that of the rows that masks keep if queries probe on, and otherwise 1.
ListPlan plan_lists(const ListsView& view, int64_t lists, const ListScan& scan, const Search& search, double share,
                    size_t room);

/// Adds to ivf_totals() the first `nprobe` lists of each query, which has `width` in `probed`.
void count_probes(const ListsView& view, const ListScan& scan, std::span<const int64_t> probed, size_t width);

}  // namespace nearside::cpu
