// Codes whose field for each dimension is a step on an even grid: SQ8, SQ6, SQ4, the direct bytes, and bits.
#pragma once

#include <cmath>

#include "core/quantize/quantizer.hpp"

namespace nearside {

struct ScalarCodec {
  // Its four tables have pitch() values each, which are zero past the dimension.
  NEARSIDE_ANYWHERE static const float* offsets(const QuantizerView& view) { return view.tables; }
  NEARSIDE_ANYWHERE static const float* steps(const QuantizerView& view) { return view.tables + view.pitch(); }
  NEARSIDE_ANYWHERE static const float* minima(const QuantizerView& view) { return steps(view) + view.pitch(); }
  NEARSIDE_ANYWHERE static const float* steps_per_unit(const QuantizerView& view) {
    return minima(view) + view.pitch();
  }

  NEARSIDE_ANYWHERE static uint32_t encode(const QuantizerView& view, int i, float value) {
    const float step = (value - minima(view)[i]) * steps_per_unit(view)[i];
    const auto top = static_cast<float>(view.levels() - 1);
    return step > 0 ? static_cast<uint32_t>(step < top ? step : top) : 0;
  }
  NEARSIDE_ANYWHERE static float decode(const QuantizerView& view, const uint8_t* code, int i) {
    return fmaf(static_cast<float>(field_of(code, i, view.bits)), steps(view)[i], offsets(view)[i]);
  }
};

/// A grid over a learnt range. The trained values are the minima, and then the spans.
class ScalarQuantizer final : public QuantizerType {
 public:
  enum class Ranges { per_dimension, shared };

  constexpr explicit ScalarQuantizer(Ranges ranges) noexcept : ranges_(ranges) {}

  size_t trained_size(const Quantizer& quantizer) const override {
    return ranges_ == Ranges::shared ? 2 : 2 * quantizer.format.dim;
  }
  int64_t min_rows(const CodeFormat& /*format*/) const override { return 1; }
  int64_t max_rows(const CodeFormat& /*format*/) const override { return 100'000; }
  std::vector<float> train(const Quantizer& quantizer, Backend& backend, const Dense& points, Random& random,
                           const CallOptions& options) const override;
  size_t table_size(const Quantizer& quantizer) const override { return size_t{4} * quantizer.format.pitch(); }
  std::vector<float> tables(const Quantizer& quantizer) const override;

 private:
  Ranges ranges_;
};

/// A grid of the whole numbers from `least` on.
class WholeNumberQuantizer : public QuantizerType {
 public:
  constexpr explicit WholeNumberQuantizer(float least) noexcept : least_(least) {}

  size_t table_size(const Quantizer& quantizer) const override { return size_t{4} * quantizer.format.pitch(); }
  std::vector<float> tables(const Quantizer& quantizer) const override;
  bool is_lossless() const override { return true; }

 protected:
  float least_;
};

class DirectQuantizer final : public WholeNumberQuantizer {
 public:
  constexpr DirectQuantizer(float least, const char* text) noexcept : WholeNumberQuantizer(least), text_(text) {}

  std::optional<ValueRange> value_range() const override { return ValueRange{least_, least_ + 255, true}; }
  const char* value_range_text() const override { return text_; }

 private:
  const char* text_;
};

/// 1-bit codes. The input is bits, so it needs no range check.
class BinaryQuantizer final : public WholeNumberQuantizer {
 public:
  constexpr BinaryQuantizer() noexcept : WholeNumberQuantizer(0) {}
};

}  // namespace nearside
