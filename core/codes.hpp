// How a vector becomes a code, and back. Every back end gives the same bits. Kernels include this file too.
#pragma once

#include <cmath>
#include <cstring>

#include "core/rows.hpp"

namespace nearside {

enum class CodeKind : int {
  f32,
  f16,
  bf16,
  scalar,   ///< A field for each dimension: a step on an even grid.
  product,  ///< A field for each part: the number of a word of that part's codebook.
};

/// A code is its fields, packed from the lowest bit of its first byte on, as in Faiss's files.
struct CodeFormat {
  CodeKind kind = CodeKind::f32;
  int dim = 0;
  int fields = 0;  ///< The dimension, or the parts of a product code.
  int bits = 32;   ///< Of a field.

  NEARSIDE_ANYWHERE int pitch() const { return round_up(dim, 4); }
  NEARSIDE_ANYWHERE int levels() const { return 1 << bits; }
  NEARSIDE_ANYWHERE int part_dim() const { return dim / fields; }
  NEARSIDE_ANYWHERE size_t bytes() const { return ceil_div(static_cast<size_t>(fields) * bits, 8); }
  /// A stored code is padded with zeros, so that four dimensions can be loaded at once.
  NEARSIDE_ANYWHERE size_t stored_bytes() const {
    return kind == CodeKind::product ? bytes() : ceil_div(static_cast<size_t>(pitch()) * bits, 8);
  }
  bool operator==(const CodeFormat&) const = default;
};

/// A format with its tables, in the back end's memory.
struct Codec : CodeFormat {
  const float* tables = nullptr;

  // Scalar codes: pitch() values each, zero past the dimension.
  NEARSIDE_ANYWHERE const float* offsets() const { return tables; }
  NEARSIDE_ANYWHERE const float* steps() const { return tables + pitch(); }
  NEARSIDE_ANYWHERE const float* minima() const { return steps() + pitch(); }
  NEARSIDE_ANYWHERE const float* steps_per_unit() const { return minima() + pitch(); }

  /// Product codes: the tables are [part][word][dimension of the part].
  NEARSIDE_ANYWHERE const float* word(int part, uint32_t number) const {
    return tables + (static_cast<size_t>(part << bits) + number) * part_dim();
  }
  /// Those of an index go on with the same as [dimension][word].
  const float* columns() const { return word(fields, 0); }
};

/// The values that a code can hold.
struct ValueRange {
  float least = 0;
  float most = 0;
  bool whole_numbers = false;  ///< Only for a range within 2^22 of 0.

  /// Has no branches, so that a loop over it is vectorised. It needs DefaultFloatMode.
  NEARSIDE_ANYWHERE bool has(float value) const {
    const float shift = whole_numbers ? 0x1.8p23F : 0.0F;  // Adding it rounds a fraction away.
    return (static_cast<int>(value >= least) & static_cast<int>(value <= most) &
            static_cast<int>(value + shift - shift == value)) != 0;
  }
};

/// For fields of at most 8 bits.
NEARSIDE_ANYWHERE inline uint32_t field_of(const uint8_t* code, int field, int bits) {
  const int first = field * bits;
  uint32_t both = code[first / 8];
  if (first % 8 + bits > 8) both |= uint32_t{code[first / 8 + 1]} << 8;
  return both >> first % 8 & ((1U << bits) - 1);
}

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

/// Rounds to nearest even, and stops at the largest finite value.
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

/// Rounds halves away from zero, and stops at the largest finite value.
NEARSIDE_ANYWHERE inline uint32_t to_bf16(float value) {
  const uint32_t size = ((bits_of(value) & 0x7FFFFFFFU) + 0x8000U) >> 16;
  return (bits_of(value) >> 16 & 0x8000U) | (size < 0x7F7FU ? size : 0x7F7FU);
}

/// The field for dimension `i` of a code that has one for each dimension and is not f32.
NEARSIDE_ANYWHERE inline uint32_t encode_value(const Codec& codec, int i, float value) {
  if (codec.kind != CodeKind::scalar) return codec.kind == CodeKind::f16 ? to_f16(value) : to_bf16(value);
  const float steps = (value - codec.minima()[i]) * codec.steps_per_unit()[i];
  const auto top = static_cast<float>(codec.levels() - 1);
  return steps > 0 ? static_cast<uint32_t>(steps < top ? steps : top) : 0;
}

/// Byte `at` of the code whose fields are `field(0)`, `field(1)`, ...
template <typename Field>
NEARSIDE_ANYWHERE uint8_t code_byte(const CodeFormat& format, int at, Field field) {
  if (format.bits == 8) return static_cast<uint8_t>(field(at));
  uint32_t byte = 0;
  for (int i = 8 * at / format.bits; i < format.fields && i * format.bits < 8 * at + 8; ++i) {
    const int shift = i * format.bits - 8 * at;
    byte |= shift >= 0 ? field(i) << shift : field(i) >> -shift;
  }
  return static_cast<uint8_t>(byte);
}

/// Dimension `i` of a code, which need not be aligned.
NEARSIDE_ANYWHERE inline float decode_value(const Codec& codec, const uint8_t* code, int i) {
  if (codec.kind == CodeKind::product) {
    const int part = i / codec.part_dim();
    return codec.word(part, field_of(code, part, codec.bits))[i - part * codec.part_dim()];
  }
  if (codec.kind == CodeKind::scalar) {
    return fmaf(static_cast<float>(field_of(code, i, codec.bits)), codec.steps()[i], codec.offsets()[i]);
  }
  code += static_cast<size_t>(i) * codec.bits / 8;
  const uint32_t low = code[0] | uint32_t{code[1]} << 8;
  if (codec.kind == CodeKind::f32) return float_of(low | uint32_t{code[2]} << 16 | uint32_t{code[3]} << 24);
  return codec.kind == CodeKind::f16 ? from_f16(low) : float_of(low << 16);
}

}  // namespace nearside
