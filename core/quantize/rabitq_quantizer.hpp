// RaBitQ as a type of quantizer. core/quantize/rabitq_code.hpp describes the codes.
#pragma once

#include "core/quantize/quantizer.hpp"

namespace nearside {

class RabitqQuantizer final : public QuantizerType {
 public:
  /// Without lists, the trained values are the centre of the one list: the mean of the rows.
  constexpr explicit RabitqQuantizer(bool in_lists) noexcept : in_lists_(in_lists) {}

  /// Throws unless the bits and the dimension are within the limits.
  static CodeFormat format(int dim, int64_t bits);

  size_t trained_size(const Quantizer& quantizer) const override { return in_lists_ ? 0 : quantizer.format.dim; }
  int64_t min_rows(const CodeFormat& /*format*/) const override { return in_lists_ ? 0 : 1; }
  int64_t max_rows(const CodeFormat& /*format*/) const override { return in_lists_ ? 0 : 100'000; }
  std::vector<float> train(const Quantizer& quantizer, Backend& backend, const Dense& points, Random& random,
                           const CallOptions& options) const override;
  /// A code holds its residual's squared length in float32.
  std::optional<ValueRange> value_range() const override { return ValueRange{-1e16F, 1e16F}; }
  const char* value_range_text() const override { return "RaBitQ holds values from -1e16 to 1e16"; }
  bool are_finite(const CodeFormat& format, std::span<const uint8_t> codes) const override;

 private:
  bool in_lists_;
};

}  // namespace nearside
