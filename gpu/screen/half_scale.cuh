#pragma once

#include <cuda_fp16.h>

#include <cstdint>

namespace nearside::gpu {

/// The power of two that scales a norm into [2^14, 2^15) for fp16, and its inverse. Finite for an infinite norm.
struct HalfScale {
  float up;
  float down;

  __device__ explicit HalfScale(float length) {
    const uint32_t exponent = __float_as_uint(length) >> 23;
    up = __uint_as_float((268 - exponent) << 23);
    down = __uint_as_float((exponent - 14) << 23);
  }

  __device__ uint32_t pack(float low, float high) const {
    const __half2 both = __floats2half2_rn(low * up, high * up);
    return *reinterpret_cast<const uint32_t*>(&both);
  }
};

/// A warp adds 16 dimensions to the float32 products of 16 vectors with 8. Lane 4g + t gives four halves each of
/// vectors g and g + 8 of the 16, and of vector g of the 8. It gets the products of those two with 2t and 2t + 1.
__device__ inline void multiply_halves(float (&sums)[4], uint2 upper, uint2 lower, uint2 other) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(other.x), "r"(other.y));
}

/// Error bound of a tensor-core product of scaled fp16 vectors, relative to the product of their norms.
__device__ inline float half_product_error(int dim) { return 0x1p-10F + static_cast<float>(dim + 64) * 0x1p-22F; }

}  // namespace nearside::gpu
