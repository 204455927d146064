#include "core/quantize/hadamard.hpp"

#include <numeric>

#include "core/backend/operations.hpp"
#include "core/base/shuffle.hpp"

namespace nearside {
namespace {

/// Calls visit(column, its values) for each column of the matrix, until one call returns false. Then it does too.
template <typename Visit>
bool for_each_hadamard_column(Backend& host, int dim, Visit visit) {
  const std::vector<uint32_t> shuffles = hadamard_shuffles(dim);
  std::vector<float> unit(dim);
  std::vector<float> image(dim);
  for (int column = 0; column < dim; ++column) {
    unit[column] = 1;
    host.dense().transform({unit.data(), 1, dim}, {.matrix = {}, .shuffles = shuffles}, image.data(), {});
    unit[column] = 0;
    if (!visit(column, image)) return false;
  }
  return true;
}

}  // namespace

std::vector<uint32_t> hadamard_shuffles(int dim) {
  Random random(dim);  // Stored matrices are recognised by this seed.
  std::vector<uint32_t> shuffles(size_t{Stage::kRounds} * dim);
  for (size_t first = 0; first < shuffles.size(); first += dim) {
    const std::span round = std::span(shuffles).subspan(first, dim);
    std::iota(round.begin(), round.end(), 0U);
    shuffle(round, random);
    for (uint32_t& source : round) source |= static_cast<uint32_t>(random.bits()) & Stage::kFlip;
  }
  return shuffles;
}

std::vector<float> hadamard_matrix(Backend& host, int dim, const CallOptions& options) {
  std::vector<float> matrix(static_cast<size_t>(dim) * dim);
  for_each_hadamard_column(host, dim, [&](size_t column, const std::vector<float>& values) {
    options.report("transform", static_cast<int64_t>(column), dim);
    for (size_t row = 0; row < values.size(); ++row) matrix[row * dim + column] = values[row];
    return true;
  });
  return matrix;
}

bool is_hadamard_matrix(Backend& host, std::span<const float> matrix, int dim) {
  if (dim < kMinHadamardDim || dim > kMaxHadamardDim || matrix.size() != static_cast<size_t>(dim) * dim) return false;
  return for_each_hadamard_column(host, dim, [&](size_t column, const std::vector<float>& values) {
    size_t row = 0;
    while (row < values.size() && matrix[row * dim + column] == values[row]) ++row;
    return row == values.size();
  });
}

}  // namespace nearside
