// Proposes an index for a number of rows, a memory budget and a recall.
#pragma once

#include <string>

#include "core/serving/index.hpp"

namespace nearside {

struct Need {
  int64_t rows = 0;
  int64_t k = 10;
  double recall = 0;
  size_t memory = kUnlimited;  ///< In the back end's memory, beside what its budget and its size allow.
};

struct Advice {
  std::string description;
  int64_t probes = 0;       ///< A first nprobe; 0 if the index is not IVF.
  float rerank_factor = 0;  ///< 0 if the index does not re-rank.
  Footprint footprint = {};
  double recall = 0;  ///< With enough probes: on the sample, or without one by a rule of thumb.
};

/// For vectors of the dimension and metric of `like`, on its back end. The index is the first in an order of speed that
/// fits and reaches the recall with some to spare, or else that with the best recall. Throws over_budget if none fits.
/// `sample` may have no rows.
Advice advise(const Engine& like, const Need& need, const Rows& sample, const CallOptions& options);

/// Says what would fit in place of `rows` rows in this index, as the end of a message.
std::string what_would_fit(const Engine& engine, int64_t rows);

}  // namespace nearside
