// Additive codes: a vector is the sum of a codeword from each stage's codebook, which may span only some dimensions.
// They run only on the CPU, so they have no codec.
#pragma once

#include <algorithm>
#include <cstring>

#include "core/quantize/quantizer.hpp"

namespace nearside {

/// One codebook, and its field of the code.
struct AdditiveStage {
  uint32_t first_dim;
  uint32_t dim;
  uint32_t levels;
  uint32_t first_level;  ///< The codewords of the stages before it.
  uint32_t first_value;  ///< Their values.
  uint32_t first_bit;
  uint32_t bits;

  /// A number past the codebook, which only a damaged code has, stands for the last codeword.
  uint32_t field(const uint8_t* code) const {
    uint32_t word = 0;
    for (uint32_t at = first_bit / 8; 8 * at < first_bit + bits; ++at) word |= code[at] << 8 * (at - first_bit / 8);
    return std::min(word >> first_bit % 8 & ((1U << bits) - 1), levels - 1);
  }
  /// The field must be 0.
  void set_field(uint8_t* code, uint32_t number) const {
    for (uint32_t at = first_bit / 8, rest = number << first_bit % 8; rest != 0; ++at, rest >>= 8) code[at] |= rest;
  }
};

std::vector<AdditiveStage> stages_of(int dim, const AdditiveShape& shape);

/// The tables are the stages, a bound on any sum of their codewords' lengths, and the codebooks.
class AdditiveTables {
 public:
  static constexpr size_t kStageFloats = sizeof(AdditiveStage) / sizeof(float);

  explicit AdditiveTables(const QuantizerView& view)
      : view_(view), codebooks_(view.tables + kStageFloats * view.fields + 1) {}

  AdditiveStage stage(int number) const {
    AdditiveStage found;
    std::memcpy(&found, view_.tables + kStageFloats * number, sizeof found);
    return found;
  }
  const float* codeword(const AdditiveStage& of, uint32_t number) const {
    return codebooks_ + of.first_value + size_t{number} * of.dim;
  }
  float longest_sum() const { return codebooks_[-1]; }
  /// Of all stages.
  size_t codewords() const { return stage(view_.fields - 1).first_level + stage(view_.fields - 1).levels; }
  /// Whether every stage has all the codewords of the format's bits, with no gaps between the fields.
  bool is_even() const {
    return codewords() == static_cast<size_t>(view_.fields) << view_.bits &&
           stage(view_.fields - 1).first_bit == static_cast<uint32_t>((view_.fields - 1) * view_.bits);
  }

 private:
  const QuantizerView& view_;
  const float* codebooks_;
};

/// The trained values are the codebooks, as [stage][codeword][dimension of the stage]. The format's bits are those of
/// the widest field.
class AdditiveQuantizer final : public QuantizerType {
 public:
  static constexpr int64_t kMaxStages = 65'536;

  /// Throws for a shape that does not work.
  static CodeFormat format(int dim, const AdditiveShape& shape);

  size_t trained_size(const Quantizer& quantizer) const override;
  int64_t min_rows(const CodeFormat& format) const override { return format.levels(); }
  int64_t max_rows(const CodeFormat& format) const override;
  /// Overwrites the points.
  std::vector<float> train(const Quantizer& quantizer, Backend& backend, const Dense& points, Random& random,
                           const CallOptions& options) const override;
  size_t table_size(const Quantizer& quantizer) const override {
    return AdditiveTables::kStageFloats * quantizer.format.fields + 1 + trained_size(quantizer);
  }
  std::vector<float> tables(const Quantizer& quantizer) const override;
};

}  // namespace nearside
