#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/serving/engine.hpp"

namespace nearside {

struct RangeSearch {
  Rows queries;
  float radius = 0;                ///< A hit is strictly better than this, which is not NaN.
  std::span<const RowMask> masks;  ///< As in a Search.
  SearchParams params;
  CallOptions options;
};

/// The hits of each query in turn, best first.
struct RangeHits {
  std::vector<size_t> counts;
  std::vector<int64_t> labels;
  std::vector<float> distances;
};

/// Searches for the k best, and again with a larger k for the queries whose k-th is still a hit. So it is as exact as
/// the engine's search. Its scratch memory is at most proportional to the largest result of one query.
RangeHits search_range(const Engine& engine, const RangeSearch& search);

}  // namespace nearside
