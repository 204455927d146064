// Quick ways to decode_value() (core/backend/quantizer_view.hpp) for stored codes. four(code, i) gives dimensions i to
// i + 3, for a multiple of 4 below the pitch, with zeros past the dimension.
#pragma once

#include <cuda_fp16.h>

#include "core/backend/quantizer_view.hpp"
#include "core/quantize/codecs.hpp"

namespace nearside::gpu {

template <typename T>
__device__ T load_as(const void* address) {
  return __ldg(static_cast<const T*>(address));
}

struct FloatDecoder {
  __device__ explicit FloatDecoder(const QuantizerView&) {}
  __device__ float4 four(const uint8_t* code, int i) const { return load_as<float4>(code + 4 * i); }
};

struct HalfDecoder {
  bool is_bf16;

  __device__ explicit HalfDecoder(const QuantizerView& quantizer) : is_bf16(has_codec<Bfloat16Codec>(quantizer)) {}
  __device__ float4 four(const uint8_t* code, int i) const {
    const uint2 bits = load_as<uint2>(code + 2 * i);
    return {one(bits.x & 0xFFFF), one(bits.x >> 16), one(bits.y & 0xFFFF), one(bits.y >> 16)};
  }
  __device__ float one(uint32_t bits) const {
    return is_bf16 ? __uint_as_float(bits << 16) : __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
  }
};

struct ScalarDecoder {
  const QuantizerView& quantizer;

  __device__ explicit ScalarDecoder(const QuantizerView& of) : quantizer(of) {}
  __device__ float4 four(const uint8_t* code, int i) const {
    const int bits = quantizer.bits;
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
    const float4 step = load_as<float4>(ScalarCodec::steps(quantizer) + i);
    const float4 offset = load_as<float4>(ScalarCodec::offsets(quantizer) + i);
    return {fmaf(field(0), step.x, offset.x), fmaf(field(1), step.y, offset.y), fmaf(field(2), step.z, offset.z),
            fmaf(field(3), step.w, offset.w)};
  }
};

/// PQ decoder. `kWhole` needs 8-bit codes and subspaces of a multiple of four dimensions.
template <bool kWhole>
struct ProductDecoder {
  const QuantizerView& quantizer;
  uint32_t subspace_dim;
  uint64_t inverse;  ///< 2^32 / subspace_dim, rounded up, to divide by multiplying.

  __device__ explicit ProductDecoder(const QuantizerView& of)
      : quantizer(of), subspace_dim(of.subspace_dim()), inverse(uint64_t{~0U / subspace_dim} + 1) {}

  __device__ const float* address(const uint8_t* code, uint32_t i) const {
    const auto subspace = static_cast<uint32_t>(i * inverse >> 32);
    const uint32_t codeword =
        kWhole ? __ldg(code + subspace) : field_of(code, static_cast<int>(subspace), quantizer.bits);
    return quantizer.tables + ((subspace * ((kWhole ? 256 : quantizer.levels()) - 1) + codeword) * subspace_dim + i);
  }
  __device__ float4 four(const uint8_t* code, int i) const {
    if constexpr (kWhole) return load_as<float4>(address(code, i));
    const auto one = [&](int j) { return j < quantizer.dim ? __ldg(address(code, j)) : 0.0F; };
    return {one(i), one(i + 1), one(i + 2), one(i + 3)};
  }
};

/// For any codec that has no quicker decoder.
template <typename Codec>
struct PlainDecoder {
  const QuantizerView& quantizer;

  __device__ explicit PlainDecoder(const QuantizerView& of) : quantizer(of) {}
  __device__ float4 four(const uint8_t* code, int i) const {
    const auto one = [&](int j) { return j < quantizer.dim ? Codec::decode(quantizer, code, j) : 0.0F; };
    return {one(i), one(i + 1), one(i + 2), one(i + 3)};
  }
};

/// Returns pick(std::type_identity<Decoder>) for the quickest decoder of a codec and format.
template <typename Codec>
auto pick_decoder(Codec, const CodeFormat&, auto pick) {
  return pick(std::type_identity<PlainDecoder<Codec>>());
}
auto pick_decoder(Float32Codec, const CodeFormat&, auto pick) { return pick(std::type_identity<FloatDecoder>()); }
auto pick_decoder(Float16Codec, const CodeFormat&, auto pick) { return pick(std::type_identity<HalfDecoder>()); }
auto pick_decoder(Bfloat16Codec, const CodeFormat&, auto pick) { return pick(std::type_identity<HalfDecoder>()); }
auto pick_decoder(ScalarCodec, const CodeFormat&, auto pick) { return pick(std::type_identity<ScalarDecoder>()); }
auto pick_decoder(ProductCodec, const CodeFormat& format, auto pick) {
  if (format.bits == 8 && format.subspace_dim() % 4 == 0) return pick(std::type_identity<ProductDecoder<true>>());
  return pick(std::type_identity<ProductDecoder<false>>());
}

auto with_decoder(const CodeFormat& format, auto pick) {
  return visit_codec(format.kind, [&](auto codec) { return pick_decoder(codec, format, pick); });
}

__device__ inline float4 operator+(const float4& a, const float4& b) {
  return {__fadd_rn(a.x, b.x), __fadd_rn(a.y, b.y), __fadd_rn(a.z, b.z), __fadd_rn(a.w, b.w)};
}

}  // namespace nearside::gpu
