#include "core/quantize/product_quantizer.hpp"

#include "core/quantize/kmeans.hpp"

namespace nearside {

void ProductQuantizer::check_subspaces(int dim, int64_t subspaces) {
  if (subspaces < 1 || dim % subspaces != 0) {
    std::string divisors = "1";
    for (int m = 2; m <= dim; ++m) divisors += dim % m == 0 ? join(", ", m) : "";
    fail(Status::invalid_argument, "m is ", subspaces, ", which does not divide the dimension, ", dim, "; use one of ",
         divisors);
  }
}

int64_t ProductQuantizer::max_rows(const CodeFormat& format) const {
  constexpr int64_t kMaxSubvectors = int64_t{1} << 28;  // The subvectors of all subspaces are sorted together.
  return std::min(kPointsPerCentroid * format.levels(), kMaxSubvectors / format.fields);
}

std::vector<float> ProductQuantizer::train(const Quantizer& quantizer, Backend& backend, const Dense& points,
                                           Random& random, const CallOptions& options) const {
  constexpr int kRounds = 25;  // As in Faiss.
  const Sample codebooks = pick_codewords(backend, points, quantizer.format, random);
  train_codebooks(backend, points, quantizer.format, codebooks.dense().data, kRounds, random, options);
  return download(backend, codebooks.dense().data, quantizer.trained_size());
}

std::vector<float> ProductQuantizer::tables(const Quantizer& quantizer) const {
  std::vector<float> tables = quantizer.trained;
  const QuantizerView view{quantizer.format, quantizer.trained.data()};
  for (int i = 0; i < view.dim; ++i) {
    for (int number = 0; number < view.levels(); ++number) {
      tables.push_back(ProductCodec::codeword(view, i / view.subspace_dim(), number)[i % view.subspace_dim()]);
    }
  }
  return tables;
}

}  // namespace nearside
