// Counts, flags and ratings are multiples of a power of two, their grain, and so are their costs. A bound that is off
// by less than that can show that a row at best ties. A grain is held as its exponent. Proof: docs/exactness.md.
#pragma once

#include "gpu/screen/bound.cuh"

namespace nearside::gpu {

inline constexpr int kMaxGrain = 200;  ///< That of zeros.

__device__ inline int grain_of(float value) {
  const int bits = __float_as_int(fabsf(value));
  return bits == 0 ? kMaxGrain : (bits >> 23) - 151 + __ffs(bits | 1 << 23);
}

/// Each run of `kLanes` lanes takes a vector.
template <int kLanes = kWarpSize>
__device__ int grain_of(const float* vector, int dim) {
  int grain = kMaxGrain;
#pragma unroll 4
  for (int i = lane_id() % kLanes; i < dim; i += kLanes) grain = min(grain, grain_of(vector[i]));
  return -lanes_max<kLanes>(-grain);
}

/// A row whose score is bounded below this costs no less than `key` does.
__device__ inline float tie_threshold(const QueryBounds& query, Key key, Metric metric, int query_grain,
                                      int row_grain) {
  if (key == kNoKey) return -kInfinity;
  const int grain = metric == Metric::l2 ? 2 * min(query_grain, row_grain) : query_grain + row_grain;
  const auto power = [](int exponent) { return __hiloint2double((1023 + exponent) << 20, 0); };
  const double next_better = (ceil(cost_of(key) * power(-grain)) - 1) * power(grain);
  return score_threshold_at(query, __double2float_ru(next_better));
}

}  // namespace nearside::gpu
