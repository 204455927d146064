#include "core/store/cell_layout.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/base/float_mode.hpp"

namespace nearside {
namespace {

constexpr float kFar = std::numeric_limits<float>::infinity();

// All of these are ratios of squared distances.
constexpr float kTrimmed = 4;               // Rows beyond this many times the median do not count for the root.
constexpr float kUneven = 2.5F * 2.5F;      // A row this far out would make its tile's codes too coarse.
constexpr float kTypicalLow = 0.6F * 0.6F;  // Bin 0. Each further bin spans a factor of 2 in distance.
constexpr float kTypicalHigh = 1.5F * 1.5F;
constexpr float kResolution = 30;  // A bound is off by about a thirtieth of the squared distance from the centre.
constexpr float kTighter = 6;      // How much better than that a new cell serves its rows.
constexpr float kReach = 3;        // Of a cell, against its farthest sampled row.
constexpr float kBadlyServed = 16;

constexpr size_t kMinStrays = 3;   // Among the probes, unless one is badly served. Ordinary data has a few by chance.
constexpr size_t kMinMembers = 6;  // Sampled rows of a cell.
constexpr double kMinCellRows = 384;  // Fewer would leave too much of its tiles empty.
/// Cells cost a search some launches. They pay once this share of the rows would otherwise survive the screen.
constexpr double kMinSurvivors = 1.0 / 2000;

float quantile(std::vector<float> values, double share) {
  const auto nth = values.begin() + static_cast<ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, nth);
  return *nth;
}

std::vector<float> distances_to(const float* centre, const RowSample& sample, std::span<const uint32_t> rows) {
  std::vector<float> distances(rows.size());
  std::ranges::transform(rows, distances.begin(), [&](uint32_t row) {
    return squares_up_to(sample.row(row), centre, sample.geometry.pitch, kFar);
  });
  return distances;
}

/// The mean of some rows, and then their mean distance from it in each dimension.
std::vector<float> centre_and_spread(const RowSample& sample, std::span<const uint32_t> rows) {
  const size_t pitch = sample.geometry.pitch;
  std::vector<float> both(2 * pitch);
  const auto average = [&](size_t to, auto measure) {
    std::vector<double> sums(pitch);
    for (const uint32_t row : rows) {
      for (size_t i = 0; i < pitch; ++i) sums[i] += measure(i, double{sample.row(row)[i]});
    }
    for (size_t i = 0; i < pitch; ++i)
      both[to + i] = static_cast<float>(
          std::min<double>(sums[i] / static_cast<double>(rows.size()), std::numeric_limits<float>::max()));
  };
  average(0, [](size_t /*i*/, double value) { return value; });
  average(pitch, [&](size_t i, double value) { return std::abs(value - both[i]); });
  return both;
}

/// The median of a few rows in each dimension, which wild rows cannot drag away from the others.
std::vector<float> rough_centre(const RowSample& sample) {
  std::vector<float> centre(sample.geometry.pitch);
  std::vector<float> column(std::min<size_t>(sample.size(), 15));
  for (size_t i = 0; i < centre.size(); ++i) {
    for (size_t row = 0; row < column.size(); ++row) column[row] = sample.row(row)[i];
    std::ranges::nth_element(column, column.begin() + std::ssize(column) / 2);
    centre[i] = column[column.size() / 2];
  }
  return centre;
}

/// A sampled row whose centre is too far away for codes to tell its neighbours apart.
struct Stray {
  uint32_t row;
  float cover;  ///< The squared distance within which it wants a centre.
  bool badly;
};

std::vector<Stray> find_strays(const CellTable& table, const RowSample& sample, std::span<const float> neighbours,
                               std::vector<size_t>& members) {
  constexpr size_t kEach = CellLayout::kNeighbours + 1;
  members.assign(table.cells, 0);
  std::vector<Stray> strays;
  for (uint32_t row = 0; row < neighbours.size() / kEach; ++row) {
    const CellChoice choice = table.place(sample.row(row));
    ++members[choice.cell];
    const float last = neighbours[row * kEach + kEach - 1];
    const float resolved = kResolution * (last - neighbours[row * kEach + 1]);
    // No centre can be much nearer than the neighbours are. Equal rows want a cell that has nothing else.
    const float served = std::max(2 * last, resolved);
    const bool has_equals = last == 0 && (choice.cell == 0 || table.reach(choice.cell) != 0);
    if (has_equals || choice.distance > served)
      strays.push_back(
          {row, std::max(2 * last, resolved / kTighter), has_equals || choice.distance > kBadlyServed * served});
  }
  return strays;
}

struct Cluster {
  bool equal = false;               ///< Whether it takes only rows that equal its seed.
  std::vector<uint32_t> rows = {};  ///< The first is its seed.
  size_t badly_served = 0;
};

/// Each stray joins the first cluster whose seed covers it, or else starts one. The largest come first.
std::vector<Cluster> cluster(std::vector<Stray> strays, const RowSample& sample) {
  std::ranges::stable_sort(strays, {}, &Stray::cover);
  std::vector<Cluster> clusters;
  for (const Stray& stray : strays) {
    auto home = std::ranges::find_if(clusters, [&](const Cluster& each) {
      return each.equal == (stray.cover == 0) && squares_up_to(sample.row(stray.row), sample.row(each.rows[0]),
                                                               sample.geometry.pitch, stray.cover) <= stray.cover;
    });
    if (home == clusters.end()) home = clusters.insert(home, {stray.cover == 0});
    home->rows.push_back(stray.row);
    home->badly_served += stray.badly ? 1 : 0;
  }
  std::ranges::stable_sort(clusters, std::greater(), [](const Cluster& each) { return each.rows.size(); });
  return clusters;
}

/// A query in a cluster has all its rows as survivors. Queries need not be like the rows, so one cluster that is badly
/// served is reason enough.
bool pays(std::span<const Cluster> clusters, size_t sampled) {
  double survivors = 0;
  for (const Cluster& each : clusters)
    survivors += std::pow(static_cast<double>(each.rows.size()) / static_cast<double>(sampled), 2);
  return survivors >= kMinSurvivors ||
         std::ranges::any_of(clusters, [](const Cluster& each) { return each.badly_served >= 2 * kMinMembers; });
}

}  // namespace

void CellLayout::find_bins(std::span<const CellChoice> choices, std::span<uint32_t> bins) const {
  // The bits of a float are nearly its logarithm. A factor of 2 in distance is 2 in the exponent of its square.
  constexpr int kOctaveBits = 24;
  const auto low = std::bit_cast<uint32_t>(kTypicalLow * typical());
  const auto high = std::bit_cast<uint32_t>(kTypicalHigh * typical());
  const uint32_t last_cell = cells() - 1;
  std::ranges::transform(choices, bins.begin(), [=](const CellChoice& choice) {
    const auto bits = std::bit_cast<uint32_t>(choice.distance);
    const uint32_t longer =
        std::min(((bits - high) >> kOctaveBits) + 1, kRootBins / 2 - 1) * static_cast<uint32_t>(bits > high);
    const uint32_t shorter =
        std::min(((low - bits) >> kOctaveBits) + kRootBins / 2, kRootBins - 1) * static_cast<uint32_t>(bits < low);
    const auto in_cell = static_cast<uint32_t>(choice.cell > 0);
    return in_cell * (kRootBins + std::min(choice.cell, last_cell)) + (1 - in_cell) * (longer + shorter);
  });
}

bool CellLayout::needs_sorting(float norm) const {
  return !empty() && (cells() > 1 || norm * norm > kUneven * typical());
}

void CellLayout::set_cell(uint32_t cell, std::span<const float> centre_and_spread, float reach) {
  const auto start = static_cast<ptrdiff_t>(cell * centre_and_spread.size());
  if (cell == cells()) {
    values_.insert(values_.begin() + start, centre_and_spread.size(), 0);
    values_.push_back(0);
  }
  std::ranges::copy(centre_and_spread, values_.begin() + start);
  values_[values_.size() - cells() + cell] = reach;
}

std::optional<CellLayout> CellLayout::with_better_root(const RowSample& sample) const {
  const DefaultFloatMode mode;
  const int pitch = sample.geometry.pitch;
  std::vector<uint32_t> rows(std::min<size_t>(sample.size(), kRootSampleRows));
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<float> distances = distances_to(rough_centre(sample).data(), sample, rows);
  const float limit = kTrimmed * quantile(distances, 0.5);
  std::vector<uint32_t> near = rows;
  std::erase_if(near, [&](uint32_t row) { return distances[row] > limit; });
  std::vector<float> root = centre_and_spread(sample, near);

  distances = distances_to(root.data(), sample, rows);
  std::erase(distances, 0.0F);
  const float median = distances.empty() ? 0 : quantile(distances, 0.5);
  // The spread sets a floor under a query's scale. Uneven rows get sorted, and then it has to suit the shortest.
  if (!distances.empty() && quantile(distances, 0.98) > kUneven * median) {
    const float share = std::sqrt(std::min(quantile(distances, 0) / median, 1.0F));
    for (float& spread : std::span(root).subspan(pitch)) spread *= share;
  }

  // Two fits of the same data differ by about a fiftieth of the median, and the medians of uneven data by a third.
  const bool differs = empty() || 8 * squares_up_to(root.data(), values_.data(), pitch, kFar) > median ||
                       median > 2 * typical() || typical() > 2 * median;
  if (!differs) return std::nullopt;
  CellLayout fitted(values_, pitch);
  fitted.set_cell(0, root, median);
  return fitted;
}

std::optional<CellLayout> CellLayout::with_more_cells(const Survey& survey, const std::vector<bool>& occupied) const {
  const DefaultFloatMode mode;
  std::vector<size_t> members;
  Neighbourhoods seen = survey(kProbes);
  std::vector<Stray> strays = find_strays(table(), seen.rows, seen.distances, members);
  if (strays.size() < kMinStrays && std::ranges::none_of(strays, &Stray::badly)) return std::nullopt;
  seen = survey(SIZE_MAX);
  const RowSample& sample = seen.rows;
  strays = find_strays(table(), sample, seen.distances, members);
  const size_t min_members = std::max(
      kMinMembers,
      static_cast<size_t>(kMinCellRows * static_cast<double>(sample.size()) / static_cast<double>(sample.stored)));
  std::vector<Cluster> clusters = cluster(std::move(strays), sample);
  std::erase_if(clusters, [&](const Cluster& each) { return each.rows.size() < min_members; });
  if (!pays(clusters, sample.size())) return std::nullopt;

  CellLayout more = *this;
  for (uint32_t cell = 1; cell < cells(); ++cell) {
    if (members[cell] < min_members / 3) more.values_[values_.size() - cells() + cell] = -1;
  }
  uint32_t cell = 0;
  for (const Cluster& each : clusters) {
    for (++cell; cell < cells() && occupied[cell];) ++cell;
    if (cell >= kMaxCells) break;
    const std::vector<float> centre = centre_and_spread(sample, each.rows);
    more.set_cell(cell, centre, kReach * std::ranges::max(distances_to(centre.data(), sample, each.rows)));
  }
  return more;
}

}  // namespace nearside
