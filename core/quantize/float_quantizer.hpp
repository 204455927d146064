// Codes that are floats: float32 as it is, and Faiss's SQfp16 and SQbf16.
#pragma once

#include "core/base/float_bits.hpp"
#include "core/quantize/quantizer.hpp"

namespace nearside {

/// The little-endian 16-bit word `i` of a code.
NEARSIDE_ANYWHERE inline uint32_t half_word(const uint8_t* code, size_t i) {
  uint16_t word = 0;
  memcpy(&word, code + 2 * i, sizeof word);
  return word;
}

struct Float32Codec {
  NEARSIDE_ANYWHERE static uint32_t encode(const QuantizerView&, int, float value) { return bits_of(value); }
  NEARSIDE_ANYWHERE static float decode(const QuantizerView&, const uint8_t* code, size_t i) {
    float value = 0;
    memcpy(&value, code + 4 * i, sizeof value);
    return value;
  }
};

struct Float16Codec {
  NEARSIDE_ANYWHERE static uint32_t encode(const QuantizerView&, int, float value) { return to_f16(value); }
  NEARSIDE_ANYWHERE static float decode(const QuantizerView&, const uint8_t* code, size_t i) {
    return from_f16(half_word(code, i));
  }
};

struct Bfloat16Codec {
  NEARSIDE_ANYWHERE static uint32_t encode(const QuantizerView&, int, float value) { return to_bf16(value); }
  NEARSIDE_ANYWHERE static float decode(const QuantizerView&, const uint8_t* code, size_t i) {
    return float_of(half_word(code, i) << 16);
  }
};

/// A float of `kHalfWords` 16-bit words, of which the last holds the exponent under the mask `kExponent`.
template <size_t kHalfWords, uint32_t kExponent>
class FloatQuantizer : public QuantizerType {
 public:
  bool are_finite(const CodeFormat& /*format*/, std::span<const uint8_t> codes) const override {
    bool finite = true;
    for (size_t i = kHalfWords - 1; 2 * i < codes.size(); i += kHalfWords) {
      finite &= (half_word(codes.data(), i) & kExponent) != kExponent;
    }
    return finite;
  }
};

class Float32Quantizer final : public FloatQuantizer<2, 0x7F80> {
  bool is_lossless() const override { return true; }
};

// Each range ends at the greatest float32 that does not round to infinity.
class Float16Quantizer final : public FloatQuantizer<1, 0x7C00> {
  std::optional<ValueRange> value_range() const override { return ValueRange{-0x1.ffdffep15F, 0x1.ffdffep15F}; }
  const char* value_range_text() const override { return "float16 (SQfp16) holds values from -65504 to 65504"; }
};

class Bfloat16Quantizer final : public FloatQuantizer<1, 0x7F80> {
  std::optional<ValueRange> value_range() const override { return ValueRange{-0x1.fefffep127F, 0x1.fefffep127F}; }
  const char* value_range_text() const override { return "SQbf16 holds values from -3.39e38 to 3.39e38"; }
};

}  // namespace nearside
