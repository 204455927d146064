// Finds the fastest nprobe or efSearch, and k_factor, that reach a target recall.
#pragma once

#include "core/serving/index.hpp"

namespace nearside {

struct TuningGoal {
  Rows queries;
  int64_t k = 0;
  double recall = 0;
  /// Gives the true neighbours, by cosine if the index ranks so. If null, the index's own float32 rows do.
  const Index* exact = nullptr;
  CallOptions options;
};

struct Tuning {
  int64_t probes = 0;       ///< nprobe, or efSearch for a graph; 0 for other indexes.
  float rerank_factor = 0;  ///< k_factor; 0 if the index does not re-rank.
  double recall = 0;
  double seconds = 0;  ///< For all the queries.
};

/// For each re-rank factor, bisects for the fewest probes that reach the goal, and times those. If no settings reach
/// it, returns those that come nearest. It leaves the index's own settings alone.
Tuning tune(const Index& index, const TuningGoal& goal);

}  // namespace nearside
