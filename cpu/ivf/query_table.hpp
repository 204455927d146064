// Multiplies one query with the codes of a list as they are stored, closely enough for a bound.
#pragma once

#include "core/backend/pages.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

inline bool has_codebooks(const CodeFormat& format) { return has_codec<ProductCodec>(format) || is_additive(format); }

/// One query's lookup table. Needs DefaultFloatMode. docs/exactness.md derives its error bounds.
class QueryTable {
 public:
  /// True for PQ, additive and residual 8-bit scalar codes.
  static bool serves(const ListsView& lists);
  static size_t bytes(const QuantizerView& quantizer);

  /// `memory` has bytes(), aligned for floats.
  QueryTable(const Kernels& kernels, const ListsView& lists, const float* query, std::byte* memory);

  const ListBound& bound() const { return bound_; }
  /// What a bound in the list of this centroid needs added. It is 0 if the codes are of residuals.
  float shift(const float* centroid) const;
  /// For PQ and additive codes: [field][codeword].
  const float* codeword_products() const { return codeword_products_; }
  /// Writes the approximate inner products of `rows` adjacent codes. `products` holds kPageRows floats.
  void multiply(const uint8_t* codes, uint32_t rows, float* products) const;

 private:
  /// Returns the most by which the weights' rounding moves a product.
  float weigh_fields(const float* centred, bool in_range);
  void multiply_stages();

  const Kernels& kernels_;
  const ListsView& lists_;
  const QuantizerView& quantizer_;
  float* centred_;
  ListBound bound_{};
  float* codeword_products_;

  // For scalar codes, a product is `constant_ + unit_ * (weights_ times the fields)`.
  std::span<int16_t> weights_;
  double constant_ = 0;
  double unit_ = 0;
};

}  // namespace nearside::cpu
