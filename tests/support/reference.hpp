// Exact search as a plain loop, written from the contract in core/base/ranking.hpp. It shares no code with the library.
#pragma once

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <thread>
#include <utility>
#include <vector>

namespace nearside::support {

enum class Measure { l2, inner_product, cosine };

/// Dense float32 rows.
struct Matrix {
  int64_t rows = 0;
  int dim = 0;
  std::vector<float> values;

  Matrix() = default;
  Matrix(int64_t count, int width) : rows(count), dim(width), values(static_cast<size_t>(count * width)) {}
  Matrix(int width, std::vector<float> all)
      : rows(static_cast<int64_t>(all.size()) / width), dim(width), values(std::move(all)) {}

  float* row(int64_t i) { return values.data() + i * dim; }
  const float* row(int64_t i) const { return values.data() + i * dim; }
  Matrix slice(int64_t first, int64_t count) const { return {dim, {row(first), row(first + count)}}; }
  void append(const float* first, int64_t count = 1) {
    values.insert(values.end(), first, first + count * dim);
    rows += count;
  }
};

/// k results a query, best first.
struct Found {
  int64_t k = 0;
  std::vector<float> distances;
  std::vector<int64_t> labels;

  Found() = default;
  Found(int64_t queries, int64_t each)
      : k(each), distances(static_cast<size_t>(queries * each)), labels(distances.size()) {}
};

/// Whether a query may find the row at a position. Called from several threads; empty allows every row.
using Filter = std::function<bool(int64_t query, int64_t position)>;

/// Runs task(0) to task(count - 1) on every core.
inline void on_all_cores(int64_t count, const std::function<void(int64_t)>& task) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t i = next++; i < count; i = next++) task(i);
  };
  std::vector<std::thread> helpers;
  while (std::ssize(helpers) + 1 < std::min<int64_t>(count, std::thread::hardware_concurrency())) {
    helpers.emplace_back(work);
  }
  work();
  for (std::thread& helper : helpers) helper.join();
}

/// The distance as a search reports it: no negative zero, and the worst infinity in place of NaN. For cosine, pass
/// vectors of unit length.
float distance(Measure measure, const float* q, const float* x, int dim);

void scale_to_unit_length(float* x, int dim);

inline Matrix unit_length(Matrix matrix) {
  for (int64_t i = 0; i < matrix.rows; ++i) scale_to_unit_length(matrix.row(i), matrix.dim);
  return matrix;
}

inline bool all_finite(const float* x, int dim) {
  return std::all_of(x, x + dim, [](float value) { return std::isfinite(value); });
}

/// The k best rows of each query by (distance, position). Label -1 and the worst finite float pad a short row, and
/// fill the row of a query with NaN or infinity.
Found nearest(Measure measure, const Matrix& base, const Matrix& queries, int64_t k, const Filter& filter = {});

}  // namespace nearside::support
