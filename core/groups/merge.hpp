#pragma once

#include <cstdint>
#include <span>

#include "core/base/rows.hpp"

namespace nearside {

/// Rows of k results on the host, each best first. An entry with the label -1 is no result.
struct ResultRows {
  const float* distances;
  const int64_t* labels;
};

/// Throws invalid_argument, naming the entry, unless each row of each part is best first.
void require_best_first(Metric metric, int64_t queries, int64_t k, std::span<const ResultRows> parts);

/// Writes the k best of all parts for each query. Of equal distances the lower label is first. `distances` may be null.
void merge_results(Metric metric, int64_t queries, int64_t k, std::span<const ResultRows> parts, float* distances,
                   int64_t* labels);

}  // namespace nearside
