// The inner loops, once for each instruction set. All need DefaultFloatMode.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/backend/pages.hpp"
#include "core/quantize/codecs.hpp"

namespace nearside::cpu {

/// Rows are screened in strips, one word of a RowMask each.
inline constexpr int kStripRows = 32;
/// A strip's int8 codes are laid out as [dimension / kGroup][row][dimension % kGroup], padded with zeros.
inline constexpr int kGroup = 4;
inline constexpr size_t kGroupBytes = size_t{kStripRows} * kGroup;
inline constexpr int kTopCode = 127;
/// Largest query code without VNNI, where pmaddubsw adds two products with bytes up to 255 in 16 bits.
inline constexpr int kTopCodeOfPairs = 64;

/// The rows' side of lower_bound().
struct alignas(64) StripTerms {
  std::array<float, kStripRows> bias;
  std::array<float, kStripRows> scale;
  std::array<float, kStripRows> norm;
  std::array<float, kStripRows> error;
};

struct Strip {
  const int8_t* codes;
  const StripTerms* terms;
  int groups;
};

/// The query's side of lower_bound(), with a factor for each of a row's terms.
struct ScreenQuery {
  int8_t* codes = nullptr;  ///< Dense, and padded with zeros to a whole group.
  int32_t code_sum = 0;
  float base = 0;
  float per_bias = 0;
  float per_product = 0;
  float per_norm = 0;
  float per_error = 0;
  float limit = 0;  ///< A row survives unless its bound is greater.
};

/// Lower bound on a query's cost for a row, or NaN. `product` is that of their int8 codes. Proof: docs/cpu.md.
inline float lower_bound(const ScreenQuery& query, const StripTerms& terms, size_t row, int32_t product) {
  float bound = std::fma(query.per_bias, terms.bias[row], query.base);
  bound = std::fma(query.per_norm, terms.norm[row], bound);
  bound = std::fma(query.per_error, terms.error[row], bound);
  return std::fma(query.per_product, terms.scale[row] * static_cast<float>(product), bound);
}

/// The vector `values - weight * centre`, in float64.
struct Offset {
  const float* values;
  const float* centre;
  double weight;
  int dim;
  int top_code = kTopCode;  ///< What its largest value is rounded to.
};

/// What rounding an Offset to `scale * codes` gave.
struct Rounding {
  float scale;
  int32_t code_sum;
  double squared_norm;   ///< Of the offset.
  double squared_error;  ///< Of the offset minus `scale * codes`.
  double along_centre;   ///< The offset times the centre.
};

/// No scale or norm is less, which keeps the factors of a bound clear of underflow.
inline constexpr double kMinFactor = 0x1p-100;

using Vectors = std::span<const float* const>;

/// Each row is the vector of a code, plus `base` unless that is null. The codes have a field for each dimension.
struct FieldCodes {
  const QuantizerView& quantizer;
  std::span<const uint8_t* const> codes;
  const float* base;
};

/// Whether Kernels::code_distances takes the format, and is the quicker way for one query.
inline bool has_code_distances(const CodeFormat& format) {
  constexpr int kMinStreamedDim =
      128;  // Shorter float32 rows are near enough to each other to be scored four at a time.
  if (has_codec<Float32Codec>(format)) return format.dim >= kMinStreamedDim;
  return has_codec<ScalarCodec>(format) || has_codec<Float16Codec>(format) || has_codec<Bfloat16Codec>(format);
}

struct Kernels {
  const char* name;
  int top_query_code;  ///< No code of a query that `screen` is given may be larger.
  /// The distances of core/base/ranking.hpp, to `out[query * kStripRows + row]`, for at most kStripRows rows. Every
  /// instruction set gives the same bits, but for the sign of a zero and the payload of a NaN.
  void (*distances)(Metric metric, int dim, Vectors queries, Vectors rows, float* out);
  /// Writes a word for each query, with a bit for each row that survives.
  void (*screen)(const Strip& strip, std::span<const ScreenQuery* const> queries, uint32_t* survivors);
  /// Writes the codes, a group every `step` bytes.
  Rounding (*round_to_codes)(const Offset& offset, int8_t* codes, size_t step);
  /// A product in float64, summed in any order.
  double (*wide_product)(const float* left, const float* right, int dim);
  /// A code's vector, plus `base` unless that is null.
  void (*decode)(const QuantizerView& quantizer, const uint8_t* code, const float* base, float* out);
  /// What `decode` and `distances` give for one query, without the way through memory.
  void (*code_distances)(Metric metric, const FieldCodes& rows, const float* query, float* out);
  /// These are in cpu/simd/code_loops.hpp.
  uint64_t (*nearest_codeword)(const float* point, const float* columns, int subspace_dim, int levels);
  void (*codeword_products)(const QuantizerView& quantizer, const float* vector, float* products);
  void (*byte_products)(std::span<const int16_t> weights, const uint8_t* codes, size_t count, int32_t* out);
  void (*hamming)(const uint8_t* query, const uint8_t* codes, size_t bytes, size_t count, float* out);
  const DirectoryEntry* (*first_near_page)(const ListsView& lists, const uint8_t* query, const DirectoryEntry* entry,
                                           const DirectoryEntry* end, float limit);
};

extern const Kernels kPortableKernels;
#ifdef __x86_64__
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx512VnniKernels;
#endif

/// The kernel sets that this processor supports, fastest first.
std::span<const Kernels* const> supported_kernels();

}  // namespace nearside::cpu
