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

/// Overlapping clusters in 24 dimensions, laid into `dim` with a little noise. Every `seed` has the same clusters.
inline support::Matrix embedded(int64_t rows, int dim, uint64_t seed) {
  constexpr int64_t kPart = 1'024;
  constexpr int kRank = 24;
  const support::Matrix centres = support::gaussian_matrix(2'000, kRank, 0);
  const support::Matrix axes = support::gaussian_matrix(kRank, dim, 1);
  support::Matrix points(rows, dim);
  support::on_all_cores((rows + kPart - 1) / kPart, [&](int64_t part) {
    support::Random random(support::Random(seed << 32 | part).bits());
    for (int64_t i = part * kPart; i < std::min(rows, (part + 1) * kPart); ++i) {
      float* point = points.row(i);
      std::generate_n(point, dim, [&] { return 0.3F * random.gaussian(); });
      const float* centre = centres.row(random.below(centres.rows));
      for (int r = 0; r < kRank; ++r) {
        const float weight = (centre[r] + 0.8F * random.gaussian()) * 12 / static_cast<float>(12 + r);
        std::transform(point, point + dim, axes.row(r), point,
                       [&](float sum, float axis) { return sum + weight * axis; });
      }
    }
  });
  return points;
}

}  // namespace nearside::bench
