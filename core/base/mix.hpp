// Kernels include this file too.
#pragma once

#include <cstdint>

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

}  // namespace nearside
