// Quick ways to decode_value() (core/codes.hpp) for stored codes. four(code, i) gives dimensions i to i + 3, for a
// multiple of 4 below the pitch, with zeros past the dimension.
#pragma once

#include <cuda_fp16.h>

#include "core/codes.hpp"

namespace nearside::gpu {

template <typename T>
__device__ T load_as(const void* address) {
  return __ldg(static_cast<const T*>(address));
}

struct FloatDecoder {
  __device__ explicit FloatDecoder(const Codec&) {}
  __device__ float4 four(const uint8_t* code, int i) const { return load_as<float4>(code + 4 * i); }
};

struct HalfDecoder {
  bool brain;

  __device__ explicit HalfDecoder(const Codec& codec) : brain(codec.kind == CodeKind::bf16) {}
  __device__ float4 four(const uint8_t* code, int i) const {
    const uint2 bits = load_as<uint2>(code + 2 * i);
    return {one(bits.x & 0xFFFF), one(bits.x >> 16), one(bits.y & 0xFFFF), one(bits.y >> 16)};
  }
  __device__ float one(uint32_t bits) const {
    return brain ? __uint_as_float(bits << 16) : __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
  }
};

struct ScalarDecoder {
  const Codec& codec;

  __device__ explicit ScalarDecoder(const Codec& of) : codec(of) {}
  __device__ float4 four(const uint8_t* code, int i) const {
    const int bits = codec.bits;
    code += i * bits / 8;
    uint32_t packed = 0;
    if (bits == 8) {
      packed = load_as<uint32_t>(code);
    } else if (bits == 1) {
      packed = __ldg(code) >> i % 8;
    } else {
      packed = __ldg(code) | __ldg(code + 1) << 8 | __ldg(code + (bits == 6 ? 2 : 1)) << 16;
    }
    // Putting a field into the mantissa of 2^23 is quicker than converting it.
    const auto field = [&](int j) {
      return __uint_as_float(0x4B000000U | (packed >> j * bits & ((1U << bits) - 1))) - 0x1p23F;
    };
    const float4 step = load_as<float4>(codec.steps() + i);
    const float4 offset = load_as<float4>(codec.offsets() + i);
    return {fmaf(field(0), step.x, offset.x), fmaf(field(1), step.y, offset.y), fmaf(field(2), step.z, offset.z),
            fmaf(field(3), step.w, offset.w)};
  }
};

/// With `kWhole`, for fields of 8 bits and parts of a multiple of four dimensions.
template <bool kWhole>
struct ProductDecoder {
  const Codec& codec;
  uint32_t part_dim;
  uint64_t inverse;  ///< Divides any dimension by part_dim.

  __device__ explicit ProductDecoder(const Codec& of)
      : codec(of), part_dim(of.part_dim()), inverse(uint64_t{~0U / part_dim} + 1) {}

  __device__ const float* address(const uint8_t* code, uint32_t i) const {
    const auto part = static_cast<uint32_t>(i * inverse >> 32);
    const uint32_t word = kWhole ? __ldg(code + part) : field_of(code, static_cast<int>(part), codec.bits);
    return codec.tables + ((part * ((kWhole ? 256 : codec.levels()) - 1) + word) * part_dim + i);
  }
  __device__ float4 four(const uint8_t* code, int i) const {
    if constexpr (kWhole) return load_as<float4>(address(code, i));
    const auto one = [&](int j) { return j < codec.dim ? __ldg(address(code, j)) : 0.0F; };
    return {one(i), one(i + 1), one(i + 2), one(i + 3)};
  }
};

template <typename Decoder>
struct DecoderTag {
  using Type = Decoder;
};

/// Returns pick(DecoderTag<the quickest decoder for the format>).
template <typename Pick>
auto with_decoder(const CodeFormat& format, Pick pick) {
  if (format.kind == CodeKind::f32) return pick(DecoderTag<FloatDecoder>());
  if (format.kind == CodeKind::scalar) return pick(DecoderTag<ScalarDecoder>());
  if (format.kind != CodeKind::product) return pick(DecoderTag<HalfDecoder>());
  if (format.bits == 8 && format.part_dim() % 4 == 0) return pick(DecoderTag<ProductDecoder<true>>());
  return pick(DecoderTag<ProductDecoder<false>>());
}

__device__ inline float4 operator+(const float4& a, const float4& b) {
  return {__fadd_rn(a.x, b.x), __fadd_rn(a.y, b.y), __fadd_rn(a.z, b.z), __fadd_rn(a.w, b.w)};
}

}  // namespace nearside::gpu
