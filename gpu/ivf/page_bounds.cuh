// Writes and reads PageBounds. Every rounding lowers a bound.
#pragma once

#include "gpu/ivf/list_search.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

inline constexpr uint32_t kRowBits = kPageRows - 1;
inline constexpr int kGapShift = 18;  ///< A gap keeps its exponent and 5 bits of its mantissa.

/// The three least of some finite values, each with its row in place of its last 5 bits.
struct LeastThree {
  float first = kInfinity;
  float second = kInfinity;
  float third = kInfinity;

  __device__ void take(float value, uint32_t row) {
    value = __uint_as_float((__float_as_uint(value) & ~kRowBits) | row);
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
