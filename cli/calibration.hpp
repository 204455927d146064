// For build: choosing the index, and then its settings from the vectors themselves.
#pragma once

#include "cli/index.hpp"
#include "cli/options.hpp"

namespace nearside::cli {

/// Throws unless some index fits and reaches the recall on `sample`.
nearside_advice choose_index(const Options& options, const VectorFiles& vectors, std::span<const float> sample);

struct Calibration {
  std::string settings;
  double recall = 1;
};

/// Gives a full index the fewest probes with which some of its vectors find their neighbours, themselves apart. The
/// true ones come from one more pass over the file.
Calibration calibrate(Index& index, const Options& options, VectorFiles& vectors, const Index::IdSource& ids,
                      const nearside_advice& advice);

/// The same for an IVF index with no recall asked for. The goal is 0.95, or nearly what its codes allow if that is
/// less. With `choose_factor`, an index that re-ranks gets its factor too.
Calibration calibrate_by_default(Index& index, const Options& options, VectorFiles& vectors, const Index::IdSource& ids,
                                 bool choose_factor);

}  // namespace nearside::cli
