#include "core/store/centering.hpp"

#include <algorithm>
#include <cmath>

#include "core/base/float_mode.hpp"

namespace nearside {

HostCentering HostCentering::fit(std::span<const float> rows, int dim) {
  const DefaultFloatMode mode;
  const size_t width = dim;
  const size_t count = rows.size() / width;
  const size_t groups = std::min<size_t>((count + 7) / 8, 15);
  const auto median_of_means = [&](auto measure) {
    std::vector<double> means(groups * width);
    for (size_t row = 0; row < count; ++row) {
      const size_t group = row % groups;
      const size_t members = (count - group + groups - 1) / groups;
      const double share = 1 / static_cast<double>(members);
      for (size_t i = 0; i < width; ++i) means[group * width + i] += share * measure(i, double{rows[row * width + i]});
    }
    std::vector<float> medians(width);
    std::vector<double> column(groups);
    for (size_t i = 0; i < width; ++i) {
      for (size_t group = 0; group < groups; ++group) column[group] = means[group * width + i];
      std::ranges::nth_element(column, column.begin() + std::ssize(column) / 2);
      medians[i] = static_cast<float>(column[groups / 2]);
    }
    return medians;
  };
  HostCentering fitted;
  fitted.centre = median_of_means([](size_t /*i*/, double value) { return value; });
  fitted.spread = median_of_means([&](size_t i, double value) { return std::abs(value - fitted.centre[i]); });
  return fitted;
}

bool HostCentering::improves_on(const HostCentering& old) const {
  double moved = 0;
  double squares = 0;
  double old_squares = 0;
  for (size_t i = 0; i < centre.size(); ++i) {
    moved += (double{centre[i]} - old.centre[i]) * (double{centre[i]} - old.centre[i]);
    squares += double{spread[i]} * spread[i];
    old_squares += double{old.spread[i]} * old.spread[i];
  }
  // Two fits of the same data differ by about a fiftieth of `squares`.
  return 8 * moved > squares || squares > 2 * old_squares || old_squares > 2 * squares;
}

}  // namespace nearside
