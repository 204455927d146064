#pragma once

#include <cuda_fp16.h>

#include <cstdint>

namespace nearside::gpu {

/// The power of two that brings a length from 2^14 up to 2^15, and its inverse. An infinite length gets a finite one.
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

/// Bounds the error of a tensor-core product of such halves, as a share of the two lengths.
__device__ inline float half_product_error(int dim) { return 0x1p-10F + static_cast<float>(dim + 64) * 0x1p-22F; }

}  // namespace nearside::gpu
