// The size of an IVF search, by which both its plan and its scratch go.
#pragma once

#include <algorithm>
#include <cmath>

#include "gpu/ivf/list_plan.hpp"

namespace nearside::gpu {

/// Whether every mask is known to have all its rows scanned, so that no centroid need be looked at.
inline bool takes_all_rows(const ListShape& shape) {
  return shape.masks.count > 0 && shape.masks.most <= shape.scan.budget.all_rows;
}

inline uint32_t gathered_pages(const ListShape& shape) { return std::max(ceil_div(shape.masks.most, kPageRows), 1U); }

/// The lists that a batch's kernels see, and a high estimate of what one query scans in them.
struct ListLoad {
  uint32_t masks;
  size_t lists;
  uint32_t max_probes;
  size_t all_pages;
  double probes;
  double pages;
  double rows;
  double visits;  ///< To a list, on average.
  double floats;

  ListLoad(const ListShape& shape, uint32_t batch, const ListPath& path)
      : masks(std::min(shape.masks.count, batch)),
        lists(size_t{path.gathers ? 1 : shape.lists} * std::max(masks, 1U)),
        max_probes(shape.scan.probes),
        all_pages(size_t{path.gathers ? gathered_pages(shape) : shape.scan.pages} * std::max(masks, 1U)),
        probes(shape.scan.probes),
        pages(shape.scan.max_pages),
        rows(pages * kPageRows) {
    if (masks > 0) {
      const double kept = std::max(shape.masks.mean, 1.0);
      const double share = kept / std::max<double>(shape.scan.rows, kept);
      rows = std::min(rows, kept);
      max_probes = path.gathers ? 1
                                : std::min(std::clamp(shape.masks.most, std::max(path.near_probes, 1U), shape.lists),
                                           path.max_probes);
      probes = std::min<double>(probes / share, max_probes);
      pages = path.gathers ? gathered_pages(shape)
                           : std::min<double>(pages / share, shape.scan.pages) * (1 - std::pow(1 - share, kPageRows));
    }
    visits = batch * probes / static_cast<double>(lists);
    floats = batch * rows * shape.search.geometry.pitch;
  }
};

/// A list has an item for each run of its pages and each full group of visits, and for one group more.
inline size_t max_items(const ListLoad& load, const ListPlan& plan, const ItemShape& items) {
  if (items.pages == 0) return 0;
  const size_t runs = size_t{plan.batch} * (plan.max_pages / items.pages + std::min(load.max_probes, plan.max_pages));
  return std::max<size_t>(std::min(load.all_pages / items.pages + load.lists, runs) + runs / items.visits, 1);
}

}  // namespace nearside::gpu
