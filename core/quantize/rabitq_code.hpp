// RaBitQ codes (Gao and Long, 2024; with more than one bit, Gao et al., 2025), laid out as in Faiss's files. Kernels
// include this file too.
//
// A residual r becomes the point u of the grid {-n + 1/2, ..., n - 1/2}^d, for n = 2^(bits - 1), that is nearest to it
// in angle. With s = |r|^2 / (u . r), the product s u . p estimates r . p without bias. The signs of u alone give a
// coarser estimate, whose error has a known spread. docs/rabitq.md has the formulas.
#pragma once

#include <cfloat>

#include "core/backend/quantizer_view.hpp"
#include "core/base/float_bits.hpp"

namespace nearside {

/// Every integer sum over a row has room for this many dimensions.
inline constexpr int kMaxRabitqDim = 8192;
inline constexpr int kMaxRabitqBits = 9;

/// The whole number nearest to `value * scale`, which is within 2^15 of 0.
NEARSIDE_ANYWHERE inline int round_product(float value, float scale) {
  return static_cast<int16_t>(bits_of(fmaf(value, scale, 0x1.8p23F)));
}

/// No vector's largest value counts as less, so that its inverse is finite.
inline constexpr float kMinRabitqTop = 0x1p-100F;

/// The floats of a code. One with a single bit has only the first two.
struct RabitqFactors {
  float add = 0;         ///< |r|^2, less |x|^2 for the inner product.
  float sign_scale = 0;  ///< |r|^2 sqrt(d) / |r|_1
  float error = 0;       ///< Times |p|, how far the cost from the signs alone is taken to be off at most.
  float full_add = 0;    ///< |r|^2 for L2, and r . centroid for the inner product.
  float full_scale = 0;  ///< -2 s for L2, and s for the inner product.
};

/// A code is its signs, the first three factors, the other bits of each dimension, and the last two factors.
struct RabitqCode {
  int dim = 0;
  int bits = 1;

  NEARSIDE_ANYWHERE static RabitqCode of(const CodeFormat& format) { return {format.dim, format.bits}; }

  /// A group is eight dimensions, whose signs take one byte.
  NEARSIDE_ANYWHERE int groups() const { return ceil_div(dim, 8); }
  NEARSIDE_ANYWHERE int extra_bits() const { return bits - 1; }
  NEARSIDE_ANYWHERE int extra_begin() const { return groups() + (bits > 1 ? 12 : 8); }
  NEARSIDE_ANYWHERE int extra_end() const { return extra_begin() + ceil_div(dim * extra_bits(), 8); }
  NEARSIDE_ANYWHERE int bytes() const { return extra_end() + (bits > 1 ? 8 : 0); }

  NEARSIDE_ANYWHERE RabitqFactors factors(const uint8_t* code) const {
    const auto at = [code](int offset) {
      float value = 0;
      memcpy(&value, code + offset, sizeof value);
      return value;
    };
    if (bits == 1) return {at(groups()), at(groups() + 4)};
    return {at(groups()), at(groups() + 4), at(groups() + 8), at(extra_end()), at(extra_end() + 4)};
  }
  NEARSIDE_ANYWHERE void set_factors(uint8_t* code, const RabitqFactors& factors) const {
    const auto put = [code](int offset, float value) { memcpy(code + offset, &value, sizeof value); };
    put(groups(), factors.add);
    put(groups() + 4, factors.sign_scale);
    if (bits == 1) return;
    put(groups() + 8, factors.error);
    put(extra_end(), factors.full_add);
    put(extra_end() + 4, factors.full_scale);
  }

  /// The other bits of a group's dimensions, a byte for each.
  NEARSIDE_ANYWHERE uint64_t extras(const uint8_t* code, int group) const {
    const int first = extra_begin() + group * extra_bits();
    uint64_t packed = 0;
    for (int i = 0; i < extra_bits() && first + i < extra_end(); ++i) packed |= uint64_t{code[first + i]} << 8 * i;
    uint64_t spread = 0;
    for (int i = 0; i < 8; ++i) spread |= (packed >> i * extra_bits() & ((1U << extra_bits()) - 1)) << 8 * i;
    return spread;
  }
  NEARSIDE_ANYWHERE void set_extras(uint8_t* code, int group, uint64_t spread) const {
    uint64_t packed = 0;
    for (int i = 0; i < 8; ++i) packed |= (spread >> 8 * i & 0xFF) << i * extra_bits();
    const int first = extra_begin() + group * extra_bits();
    for (int i = 0; i < extra_bits() && first + i < extra_end(); ++i) {
      code[first + i] = static_cast<uint8_t>(packed >> 8 * i);
    }
  }

  /// s / 2
  NEARSIDE_ANYWHERE float step(const RabitqFactors& factors) const {
    if (bits == 1) return factors.sign_scale / sqrtf(static_cast<float>(dim));
    return factors.full_scale * (factors.full_scale < 0 ? -0.25F : 0.5F);
  }
  /// 2 u, for the dimension whose sign and other bits are the lowest of these.
  NEARSIDE_ANYWHERE int odd_level(uint32_t signs, uint32_t extras) const {
    return static_cast<int>((signs & 1) << bits | (extras << 1 & ((1U << bits) - 1))) + 1 - (1 << bits);
  }

  /// Writes a group's values of s u to `out`, plus those of `base` unless that is null. Both are whole vectors.
  NEARSIDE_ANYWHERE void decode(const RabitqFactors& factors, int group, uint32_t signs, uint64_t extras,
                                const float* base, float* out) const {
    const float scale = step(factors);
    for (int i = 8 * group; i < 8 * group + 8 && i < dim; ++i, signs >>= 1, extras >>= 8) {
      const int level = odd_level(signs, static_cast<uint32_t>(extras));
      out[i] = fmaf(static_cast<float>(level), scale, base != nullptr ? base[i] : 0.0F);
    }
  }
};

/// Sums over a residual and its centroid, in float64 and in the order of core/base/ranking.hpp.
struct ResidualSums {
  double squares = 0;
  double sizes = 0;
  double across = 0;  ///< r . centroid
  double centroid_squares = 0;
};

/// Finds a residual's grid point by trying some scales. It does so in integers, so every device finds the same.
class RabitqEncoder {
 public:
  static constexpr int kTrials = 16;
  /// The dimensions whose products a 32-bit sum holds.
  static constexpr int kRunDims = 256;

  /// `top` is the greatest size of a value of the residual.
  NEARSIDE_ANYWHERE RabitqEncoder(const RabitqCode& code, float top)
      : code_(code), top_(top > kMinRabitqTop ? top : kMinRabitqTop), unit_(kTopSize / top_) {}

  NEARSIDE_ANYWHERE uint32_t size_of(float value) const { return round_product(fabsf(value), unit_); }
  /// 256 times the steps of the grid from 0 to the top value. The best lies near n, and above it if n is small.
  NEARSIDE_ANYWHERE uint32_t trial_scale(int trial) const {
    const uint32_t middle = 256U << code_.extra_bits();
    const uint32_t below = middle / 4 < 6 * 256 ? middle / 4 : 6 * 256;
    return middle - below + (below + 4 * 256) * trial / (kTrials - 1);
  }
  /// |2 u| for a value of that size.
  NEARSIDE_ANYWHERE uint32_t odd_level(uint32_t size, uint32_t scale) const {
    const uint32_t odd = size * scale >> 22 | 1;
    const uint32_t most = (1U << code_.bits) - 1;
    return odd < most ? odd : most;
  }
  /// Grows with the cosine. The sums are of size * odd_level, and of the square of odd_level.
  NEARSIDE_ANYWHERE static double merit(uint64_t product, uint32_t squares) {
    return static_cast<double>(product) * static_cast<double>(product) / squares;
  }

  NEARSIDE_ANYWHERE void write_group(const float* residual, uint32_t scale, int group, uint8_t* code) const {
    uint32_t signs = 0;
    uint64_t extras = 0;
    for (int i = 0; i < 8 && 8 * group + i < code_.dim; ++i) {
      const float value = residual[8 * group + i];
      const uint32_t level = odd_level(size_of(value), scale) / 2;
      signs |= static_cast<uint32_t>(value > 0) << i;
      extras |= uint64_t{value > 0 ? level : (1U << code_.extra_bits()) - 1 - level} << 8 * i;
    }
    code[group] = static_cast<uint8_t>(signs);
    code_.set_extras(code, group, extras);
  }

  /// `product` is that of the best trial. Those factors that a page keeps in 16 bits are rounded to them.
  NEARSIDE_ANYWHERE RabitqFactors factors(Metric metric, const ResidualSums& sums, uint64_t product) const {
    constexpr double kDeviations = 1.9;  // The first paper's epsilon.
    const bool l2 = metric == Metric::l2;
    const auto narrow = [](double value) {
      return static_cast<float>(fmax(fmin(value, double{FLT_MAX}), -double{FLT_MAX}));
    };
    const double sign_scale = sums.sizes > 0 ? sums.squares * sqrt(static_cast<double>(code_.dim)) / sums.sizes : 0;
    RabitqFactors made{narrow(l2 ? sums.squares : fma(-2.0, sums.across, -sums.centroid_squares)), narrow(sign_scale)};
    if (code_.bits == 1) return made;
    const double variance = fmax(fma(sign_scale, sign_scale, -sums.squares), 0.0) / (code_.dim > 1 ? code_.dim - 1 : 1);
    const double scale = product > 0 ? sums.squares * (2.0 * kTopSize) / (static_cast<double>(product) * top_) : 0;
    made.sign_scale = float_of(to_bf16(made.sign_scale) << 16);
    made.error = float_of(to_bf16(narrow((l2 ? 2 : 1) * kDeviations * sqrt(variance))) << 16);
    made.full_add = narrow(l2 ? sums.squares : sums.across);
    made.full_scale = narrow(l2 ? -2 * scale : scale);
    return made;
  }

 private:
  static constexpr float kTopSize = 32'767;

  RabitqCode code_;
  float top_;
  float unit_;
};

}  // namespace nearside
