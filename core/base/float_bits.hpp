// Conversions between float32 and the 16-bit floats, with the same bits on every device. Kernels include this file too.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/base/rows.hpp"

namespace nearside {

NEARSIDE_ANYWHERE inline uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

NEARSIDE_ANYWHERE inline float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/// Rounds to nearest even, and saturates at the largest finite value.
NEARSIDE_ANYWHERE inline uint32_t to_f16(float value) {
  const uint32_t sign = bits_of(value) >> 16 & 0x8000U;
  const float size = fabsf(value) < 65504.0F ? fabsf(value) : 65504.0F;
  if (size < 0x1p-14F) return sign | static_cast<uint32_t>(rintf(size * 0x1p24F));
  const uint32_t bits = bits_of(size);
  return sign | (((bits + 0xFFFU + (bits >> 13 & 1)) >> 13) - (112U << 10));
}

/// Moves the fields to float32's places, then corrects the exponent's bias. That is exact for denormals too.
NEARSIDE_ANYWHERE inline float from_f16(uint32_t bits) {
  return float_of((bits & 0x8000U) << 16 | (bits & 0x7FFFU) << 13) * 0x1p112F;
}

/// Rounds halves away from zero, and saturates at the largest finite value.
NEARSIDE_ANYWHERE inline uint32_t to_bf16(float value) {
  const uint32_t size = ((bits_of(value) & 0x7FFFFFFFU) + 0x8000U) >> 16;
  return (bits_of(value) >> 16 & 0x8000U) | (size < 0x7F7FU ? size : 0x7F7FU);
}

}  // namespace nearside
