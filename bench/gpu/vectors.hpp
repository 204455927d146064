// Seeded vectors for benchmarks, made on all cores.
#pragma once

#include "tests/support/datasets.hpp"

namespace nearside::bench {

/// Points around 1,000 centres, each as far from its centre as the centres are from the origin. Every `seed` has the
/// same centres.
inline support::Matrix clustered(int64_t rows, int dim, uint64_t seed) {
  constexpr int64_t kPart = 1'024;
  const support::Matrix centres = support::gaussian_matrix(1'000, dim, 0);
  support::Matrix points(rows, dim);
  support::on_all_cores((rows + kPart - 1) / kPart, [&](int64_t part) {
    support::Random random(support::Random(seed << 32 | part).bits());
    for (int64_t i = part * kPart; i < std::min(rows, (part + 1) * kPart); ++i) {
      const float* centre = centres.row(random.below(centres.rows));
      for (int j = 0; j < dim; ++j) points.row(i)[j] = centre[j] + random.gaussian();
    }
  });
  return points;
}

}  // namespace nearside::bench
