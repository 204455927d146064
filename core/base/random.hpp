// Kernels include this file too.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "core/base/rows.hpp"

namespace nearside {

/// What SplitMix64 adds to its state for each draw.
inline constexpr uint64_t kMixStep = 0x9E3779B97F4A7C15U;

/// SplitMix64's output function: each bit of the result depends on every bit of `value`.
NEARSIDE_ANYWHERE inline uint64_t mix_bits(uint64_t value) {
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9U;
  value = (value ^ value >> 27) * 0x94D049BB133111EBU;
  return value ^ value >> 31;
}

/// SplitMix64. The standard library's distributions would tie a seed's results to one implementation of it.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits() { return mix_bits(state_ += kMixStep); }
  /// Uniform in [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  int64_t below(int64_t end) { return static_cast<int64_t>(uniform() * static_cast<double>(end)); }
  float gaussian() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return static_cast<float>(radius * std::cos(2 * std::numbers::pi * uniform()));
  }

  /// `count` distinct numbers below `end`, ascending.
  std::vector<uint32_t> pick(int64_t count, int64_t end) {
    std::vector<uint32_t> picks(count);
    // With no branch on the draw, which a processor could not predict.
    for (int64_t i = 0, taken = 0; taken < count; ++i) {
      picks[taken] = static_cast<uint32_t>(i);
      taken += below(end - i) < count - taken ? 1 : 0;
    }
    return picks;
  }

 private:
  uint64_t state_;
};

}  // namespace nearside
