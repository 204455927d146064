#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "core/base/mix.hpp"

namespace nearside {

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
