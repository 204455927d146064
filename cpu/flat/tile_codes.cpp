// docs/cpu.md derives the terms and the constants.
#include "cpu/flat/tile_codes.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/base/cow_array.hpp"
#include "cpu/base/tasks.hpp"

namespace nearside::cpu {
namespace {

/// Fewer rows are quicker to score than to prepare a query for.
constexpr uint32_t kMinScreenedRows = 64;
constexpr uint32_t kCentreSamples = 31;
/// The centre is checked against the rows at tiles 1, 2, 4, ... and then once in this many. A query is prepared anew
/// for each centre, which costs about as much as screening two tiles.
constexpr uint64_t kTilesPerCheck = 32;

/// Up to this norm, nothing in a bound or a distance overflows.
constexpr double kLargestNorm = 0x1p56;
/// Covers every underflow in a bound and a distance.
constexpr double kAbsoluteSlack = 0x1p-120;

/// Covers every other rounding in them.
double relative_slack(int dim) { return (ceil_div(dim, kPartialSums) + 64) * 0x1p-23; }

double norm_from(double square) { return std::sqrt(square) + kMinFactor; }

using CentreSample = std::array<const float*, kCentreSamples>;

class TileEncoder {
 public:
  TileEncoder(const Kernels& kernels, const TileEncoding& encoding)
      : kernels_(kernels),
        run_(encoding.run),
        dim_(run_.geometry.dim),
        // A run that starts with full tiles is coded afresh. The previous block is only read.
        previous_(run_.first < kTileRows ? const_cast<int8_t*>(encoding.previous) : nullptr) {}

  /// Writes a tile's header and centre, after those of the tile before it.
  void choose_centre(size_t tile) const {
    const TileCodes codes = codes_of(tile);
    TileCodes::Header& header = codes.header() = {};
    if (int8_t* before = tile > 0 ? run_.tiles[tile - 1].codes : previous_) {
      const TileCodes inherited(before, dim_);
      header = inherited.header();
      header.ordinal += continues(tile) ? 0 : 1;
      if (header.centre_id != 0) std::copy_n(inherited.centre(), dim_, codes.centre());
    }
    const auto first = static_cast<uint32_t>(tile * kTileRows);
    const uint64_t span = std::clamp<uint64_t>(header.ordinal, 1, kTilesPerCheck);
    const auto rows = static_cast<uint32_t>(std::min<uint64_t>(run_.end - first, span * kTileRows));
    const bool due = std::has_single_bit(header.ordinal) || header.ordinal % kTilesPerCheck == 0;
    if (header.centre_id == 0 ? rows < kMinScreenedRows : !due || rows < kTileRows) return;
    CentreSample sample;
    for (uint32_t i = 0; i < kCentreSamples; ++i) sample[i] = row(first + i * rows / kCentreSamples);
    if (header.centre_id == 0 || !suits(codes.centre(), sample)) fit(codes, sample);
  }

  void encode(size_t tile) const {
    const TileCodes codes = codes_of(tile);
    if (codes.header().centre_id == 0) return;
    uint32_t kept = 0;
    if (const TileCodes old(previous_, dim_); continues(tile) && old.header().centre_id == codes.header().centre_id) {
      kept = run_.first;
      std::copy(old.codes(0), old.codes(static_cast<int>(ceil_div(kept, kStripRows))), codes.codes(0));
    }
    const auto first = static_cast<uint32_t>(tile * kTileRows);
    for (uint32_t i = kept; i < std::min<uint32_t>(run_.end - first, kTileRows); ++i) {
      encode_row(codes, static_cast<int>(i / kStripRows), i % kStripRows, row(first + i));
    }
  }

 private:
  TileCodes codes_of(size_t tile) const { return {run_.tiles[tile].codes, dim_}; }
  const float* row(uint32_t slot) const { return StoreView{run_.tiles.data(), run_.end, run_.geometry}.row(slot); }
  /// Whether the previous block holds this tile's own codes so far.
  bool continues(size_t tile) const { return tile == 0 && run_.first > 0 && previous_ != nullptr; }

  /// Whether the centre is nearer to most rows than another row is. The best centre is at half that squared distance.
  bool suits(const float* centre, const CentreSample& sample) const {
    uint32_t nearer = 0;
    for (uint32_t i = 0; i < kCentreSamples; ++i) {
      const std::array others{centre, sample[(i + kCentreSamples / 2) % kCentreSamples]};
      std::array<float, kStripRows> distances;
      kernels_.distances(Metric::l2, dim_, {&sample[i], 1}, others, distances.data());
      nearer += distances[0] <= distances[1] ? 1 : 0;
    }
    return 3 * nearer > 2 * kCentreSamples;
  }

  /// The median in each dimension. Unlike a mean, it stays among the rows when a few are far off.
  void fit(const TileCodes& codes, const CentreSample& sample) const {
    float* centre = codes.centre();
    std::array<float, kCentreSamples> column{};
    for (int i = 0; i < dim_; ++i) {
      std::ranges::transform(sample, column.begin(), [i](const float* values) { return values[i]; });
      std::ranges::nth_element(column, column.begin() + kCentreSamples / 2);
      centre[i] = column[kCentreSamples / 2];
    }
    codes.header().centre_id = unique_stamp();
    codes.header().centre_norm = norm_from(kernels_.wide_product(centre, centre, dim_));
  }

  void encode_row(const TileCodes& codes, int strip, size_t lane, const float* values) const {
    StripTerms& terms = *codes.terms(strip);
    if (lane == 0) std::fill(codes.codes(strip), codes.codes(strip + 1), 0);  // The kernels read whole strips.
    const Rounding rounded =
        kernels_.round_to_codes({values, codes.centre(), 1, dim_}, codes.codes(strip) + lane * kGroup, kGroupBytes);
    const double norm = norm_from(rounded.squared_norm);
    if (norm > kLargestNorm) {
      terms.bias[lane] = std::numeric_limits<float>::quiet_NaN();  // The row survives every screen.
      return;
    }
    terms.bias[lane] = static_cast<float>(
        run_.metric == Metric::l2 ? rounded.squared_norm : rounded.along_centre / codes.header().centre_norm);
    terms.scale[lane] = rounded.scale;
    terms.norm[lane] = static_cast<float>(norm);
    terms.error[lane] = static_cast<float>(norm_from(rounded.squared_error));
  }

  const Kernels& kernels_;
  const TileRun& run_;
  int dim_;
  int8_t* previous_;
};

}  // namespace

bool TileCodes::prepare(const Kernels& kernels, Metric metric, const float* values, ScreenQuery& query) const {
  const double centre_norm = header().centre_norm;
  const bool l2 = metric == Metric::l2;
  const double with_centre = l2 ? 0 : kernels.wide_product(values, centre(), dim_);
  const double along_centre = with_centre / centre_norm;
  const Offset offset{values, centre(), l2 ? 1 : along_centre / centre_norm, dim_, kernels.top_query_code};
  const Rounding rounded = kernels.round_to_codes(offset, query.codes, kGroup);
  const double norm = norm_from(rounded.squared_norm);
  const double error = norm_from(rounded.squared_error);
  const double whole_norm = norm + std::abs(along_centre);
  if (whole_norm > kLargestNorm || (!l2 && centre_norm > kLargestNorm)) return false;

  const double slack = relative_slack(dim_);
  const double factor = l2 ? -2 : -1;
  const double base = l2 ? (1 - slack) * rounded.squared_norm : -with_centre - slack * whole_norm * centre_norm;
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
  const TileEncoder encoder(kernels, encoding);
  const DefaultFloatMode mode;
  for (size_t tile = 0; tile < run.tiles.size(); ++tile) {
    if (tile % kTilesPerCheck == 0) options.check_deadline();
    encoder.choose_centre(tile);
  }
  for_each_index(std::ssize(run.tiles), items_per_task(int64_t{kTileRows} * run.geometry.dim), [&](int64_t tile) {
    options.check_deadline();
    encoder.encode(tile);
  });
}

}  // namespace nearside::cpu
