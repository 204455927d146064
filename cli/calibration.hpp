// For build --recall: choosing the index, and then its settings from the vectors themselves.
#pragma once

#include "cli/index.hpp"
#include "cli/options.hpp"

namespace nearside::cli {

/// Throws unless some index fits and reaches the recall on `sample`.
nearside_advice choose_index(const Options& options, const VectorFile& vectors, std::span<const float> sample);

struct Calibration {
  std::string settings;
  double recall = 1;
};

/// Gives a full index the fewest probes with which some of its vectors find their neighbours, themselves apart. The
/// true ones come from one more pass over the file.
Calibration calibrate(Index& index, const Options& options, VectorFile& vectors, const Index::IdSource& ids,
                      const nearside_advice& advice, int64_t lists);

}  // namespace nearside::cli
