// How a store groups its rows so that an int8 screen can tell them apart. No result depends on anything here.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/backend/cell_table.hpp"
#include "core/backend/tiles.hpp"

namespace nearside {

/// Padded rows of a store, on the host. Any first part of them is a sample too.
struct RowSample {
  std::vector<float> values;
  Geometry geometry;
  int64_t stored = 0;  ///< The rows that they were drawn from.

  size_t size() const { return values.size() / geometry.pitch; }
  const float* row(size_t i) const { return &values[i * geometry.pitch]; }
};

/// The centres of a store's cells. A cell's centre never moves while it has rows, apart from the root's.
///
/// The rows of a tile share a bin: a cell, or within the root a class of distances from its centre.
class CellLayout {
 public:
  /// Enough that the root's centre is off by a small share of the spread.
  static constexpr int64_t kRootSampleRows = 256;
  static constexpr int kNeighbours = 8;
  static constexpr size_t kProbes = 1024;    ///< Rows that are looked at before the whole sample is.
  static constexpr uint32_t kRootBins = 64;  ///< Bin 0 has the typical distances, and the rows not yet sorted.
  static constexpr uint32_t kBins = kRootBins + kMaxCells;

  /// The first rows of a sample, and for each its squared distances to the kNeighbours + 1 nearest of the whole sample,
  /// itself included.
  struct Neighbourhoods {
    RowSample rows;
    std::vector<float> distances;
  };
  /// Gives up to `count` rows.
  using Survey = std::function<Neighbourhoods(size_t count)>;

  CellLayout() = default;
  /// From the values of its table.
  CellLayout(std::vector<float> values, int pitch) : values_(std::move(values)), pitch_(pitch) {}

  bool empty() const { return values_.empty(); }
  uint32_t cells() const { return static_cast<uint32_t>(values_.size() / CellTable::size(1, pitch_)); }
  const std::vector<float>& values() const { return values_; }
  CellTable table() const { return {values_.data(), cells(), pitch_}; }

  static uint32_t cell_of(uint32_t bin) { return bin < kRootBins ? 0 : bin - kRootBins; }
  void find_bins(std::span<const CellChoice> choices, std::span<uint32_t> bins) const;
  /// Whether new rows, the farthest of which is `norm` from the root's centre, may belong in other bins than 0.
  bool needs_sorting(float norm) const;

  /// With a root that is fitted to the sample, unless codes about the present one are nearly as fine.
  std::optional<CellLayout> with_better_root(const RowSample& sample) const;

  /// With more cells, if some rows lie so close together, for their distance from their centre, that codes cannot
  /// separate them. It closes cells that few rows are in, and reuses those that are not `occupied`.
  std::optional<CellLayout> with_more_cells(const Survey& survey, const std::vector<bool>& occupied) const;

 private:
  /// The median squared distance from the root's centre. It takes the place of the root's reach.
  float typical() const { return table().reach(0); }
  /// Appends the cell if it is the next.
  void set_cell(uint32_t cell, std::span<const float> centre_and_spread, float reach);

  std::vector<float> values_;
  int pitch_ = 0;
};

}  // namespace nearside
