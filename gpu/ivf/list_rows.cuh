#pragma once

#include "core/quantize/codecs.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

__device__ inline float row_value(const QuantizerView& quantizer, const uint8_t* code, const float* base, int i) {
  const float value = decode_value(quantizer, code, i);
  return base != nullptr ? __fadd_rn(value, base[i]) : value;
}

/// With a warp.
__device__ inline void decode_row(const QuantizerView& quantizer, const uint8_t* code, const float* base, float* out) {
  for (int i = lane_id(); i < quantizer.dim; i += kWarpSize) out[i] = row_value(quantizer, code, base, i);
}

/// The bits of floats that are not negative keep their order.
__device__ inline void raise(float& radius, float value) {
  atomicMax(reinterpret_cast<int*>(&radius), __float_as_int(value));
}

}  // namespace nearside::gpu
