// The bound that lets the screen drop a row. Every rounding here is conservative. Proof: docs/exactness.md.
#pragma once

#include "gpu/device/layout.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

inline constexpr int kMaxPenalty = 255;

/// Largest penalty weight: what one MMA step's int8 codes can sum to for narrow rows, otherwise INT16_MAX.
__device__ inline float max_penalty_weight(int width) { return width <= kNarrowWidth ? 128 * kStepBytes : 32767; }

/// The bound between one query and the rows of one tile. A row's level is the integer product of the codes, less
/// penalty_weight() times its penalty.
class PairBound {
 public:
  __device__ PairBound(const QueryWeights& query, const TileBounds& tile, int width) {
    max_weight_ = max_penalty_weight(width);
    step_ = query.scale * tile.scale;  // Exact: a scale has 12 significant bits.
    penalty_ratio_ = __fmul_rd(query.bias_per_scale, tile.bias_step);
    bias_ = __fmul_ru(query.bias, tile.top_bias);
    error_ = __fmaf_ru(query.norm, tile.norm, __fmul_ru(query.error, tile.error));
  }

  /// Its low 16 bits are minus penalty_weight(). In this binade a float's bits count in ones, which saves a conversion.
  __device__ uint32_t weight_bits() const {
    constexpr float kZero = 0x1.8p23F;
    return __float_as_uint(fmaxf(__fsub_ru(kZero, penalty_ratio_), kZero - max_weight_));
  }
  __device__ int penalty_weight() const { return -static_cast<int16_t>(weight_bits()); }

  /// Upper bound on the score of any row at or below `level`.
  __device__ float score_upper_bound(int level) const { return __fmaf_ru(__int2float_ru(level), step_, base()); }

  /// Rows below the returned level score less than `score`. Subtracting it from a level cannot overflow. No row passes
  /// the threshold of an infinite score.
  __device__ int level_threshold(float score) const {
    float inverse = 0;  // Neither it nor the step is a denormal.
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(step_));
    const float level = fmaxf(fminf(__fsub_rd(score, base()) * inverse, 0x1p30F), -0x1p30F);
    return __float2int_rd(__fmaf_rd(fabsf(level), -0x1p-20F, level));
  }

  /// Estimated lower bound on a row's score, assuming `error_share` of the worst-case error. A heuristic: no row is
  /// dropped on this alone.
  __device__ float likely_score(int level, float error_share) const {
    const float rounded_off = kMaxPenalty * (penalty_ratio_ - static_cast<float>(penalty_weight())) + penalty_ratio_;
    return (static_cast<float>(level) - rounded_off) * step_ + bias_ - error_share * error_;
  }

 private:
  __device__ float base() const { return __fadd_ru(bias_, error_); }

  float max_weight_;
  float step_;
  float penalty_ratio_;
  float bias_;
  float error_;
};

/// A row whose score is bounded below this costs more than `cost`.
__device__ inline float score_threshold_at(const QueryBounds& query, float cost) {
  return __double2float_rd(query.offset - query.slope * cost);
}

/// The same for the cost of a key.
__device__ inline float score_threshold(const QueryBounds& query, Key key) {
  return key == kNoKey ? -kInfinity : score_threshold_at(query, cost_of(key));
}

}  // namespace nearside::gpu
