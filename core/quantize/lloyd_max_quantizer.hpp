// Faiss's SQtqmse codes: each value becomes the nearest of a few levels, which are the best for the values of a
// randomly rotated vector of unit length. Those are about normal, with a variance of 1 / d.
#pragma once

#include <cmath>
#include <numbers>

#include "core/quantize/quantizer.hpp"

namespace nearside {

/// Its table is the levels in ascending order, and then the boundaries between them.
struct LloydMaxCodec {
  NEARSIDE_ANYWHERE static uint32_t encode(const QuantizerView& view, int /*i*/, float value) {
    const float* boundaries = view.tables + view.levels();
    int level = 0;
    for (int step = view.levels() / 2; step > 0; step /= 2) level += value >= boundaries[level + step - 1] ? step : 0;
    return level;
  }
  NEARSIDE_ANYWHERE static float decode(const QuantizerView& view, const uint8_t* code, int i) {
    return view.tables[field_of(code, i, view.bits)];
  }
};

/// The trained values are the codec's table. They depend only on the dimension, so training reads no rows.
class LloydMaxQuantizer final : public QuantizerType {
  size_t trained_size(const Quantizer& quantizer) const override { return 2 * quantizer.format.levels() - 1; }
  size_t table_size(const Quantizer& quantizer) const override { return trained_size(quantizer); }
  std::vector<float> tables(const Quantizer& quantizer) const override { return quantizer.trained; }
  int64_t min_rows(const CodeFormat& /*format*/) const override { return 1; }
  int64_t max_rows(const CodeFormat& /*format*/) const override { return 1; }

  /// Lloyd's iteration on the standard normal density: each level moves to the mean between its boundaries.
  std::vector<float> train(const Quantizer& quantizer, Backend& /*backend*/, const Dense& /*points*/,
                           Random& /*random*/, const CallOptions& /*options*/) const override {
    const auto below = [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; };
    const auto density = [](double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); };
    const int count = quantizer.format.levels();
    std::vector<double> levels(count);
    // Many levels settle slowly, so they start at their limit: the quantiles of a normal density with variance 3.
    for (int i = 0; i < count; ++i) {
      double x = 0;
      for (int step = 0; step < 20; ++step) x -= (below(x) - (i + 0.5) / count) / density(x);
      levels[i] = std::numbers::sqrt3 * x;
    }
    std::vector<double> edges(count + 1, HUGE_VAL);
    edges[0] = -HUGE_VAL;
    for (int round = 0; round < 1'000; ++round) {
      for (int i = 1; i < count; ++i) edges[i] = (levels[i - 1] + levels[i]) / 2;
      for (int i = 0; i < count; ++i) {
        levels[i] = (density(edges[i]) - density(edges[i + 1])) / (below(edges[i + 1]) - below(edges[i]));
      }
    }
    levels.insert(levels.end(), edges.begin() + 1, edges.end() - 1);
    for (double& value : levels) value /= std::sqrt(quantizer.format.dim);
    return {levels.begin(), levels.end()};
  }
};

}  // namespace nearside
