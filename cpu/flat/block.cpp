// docs/cpu.md derives the terms and the constants.
#include "cpu/flat/block.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "core/base/ranking.hpp"

namespace nearside::cpu {
namespace {

constexpr int kMinScreenedRows = 64;
constexpr int kCentreSamples = 31;

/// Up to this norm, nothing in a bound or a distance overflows.
constexpr double kLargestNorm = 0x1p56;
/// Covers every underflow in a bound and a distance.
constexpr double kAbsoluteSlack = 0x1p-120;

/// Covers every other rounding in them.
double relative_slack(int dim) { return (ceil_div(dim, kPartialSums) + 64) * 0x1p-23; }

double norm_from(double square) { return std::sqrt(square) + kMinFactor; }

size_t terms_bytes(int capacity) { return sizeof(StripTerms) * static_cast<size_t>(capacity / kStripRows); }
size_t codes_bytes(int dim, int rows) { return static_cast<size_t>(round_up(dim, kGroup)) * static_cast<size_t>(rows); }

}  // namespace

Block::Block(std::shared_ptr<Accounts> accounts, const Space& space, int capacity)
    : space_(space),
      memory_(std::move(accounts), Purpose::rows, bytes(space.dim, capacity)),
      terms_(memory_.at<StripTerms>(0)),
      codes_(memory_.at<int8_t>(terms_bytes(capacity))),
      rows_(memory_.at<float>(terms_bytes(capacity) + codes_bytes(space.dim, capacity))),
      centre_(row(capacity)) {}

size_t Block::bytes(int dim, int capacity) {
  const size_t rows_and_centre = sizeof(float) * static_cast<size_t>(dim) * static_cast<size_t>(capacity + 1);
  return terms_bytes(capacity) + codes_bytes(dim, capacity) + rows_and_centre;
}

void Block::grow(int count) {
  int first = std::exchange(count_, count);
  if (count >= std::max(kMinScreenedRows, 2 * centred_at_)) {
    choose_centre();
    first = 0;
  }
  if (!screened()) return;
  for (int i = first; i < count; ++i) {
    if (i % kStripRows == 0) {  // The kernels read whole strips.
      terms_[i / kStripRows] = {};
      std::memset(strip_codes(i), 0, codes_bytes(space_.dim, kStripRows));
    }
    refresh(i);
  }
}

void Block::truncate(int count) {
  count_ = count;
  if (count < centred_at_) centred_at_ = 0;  // The next grow() chooses a centre for the rows there are then.
}

/// The median of a sample, in each dimension. Unlike a mean, it stays among the rows when a few are far off.
void Block::choose_centre() {
  const int samples = std::min(kCentreSamples, count_ / 8);
  std::array<float, kCentreSamples> sample{};
  for (int i = 0; i < space_.dim; ++i) {
    for (int s = 0; s < samples; ++s) sample[s] = row(s * count_ / samples)[i];
    std::nth_element(sample.begin(), sample.begin() + samples / 2, sample.begin() + samples);
    centre_[i] = sample[samples / 2];
  }
  centre_norm_ = norm_from(space_.kernels->wide_product(centre_, centre_, space_.dim));
  centred_at_ = count_;
}

void Block::refresh(int i) {
  if (!screened()) return;
  const int lane = i % kStripRows;
  int8_t* codes = strip_codes(i - lane) + static_cast<ptrdiff_t>(lane) * kGroup;
  const Rounding rounded = space_.kernels->round_to_codes({row(i), centre_, 1, space_.dim}, codes, kGroupBytes);
  const double norm = norm_from(rounded.squared_norm);
  StripTerms& terms = terms_[i / kStripRows];
  if (norm > kLargestNorm) {
    terms.bias[lane] = std::numeric_limits<float>::quiet_NaN();  // The row survives every screen.
    return;
  }
  terms.bias[lane] =
      static_cast<float>(space_.metric == Metric::l2 ? rounded.squared_norm : rounded.along_centre / centre_norm_);
  terms.scale[lane] = rounded.scale;
  terms.norm[lane] = static_cast<float>(norm);
  terms.error[lane] = static_cast<float>(norm_from(rounded.squared_error));
}

bool Block::prepare(const float* values, ScreenQuery& query) const {
  const bool l2 = space_.metric == Metric::l2;
  const double with_centre = l2 ? 0 : space_.kernels->wide_product(values, centre_, space_.dim);
  const double along_centre = with_centre / centre_norm_;
  const Offset offset{values, centre_, l2 ? 1 : along_centre / centre_norm_, space_.dim,
                      space_.kernels->top_query_code};
  const Rounding rounded = space_.kernels->round_to_codes(offset, query.codes, kGroup);
  const double norm = norm_from(rounded.squared_norm);
  const double error = norm_from(rounded.squared_error);
  const double whole_norm = norm + std::abs(along_centre);
  if (whole_norm > kLargestNorm || (!l2 && centre_norm_ > kLargestNorm)) return false;

  const double slack = relative_slack(space_.dim);
  const double factor = l2 ? -2 : -1;
  const double base = l2 ? (1 - slack) * rounded.squared_norm : -with_centre - slack * whole_norm * centre_norm_;
  query.code_sum = rounded.code_sum;
  query.base = static_cast<float>(base - kAbsoluteSlack);
  query.per_bias = static_cast<float>(l2 ? 1 - slack : -along_centre);
  query.per_product = static_cast<float>(factor * rounded.scale);
  query.per_norm = static_cast<float>(factor * (l2 ? error : error + slack * whole_norm));
  query.per_error = static_cast<float>(factor * (norm + error));
  return true;
}

}  // namespace nearside::cpu
