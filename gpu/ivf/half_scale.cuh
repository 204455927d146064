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

/// Error bound of a tensor-core product of scaled fp16 vectors, relative to the product of their norms.
__device__ inline float half_product_error(int dim) { return 0x1p-10F + static_cast<float>(dim + 64) * 0x1p-22F; }

}  // namespace nearside::gpu
