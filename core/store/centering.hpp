#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace nearside {

/// The point about which a store's codes are taken, and the rows' typical distance from it in each dimension.
struct HostCentering {
  /// Enough that the centre is off by a small share of the spread.
  static constexpr int64_t kSampleRows = 256;

  std::vector<float> centre;
  std::vector<float> spread;

  /// From dense rows. It takes medians of means, so that a few wild rows do not drag the centre away from the others.
  static HostCentering fit(std::span<const float> rows, int dim);
  /// Whether codes taken about `old` would be clearly coarser than about this.
  bool improves_on(const HostCentering& old) const;
};

}  // namespace nearside
