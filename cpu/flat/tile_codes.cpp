// docs/cpu.md derives the terms and the constants.
#include "cpu/flat/tile_codes.hpp"

#include <algorithm>
#include <limits>

#include "cpu/base/tasks.hpp"

namespace nearside::cpu {
namespace {

/// Up to this norm, nothing in a bound or a distance overflows.
constexpr double kLargestNorm = 0x1p56;
/// Covers every underflow in a bound and a distance.
constexpr double kAbsoluteSlack = 0x1p-120;

/// Covers every other rounding in them.
double relative_slack(int dim) { return (ceil_div(dim, kPartialSums) + 64) * 0x1p-23; }

double norm_from(double square) { return std::sqrt(square) + kMinFactor; }

/// Covers the roundings of the terms in the product of a query and a centre.
double centre_slack(int dim) { return (ceil_div(dim, kPartialSums) + 16) * 0x1p-24; }

/// Returns the row's squared distance from the centre.
double encode_row(const Kernels& kernels, Metric metric, const Offset& row, const TileCodes& codes, uint32_t place) {
  const auto strip = static_cast<int>(place / kStripRows);
  const size_t lane = place % kStripRows;
  StripTerms& terms = *codes.terms(strip);
  if (lane == 0) std::fill(codes.codes(strip), codes.codes(strip + 1), 0);  // The kernels read whole strips.
  const Rounding rounded = kernels.round_to_codes(row, codes.codes(strip) + lane * kGroup, kGroupBytes);
  const double norm = norm_from(rounded.squared_norm);
  if (norm > kLargestNorm) {
    terms.bias[lane] = std::numeric_limits<float>::quiet_NaN();  // The row survives every screen.
    return rounded.squared_norm;
  }
  terms.bias[lane] = static_cast<float>(metric == Metric::l2 ? rounded.squared_norm
                                                             : rounded.along_centre / codes.shell().centre_norm);
  terms.scale[lane] = rounded.scale;
  terms.norm[lane] = static_cast<float>(norm);
  terms.error[lane] = static_cast<float>(norm_from(rounded.squared_error));
  return rounded.squared_norm;
}

void encode_tile(const Kernels& kernels, const TileEncoding& encoding, size_t tile) {
  const TileRun& run = encoding.run;
  const int dim = run.geometry.dim;
  const StoreView store{run.tiles.data(), run.end, run.geometry, run.metric, encoding.centering};
  const float* centre = store.centering_of(encoding.cells.empty() ? 0 : encoding.cells[tile]).centre;
  const TileCodes codes(run.tiles[tile].codes, dim);
  Shell& shell = codes.shell();
  const uint32_t kept = tile == 0 && run.first < kTileRows && encoding.previous != nullptr ? run.first : 0;
  if (kept > 0) {
    const int8_t* end = codes.codes(static_cast<int>(ceil_div(kept, kStripRows)));
    std::copy_n(encoding.previous, end - run.tiles[tile].codes, run.tiles[tile].codes);
  } else {
    shell = {std::numeric_limits<double>::infinity(), 0, norm_from(kernels.wide_product(centre, centre, dim))};
  }
  const auto first = static_cast<uint32_t>(tile * kTileRows);
  for (uint32_t i = kept; i < std::min<uint32_t>(run.end - first, kTileRows); ++i) {
    const double norm = std::sqrt(encode_row(kernels, run.metric, {store.row(first + i), centre, 1, dim}, codes, i));
    shell = shell.with({norm, norm});
  }
  if (!encoding.norms.empty())
    encoding.norms[tile] = static_cast<float>(std::min<double>(shell.outer, std::numeric_limits<float>::max()));
}

}  // namespace

ShellBound::ShellBound(Metric metric, int dim, float distance, double query_norm)
    : root_(metric == Metric::l2 ? std::sqrt(double{distance}) : query_norm),
      distance_(distance),
      slack_(static_cast<float>(relative_slack(dim))) {}

bool ShellBound::rules_out(Metric metric, const Shell& shell, float limit) const {
  constexpr double kRootOfSlack = 0x1p-60;
  if (metric == Metric::l2) {
    const double gap =
        std::max(root_ - shell.outer, shell.inner - root_) - slack_ * (root_ + shell.outer) - kRootOfSlack;
    return gap > 0 && gap * gap - kAbsoluteSlack > limit;
  }
  const double size = root_ * (shell.centre_norm + shell.outer);
  return size <= kLargestNorm * kLargestNorm &&
         -distance_ - root_ * shell.outer - slack_ * size - kAbsoluteSlack > limit;
}

bool TileCodes::prepare(const Kernels& kernels, Metric metric, const float* centre, const float* values,
                        ScreenQuery& query) const {
  const double centre_norm = shell().centre_norm;
  const bool l2 = metric == Metric::l2;
  const double with_centre = l2 ? 0 : kernels.wide_product(values, centre, dim_);
  const double along_centre = with_centre / centre_norm;
  const Offset offset{values, centre, l2 ? 1 : along_centre / centre_norm, dim_, kernels.top_query_code};
  const Rounding rounded = kernels.round_to_codes(offset, query.codes, kGroup);
  const double norm = norm_from(rounded.squared_norm);
  const double error = norm_from(rounded.squared_error);
  const double whole_norm = norm + std::abs(along_centre);
  if (whole_norm > kLargestNorm || (!l2 && centre_norm > kLargestNorm)) return false;

  const double slack = relative_slack(dim_);
  const double factor = l2 ? -2 : -1;
  const double base =
      l2 ? (1 - slack) * rounded.squared_norm : -with_centre - centre_slack(dim_) * whole_norm * centre_norm;
  query.code_sum = rounded.code_sum;
  query.base = static_cast<float>(base - kAbsoluteSlack);
  query.per_bias = static_cast<float>(l2 ? 1 - slack : -along_centre);
  query.per_product = static_cast<float>(factor * rounded.scale);
  query.per_norm = static_cast<float>(factor * (l2 ? error : error + slack * whole_norm));
  query.per_error = static_cast<float>(factor * (norm + error));
  return true;
}

void encode_tiles(const Kernels& kernels, const TileEncoding& encoding, const CallOptions& options) {
  const TileRun& run = encoding.run;
  for_each_index(std::ssize(run.tiles), items_per_task(int64_t{kTileRows} * run.geometry.dim), [&](int64_t tile) {
    options.check_deadline();
    encode_tile(kernels, encoding, tile);
  });
}

}  // namespace nearside::cpu
