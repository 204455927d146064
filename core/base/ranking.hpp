// The order of results, shared by every back end. Kernels include this file too.
//
// A distance is float32 arithmetic in one order. There are 32 partial sums, which start at +0. For i = 0, 1, ...
// partial i % 32 becomes fma(t, t, partial) with t = q[i] - x[i] for L2, or fma(q[i], x[i], partial) for inner product.
// Neighbours are then added in five rounds: (p0 + p1), (p2 + p3), ..., then those in pairs, down to one.
//
// Unit length uses the same order in float64: s is the sum of x[i] * x[i], and x[i] becomes
// float(x[i] * (1 / sqrt(s))). A row of zeros stays as it is.
#pragma once

#include <cfloat>
#include <cstdint>

#include "core/base/float_bits.hpp"

namespace nearside {

inline constexpr int kPartialSums = 32;

/// A cost in the high half and a position in the low half: the k best results are the k least keys.
using Key = uint64_t;
inline constexpr Key kNoKey = ~Key{0};

/// Maps floats to integers of the same order.
NEARSIDE_ANYWHERE inline uint32_t ordered_bits(float value) {
  const uint32_t bits = bits_of(value);
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

NEARSIDE_ANYWHERE inline float from_ordered_bits(uint32_t ordered) {
  return float_of((ordered >> 31) != 0 ? ordered & 0x7FFFFFFFU : ~ordered);
}

/// Lower costs are better. Both zeros are one cost, and an inner product that overflowed to NaN is the worst, infinity.
NEARSIDE_ANYWHERE inline Key make_key(Metric metric, float distance, uint32_t position) {
  constexpr uint32_t kOrderedInfinity = 0xFF800000U;
  const float cost = metric != Metric::inner_product ? distance + 0.0F : 0.0F - distance;
  return Key{cost == cost ? ordered_bits(cost) : kOrderedInfinity} << 32 | position;
}

NEARSIDE_ANYWHERE inline float cost_of(Key key) { return from_ordered_bits(static_cast<uint32_t>(key >> 32)); }
NEARSIDE_ANYWHERE inline uint32_t position_of(Key key) { return static_cast<uint32_t>(key); }

/// kNoKey gives the value that pads a short row of results.
NEARSIDE_ANYWHERE inline float distance_of(Metric metric, Key key) {
  const float cost = key == kNoKey ? FLT_MAX : cost_of(key);
  return metric != Metric::inner_product ? cost : 0.0F - cost;
}

}  // namespace nearside
