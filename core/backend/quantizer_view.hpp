// The shape of a code, and a quantizer's tables as a device sees them. Kernels include this file too.
#pragma once

#include <cstdint>

#include "core/base/rows.hpp"

namespace nearside {

/// Says which codec reads a code. core/quantize/codecs.hpp lists them.
enum class CodeKind : int;

/// A code is its fields, packed from the lowest bit of its first byte on, as in Faiss's files.
struct CodeFormat {
  CodeKind kind = {};
  int dim = 0;
  int fields = 0;  ///< One for each dimension, or for each subspace of a product code.
  int bits = 32;   ///< Bits in a field.
  /// For a code that is not just equal fields: its size; and its share of a page, if that has a layout of its own.
  int own_bytes = 0;
  int own_stored_bytes = 0;

  NEARSIDE_ANYWHERE int pitch() const { return round_up(dim, 4); }
  NEARSIDE_ANYWHERE int levels() const { return 1 << bits; }
  /// What the number of a codeword takes before it is packed. See codeword_at().
  NEARSIDE_ANYWHERE int codeword_bytes() const { return bits > 8 ? 2 : 1; }
  NEARSIDE_ANYWHERE int subspace_dim() const { return dim / fields; }
  NEARSIDE_ANYWHERE size_t bytes() const {
    return own_bytes > 0 ? own_bytes : ceil_div(static_cast<size_t>(fields) * bits, 8);
  }
  /// A stored code with a field for each dimension is padded with zeros, so that four can be loaded at once.
  NEARSIDE_ANYWHERE size_t stored_bytes() const {
    if (own_stored_bytes > 0) return own_stored_bytes;
    return fields < dim || own_bytes > 0 ? bytes() : ceil_div(static_cast<size_t>(pitch()) * bits, 8);
  }
  bool operator==(const CodeFormat&) const = default;
};

/// A format with the tables of its codec, in the back end's memory.
struct QuantizerView : CodeFormat {
  const float* tables = nullptr;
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

/// The numbers of codewords take a byte each, or from a codebook of more than 256 two, the low one first.
NEARSIDE_ANYWHERE inline uint32_t codeword_at(const uint8_t* numbers, int64_t i, int64_t levels) {
  return levels <= 256 ? numbers[i] : numbers[2 * i] | uint32_t{numbers[2 * i + 1]} << 8;
}

NEARSIDE_ANYWHERE inline void set_codeword(uint8_t* numbers, int64_t i, int64_t levels, uint32_t number) {
  numbers[levels <= 256 ? i : 2 * i] = static_cast<uint8_t>(number);
  if (levels > 256) numbers[2 * i + 1] = static_cast<uint8_t>(number >> 8);
}

/// Reads one field of at most 16 bits.
NEARSIDE_ANYWHERE inline uint32_t field_of(const uint8_t* code, int field, int bits) {
  const int first = field * bits;
  uint32_t both = code[first / 8];
  if (first % 8 + bits > 8) {
    both |= uint32_t{code[first / 8 + 1]} << 8;
    if (first % 8 + bits > 16) both |= uint32_t{code[first / 8 + 2]} << 16;
  }
  return both >> first % 8 & ((1U << bits) - 1);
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

}  // namespace nearside
