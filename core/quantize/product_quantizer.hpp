// Product quantization: a field for each subspace names a codeword of that subspace's codebook.
#pragma once

#include "core/quantize/quantizer.hpp"

namespace nearside {

struct ProductCodec {
  /// The tables are the codebooks, as [subspace][codeword][dimension of the subspace].
  NEARSIDE_ANYWHERE static const float* codeword(const QuantizerView& view, int subspace, uint32_t number) {
    return view.tables + (static_cast<size_t>(subspace << view.bits) + number) * view.subspace_dim();
  }
  /// The transposed codebooks, as [dimension][codeword], which follow the codebooks in an index's tables.
  static const float* transposed(const QuantizerView& view) { return codeword(view, view.fields, 0); }

  NEARSIDE_ANYWHERE static float decode(const QuantizerView& view, const uint8_t* code, int i) {
    const int subspace = i / view.subspace_dim();
    return codeword(view, subspace, field_of(code, subspace, view.bits))[i - subspace * view.subspace_dim()];
  }
};

/// The trained values are the codebooks.
class ProductQuantizer final : public QuantizerType {
 public:
  static void check_subspaces(int dim, int64_t subspaces);

  size_t trained_size(const Quantizer& quantizer) const override {
    return static_cast<size_t>(quantizer.format.dim) << quantizer.format.bits;
  }
  int64_t min_rows(const CodeFormat& format) const override { return format.levels(); }
  int64_t max_rows(const CodeFormat& format) const override;
  std::vector<float> train(const Quantizer& quantizer, Backend& backend, const Dense& points, Random& random,
                           const CallOptions& options) const override;
  size_t table_size(const Quantizer& quantizer) const override { return 2 * trained_size(quantizer); }
  std::vector<float> tables(const Quantizer& quantizer) const override;
};

}  // namespace nearside
