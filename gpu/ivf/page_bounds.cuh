// Writes and reads PageBounds. Every rounding lowers a bound.
#pragma once

#include "gpu/ivf/list_search.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

inline constexpr uint32_t kRowBits = kPageRows - 1;
inline constexpr int kGapShift = 18;  ///< A gap keeps its exponent and 5 bits of its mantissa.

inline constexpr float kExcluded =
    0x1p126F;  ///< The value of a row that cannot be a result. It stays finite in any sum.

/// A value with its row, or any other bits, in place of its last 5.
__device__ inline float tagged(float value, uint32_t tag) {
  return __uint_as_float((__float_as_uint(value) & ~kRowBits) | tag);
}

/// The three least of some finite values, each with its row in place of its last 5 bits.
struct LeastThree {
  float first = kInfinity;
  float second = kInfinity;
  float third = kInfinity;

  /// Of four tagged values.
  __device__ static LeastThree of(float a, float b, float c, float d) {
    const float greater_low = fmaxf(fminf(a, b), fminf(c, d));
    const float lesser_high = fminf(fmaxf(a, b), fmaxf(c, d));
    return {fminf(fminf(a, b), fminf(c, d)), fminf(greater_low, lesser_high), fmaxf(greater_low, lesser_high)};
  }

  __device__ void take(float value, uint32_t row) {
    value = tagged(value, row);
    third = fminf(third, fmaxf(second, value));
    second = fminf(second, fmaxf(first, value));
    first = fminf(first, value);
  }

  __device__ void merge(const LeastThree& other) {
    third = fminf(fminf(third, other.third), fminf(fmaxf(second, other.first), fmaxf(first, other.second)));
    second = fminf(fminf(second, other.second), fmaxf(first, other.first));
    first = fminf(first, other.first);
  }

  /// `condition ? other : *this`, by field: selecting whole structs would put them in local memory.
  __device__ LeastThree unless(bool condition, LeastThree other) const {
    return {condition ? other.first : first, condition ? other.second : second, condition ? other.third : third};
  }

  __device__ LeastThree from_lane(int flipped) const {
    return {__shfl_xor_sync(kAllLanes, first, flipped), __shfl_xor_sync(kAllLanes, second, flipped),
            __shfl_xor_sync(kAllLanes, third, flipped)};
  }

  /// With `floor` added to each.
  __device__ PageBounds bounds(float floor) const {
    if (floor == -kInfinity) return {};
    const auto gap = [&](float value) { return __float_as_uint(fabsf(__fsub_rd(value, first))) >> kGapShift; };
    return {(ordered_bits(__fadd_rd(floor, first)) & ~kRowBits) | (__float_as_uint(first) & kRowBits),
            gap(second) << kGapShift | gap(third) << 5 | (__float_as_uint(second) & kRowBits)};
  }
};

/// Merges the lanes that differ in `bit`. The lower one gets the result for `lower`, and the other that for `upper`.
__device__ inline LeastThree exchange(const LeastThree& lower, const LeastThree& upper, int bit) {
  const bool is_upper = (lane_id() & bit) != 0;
  LeastThree own = lower.unless(is_upper, upper);
  own.merge(upper.unless(is_upper, lower).from_lane(bit));
  return own;
}

/// A bit for each row whose cost may be at most `limit`, which is in ordered bits. With `named_only`, among the
/// two rows that have bounds of their own.
__device__ inline uint32_t rows_within(const PageBounds& bounds, uint32_t limit, bool named_only) {
  const uint32_t least = bounds.best & ~kRowBits;
  if (least > limit) return 0;
  const auto within = [&](uint32_t gap) {
    return ordered_bits(__fadd_rd(from_ordered_bits(least), __uint_as_float((gap & 0x1FFF) << kGapShift))) <= limit;
  };
  if (least == 0) return named_only ? 0 : ~0U;
  if (!named_only && within(bounds.others >> 5)) return ~0U;
  return 1U << (bounds.best & kRowBits) | (within(bounds.others >> kGapShift) ? 1U << (bounds.others & kRowBits) : 0);
}

}  // namespace nearside::gpu
