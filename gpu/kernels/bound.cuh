// The bound that lets the screen drop a row. docs/exactness.md has the proof; every rounding here leans to its side.
#pragma once

#include "gpu/kernels/layout.hpp"
#include "gpu/kernels/warp.cuh"

namespace nearside::gpu {

inline constexpr int kMaxPenalty = 255;
inline constexpr int kMaxPenaltyWeight = 32767;

/// The bound between one query and the rows of one tile. A row's level is the integer product of the codes, less
/// penalty_weight() times its penalty.
class PairBound {
 public:
  __device__ PairBound(const QueryWeights& query, const TileBounds& tile) {
    step_ = query.scale * tile.scale;  // Exact: a scale has 12 significant bits.
    penalty_ratio_ = __fmul_rd(query.bias_per_scale, tile.bias_step);
    bias_ = __fmul_ru(query.bias, tile.top_bias);
    error_ = __fmaf_ru(query.norm, tile.norm, __fmul_ru(query.error, tile.error));
  }

  __device__ int penalty_weight() const { return min(__float2int_rd(penalty_ratio_), kMaxPenaltyWeight); }

  /// No row of this level or below scores more.
  __device__ float most_score(int level) const { return __fmaf_ru(__int2float_ru(level), step_, base()); }

  /// Rows below this level score less than `score`. Subtracting it from a level cannot overflow.
  __device__ int least_level(float score) const {
    const float level = __fdividef(__fsub_rd(score, base()), step_);
    const int floor = __float2int_rd(__fmaf_rd(fabsf(level), -0x1p-20F, level));
    return max(-(1 << 30), min(floor, 1 << 30));
  }

  /// What a row of this level very likely scores at least, if `error_share` of the worst error is a likely one.
  /// Nothing is dropped on the strength of this alone.
  __device__ float likely_score(int level, float error_share) const {
    const float rounded_off = kMaxPenalty * (penalty_ratio_ - static_cast<float>(penalty_weight())) + penalty_ratio_;
    return (static_cast<float>(level) - rounded_off) * step_ + bias_ - error_share * error_;
  }

 private:
  __device__ float base() const { return __fadd_ru(bias_, error_); }

  float step_;
  float penalty_ratio_;
  float bias_;
  float error_;
};

/// A row whose score is bounded below this has a greater key than `key`.
__device__ inline float least_score(const QueryBounds& query, Key key) {
  if (key == kNoKey) return -kInfinity;
  return __double2float_rd(query.offset - query.slope * cost_of(key));
}

}  // namespace nearside::gpu
