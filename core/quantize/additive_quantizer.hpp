// Residual quantization: a vector is the sum of a codeword from each stage's codebook. It runs only on the CPU, so it
// has no codec.
#pragma once

#include <numeric>

#include "core/quantize/kmeans.hpp"
#include "core/quantize/quantizer.hpp"

namespace nearside {

/// The tables are the codebooks, as [stage][codeword][dimension], and then a bound on any sum of their lengths.
struct AdditiveTables {
  static size_t codebook_size(const CodeFormat& format) {
    return static_cast<size_t>(format.dim) * format.fields << format.bits;
  }
  static const float* codeword(const QuantizerView& view, int stage, uint32_t number) {
    return view.tables + ((static_cast<size_t>(stage) << view.bits) + number) * view.dim;
  }
  static float longest_sum(const QuantizerView& view) { return view.tables[codebook_size(view)]; }
};

/// The trained values are the codebooks.
class AdditiveQuantizer final : public QuantizerType {
 public:
  static void check_shape(int dim, int64_t stages, int64_t bits) {
    require(stages >= 1 && stages <= dim, "RQ has ", stages, " stages; it must have from 1 to the dimension, ", dim);
    check_codebooks(int64_t{dim} * stages, bits);
  }

  size_t trained_size(const CodeFormat& format) const override { return AdditiveTables::codebook_size(format); }
  int64_t min_rows(const CodeFormat& format) const override { return format.levels(); }
  int64_t max_rows(const CodeFormat& format) const override { return kPointsPerCentroid * format.levels(); }
  size_t table_size(const CodeFormat& format) const override { return trained_size(format) + 1; }

  /// Each stage is a k-means of what the earlier ones leave. It starts from the means of random groups, since in many
  /// dimensions a centroid that starts on a residual keeps that one alone. Overwrites the points.
  std::vector<float> train(const Quantizer& quantizer, Backend& backend, const Dense& points, Random& random,
                           const CallOptions& options) const override {
    const CodeFormat& format = quantizer.format;
    const CodeFormat one_stage = Quantizer::product(format.dim, 1, format.bits).format;
    std::vector<float> codebooks(trained_size(format));
    std::vector<uint8_t> nearest(points.count * one_stage.codeword_bytes());
    std::vector<uint32_t> order(points.count);
    std::iota(order.begin(), order.end(), 0U);
    std::vector<Run> groups;
    for (int64_t i = 0; i < format.levels(); ++i) {
      const auto first = static_cast<uint32_t>(points.count * i / format.levels());
      groups.push_back({first, static_cast<uint32_t>(points.count * (i + 1) / format.levels()) - first});
    }
    for (int stage = 0; stage < format.fields; ++stage) {
      const Dense codewords{&codebooks[codebooks.size() / format.fields * stage], format.levels(), format.dim};
      for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random.below(static_cast<int64_t>(i))]);
      backend.dense().average(points, 1, order.data(), groups, false, codewords.data);
      run_kmeans(backend, points, codewords, {.clusters = format.levels()}, random, options.stops());
      backend.dense().nearest_codewords(points, {one_stage, codewords.data}, nearest.data(), options.stops());
      for (int64_t i = 0; i < points.count; ++i) {
        float* row = points.slice(i, 1).data;
        const float* codeword = codewords.slice(codeword_at(nearest.data(), i, format.levels()), 1).data;
        std::transform(row, row + format.dim, codeword, row, std::minus());
      }
      options.report("codebooks", stage + 1, format.fields);
    }
    return codebooks;
  }

  std::vector<float> tables(const Quantizer& quantizer) const override {
    const QuantizerView view{quantizer.format, quantizer.trained.data()};
    double total = 0;
    for (int stage = 0; stage < view.fields && quantizer.is_trained(); ++stage) {
      double longest = 0;
      for (int number = 0; number < view.levels(); ++number) {
        const float* values = AdditiveTables::codeword(view, stage, number);
        longest = std::max(longest, std::transform_reduce(values, values + view.dim, 0.0, std::plus(),
                                                          [](double x) { return x * x; }));
      }
      total += std::sqrt(longest);
    }
    std::vector<float> tables = quantizer.trained;
    tables.push_back(length_from(total * total));
    return tables;
  }
};

}  // namespace nearside
