// Turns a vector into int8 codes: centre, rotate, round. Rows and queries share it, so they share the rotation.
#pragma once

#include "gpu/device/distance.cuh"
#include "gpu/device/layout.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

inline constexpr int kSegmentFloats = 1024;   ///< Longer vectors are rotated in segments.
inline constexpr double kMaxNorm = 0x1p60;    ///< Below it, no product of two norms overflows float32.
inline constexpr float kMinScale = 0x1p-60F;  ///< Above it, no product of two scales underflows.
inline constexpr int kMaxCode = 127;

/// Rounds up by more than float64 sums of kMaxDim terms can lose.
__device__ inline float rounded_up(double value) { return __double2float_ru(value * (1 + 0x1p-30)); }

/// The scale for values up to `most`. It has 12 significant bits, so that a product of two scales is exact.
__device__ inline float scale_for(float most) {
  const float scale = fmaxf(most * (1.0F / kMaxCode), kMinScale);
  return __uint_as_float((__float_as_uint(scale) + 0xFFFU) & ~0xFFFU);
}

/// Squared lengths that Int8Encoder::write measures, or a little more.
struct Coded {
  double codes;     ///< Of scale * codes.
  double residual;  ///< Of what rounding to codes lost.

  /// Bounds the distance from scale * codes to the exact rotation of a vector whose squared length is `squares`.
  __device__ double error(double squares) const { return sqrt(residual) + 0x1p-19 * sqrt(squares) + 0x1p-100; }
};

/// Encodes `vector - weight * centre`. Each run of `kLanes` lanes of a warp takes a vector, and has kMaxSegment floats
/// of shared memory, aligned for float4. With fewer lanes than a warp, the width is at most that too.
template <int kLanes>
class LaneEncoder {
 public:
  static constexpr int kMaxSegment = kSegmentFloats / kWarpSize * kLanes;
  static constexpr int kPaddedSegment = kMaxSegment + kLanes;  ///< It puts the runs of a warp in different banks.

  __device__ LaneEncoder(const Geometry& geometry, const float* centre, float* shared)
      : dim_(geometry.dim),
        width_(geometry.width),
        segment_(round_up(ceil_div(width_, ceil_div(width_, kSegmentFloats)), kWarpSize)),
        centre_(centre),
        shared_(shared) {}

  /// The largest magnitude after rotation.
  __device__ float largest(const float* vector, float weight) {
    float most = 0;
    for (int first = 0; first < width_; first += segment_) {
      const int length = rotate(vector, weight, first);
      for (int i = lane(); i < length; i += kLanes) most = fmaxf(most, fabsf(shared_[i]));
    }
    if constexpr (kLanes < kWarpSize) return lanes_max<kLanes>(most);
    return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(most)));
  }

  /// Writes pieces of 16 codes, `piece_stride` bytes apart.
  __device__ Coded write(const float* vector, float weight, float scale, int8_t* codes, int piece_stride) {
    constexpr float kZero = 0x1.8p23F;  // In this binade a float's bits count in ones, so adding to it rounds.
    const float inverse = __frcp_ru(scale);
    int squares = 0;
    float lost = 0;  // In units of the scale.
    for (int first = 0; first < width_; first += segment_) {
      const int length = rotate(vector, weight, first);
      for (int i = 4 * lane(); i < length; i += 4 * kLanes) {
        const float4 four = *reinterpret_cast<const float4*>(shared_ + i);
        int packed = 0;
#pragma unroll
        for (const float value : {four.x, four.y, four.z, four.w}) {
          const float rounded = fmaf(value, inverse, kZero);
          const float share = __fmul_ru(fabsf(fmaf(kZero - rounded, scale, value)), inverse);  // The sum is exact.
          lost = __fmaf_ru(share, share, lost);
          packed = __byte_perm(packed, __float_as_int(rounded), 0x4321);
        }
        squares = __dp4a(packed, packed, squares);
        const int at = first + i;
        *reinterpret_cast<int*>(codes + at / kPieceBytes * piece_stride + at % kPieceBytes) = packed;
      }
    }
    const double unit = double{scale} * scale;
    return {unit * (kLanes < kWarpSize ? lanes_sum<kLanes>(squares) : __reduce_add_sync(kAllLanes, squares)),
            unit * across_lanes<kLanes>(lost, [](float a, float b) { return __fadd_ru(a, b); })};
  }

 private:
  __device__ static int lane() { return lane_id() % kLanes; }

  /// Leaves a rotated segment in shared memory and returns its length. A length that is no power of two is covered
  /// by two transforms that overlap.
  __device__ int rotate(const float* vector, float weight, int first) {
    const int length = min(segment_, width_ - first);
    if (vector + first == held_) return length;
    held_ = vector + first;
    __syncwarp();
#pragma unroll 8
    for (int i = lane(); i < length; i += kLanes) {
      shared_[i] = first + i < dim_ ? fmaf(-weight, centre_[first + i], vector[first + i]) : 0.0F;
    }
    const int window = 1 << (31 - __clz(length));
#pragma unroll 1
    for (int round = 0; round < (window == length ? 1 : 2); ++round) {
      transform<kMaxSegment / kLanes>(shared_ + round * (length - window), window, round);
    }
    __syncwarp();
    return length;
  }

  /// Bit b is the sign of element 32 b + `column`.
  __device__ static uint32_t random_signs(int column, int round) {
    uint32_t bits = (column + 1 + round * kWarpSize) * 0x9E3779B9U;
    bits = (bits ^ bits >> 16) * 0x85EBCA6BU;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35U;
    return bits ^ bits >> 16;
  }

  /// A signed, orthonormal Hadamard transform. Lane l reads and writes elements l, l + kLanes, ... alone.
  template <int kPerLane>
  __device__ static void transform(float* values, int window, int round) {
    if constexpr (kPerLane * kLanes > kWarpSize) {
      if (window < kPerLane * kLanes) return transform<kPerLane / 2>(values, window, round);
    }
    const float factor = __frsqrt_rn(kPerLane * kLanes);
    float own[kPerLane];
#pragma unroll
    for (int r = 0; r < kPerLane; ++r) {
      const uint32_t signs = random_signs(r * kLanes % kWarpSize + lane(), round);
      own[r] = values[r * kLanes + lane()] * (signs >> r * kLanes / kWarpSize & 1 ? -factor : factor);
    }
#pragma unroll
    for (int distance = 1; distance < kPerLane; distance *= 2) {
#pragma unroll
      for (int r = 0; r < kPerLane; ++r) {
        if ((r & distance) != 0) continue;
        const float sum = own[r] + own[r + distance];
        own[r + distance] = own[r] - own[r + distance];
        own[r] = sum;
      }
    }
#pragma unroll 1
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const float sign = (lane_id() & distance) != 0 ? -1.0F : 1.0F;
#pragma unroll
      for (int r = 0; r < kPerLane; ++r) own[r] = fmaf(sign, own[r], __shfl_xor_sync(kAllLanes, own[r], distance));
    }
#pragma unroll
    for (int r = 0; r < kPerLane; ++r) values[r * kLanes + lane()] = own[r];
  }

  int dim_;
  int width_;
  int segment_;
  const float* centre_;
  float* shared_;
  const float* held_ = nullptr;  ///< The segment that is in shared memory. A vector has one weight.
};
using Int8Encoder = LaneEncoder<kWarpSize>;

/// Most of the work on a short vector does not grow with its length, and a warp does that for four at once.
inline bool suits_octets(const Geometry& geometry) { return geometry.width <= LaneEncoder<kOctetLanes>::kMaxSegment; }

}  // namespace nearside::gpu
