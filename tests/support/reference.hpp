// Exact search as a plain loop, written from the contract in core/ranking.hpp. It shares no code with the library.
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

// Tests are built with little optimisation, or with sanitizers; the innermost loop is spared both.
#ifdef __clang__
#define NEARSIDE_FULL_SPEED __attribute__((no_sanitize("address", "undefined", "thread")))
#else
#define NEARSIDE_FULL_SPEED __attribute__((optimize("O3"), no_sanitize("address", "undefined", "thread")))
#endif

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

namespace detail {

template <bool Squares>
NEARSIDE_FULL_SPEED __attribute__((always_inline)) inline void accumulate(const float* q, const float* x, int width,
                                                                          float* partial) {
  for (int i = 0; i < width; ++i) {
    partial[i] =
        Squares ? __builtin_fmaf(q[i] - x[i], q[i] - x[i], partial[i]) : __builtin_fmaf(q[i], x[i], partial[i]);
  }
}

template <bool Squares>
NEARSIDE_FULL_SPEED __attribute__((always_inline)) inline float ordered_sum(const float* q, const float* x, int dim) {
  float partial[32] = {};
  for (int first = 0; first < dim; first += 32) {
    if (dim - first >= 32) {
      accumulate<Squares>(q + first, x + first, 32, partial);  // A fixed width lets the compiler use vectors.
    } else {
      accumulate<Squares>(q + first, x + first, dim - first, partial);
    }
  }
  for (int step = 1; step < 32; step *= 2) {
    for (int lane = 0; lane < 32; lane += 2 * step) partial[lane] += partial[lane + step];
  }
  return partial[0];
}

template <bool Squares>
NEARSIDE_FULL_SPEED float sum_portably(const float* q, const float* x, int dim) {
  return ordered_sum<Squares>(q, x, dim);
}

#ifdef __x86_64__
template <bool Squares>
NEARSIDE_FULL_SPEED __attribute__((target("fma"))) float sum_with_fma(const float* q, const float* x, int dim) {
  return ordered_sum<Squares>(q, x, dim);
}
#endif

template <bool Squares>
float sum(const float* q, const float* x, int dim) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma")) return sum_with_fma<Squares>(q, x, dim);
#endif
  return sum_portably<Squares>(q, x, dim);
}

}  // namespace detail

/// The distance as a search reports it: no negative zero, and the worst infinity in place of NaN. For cosine, pass
/// vectors of unit length.
inline float distance(Measure measure, const float* q, const float* x, int dim) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (measure == Measure::l2) return detail::sum<true>(q, x, dim);
  const float product = detail::sum<false>(q, x, dim);
  return std::isnan(product) ? -kInfinity : product + 0.0F;
}

inline void scale_to_unit_length(float* x, int dim) {
  double partial[32] = {};
  for (int i = 0; i < dim; ++i) partial[i % 32] += double{x[i]} * x[i];  // The product is exact.
  for (int step = 1; step < 32; step *= 2) {
    for (int lane = 0; lane < 32; lane += 2 * step) partial[lane] += partial[lane + step];
  }
  if (partial[0] == 0) return;
  const double factor = 1 / std::sqrt(partial[0]);
  for (int i = 0; i < dim; ++i) x[i] = static_cast<float>(x[i] * factor);
}

inline Matrix unit_length(Matrix matrix) {
  for (int64_t i = 0; i < matrix.rows; ++i) scale_to_unit_length(matrix.row(i), matrix.dim);
  return matrix;
}

inline bool all_finite(const float* x, int dim) {
  return std::all_of(x, x + dim, [](float value) { return std::isfinite(value); });
}

/// The k best rows of each query by (distance, position). Label -1 and the worst finite float pad a short row, and
/// fill the row of a query with NaN or infinity.
inline Found nearest(Measure measure, const Matrix& base, const Matrix& queries, int64_t k, const Filter& filter = {}) {
  const bool cosine = measure == Measure::cosine;
  const Matrix unit_base = cosine ? unit_length(base) : Matrix();
  const Matrix& stored = cosine ? unit_base : base;
  const Matrix asked = cosine ? unit_length(queries) : queries;
  const float sign = measure == Measure::l2 ? 1.0F : -1.0F;

  Found found(queries.rows, k);
  const auto answer = [&](int64_t q) {
    std::vector<std::pair<float, int64_t>> ranked;
    const int64_t rows = all_finite(queries.row(q), queries.dim) ? stored.rows : 0;
    ranked.reserve(rows);
    for (int64_t i = 0; i < rows; ++i) {
      if (filter && !filter(q, i)) continue;
      ranked.emplace_back(sign * distance(measure, asked.row(q), stored.row(i), asked.dim), i);
    }
    const int64_t hits = std::min<int64_t>(k, std::ssize(ranked));
    std::nth_element(ranked.begin(), ranked.begin() + hits, ranked.end());
    std::sort(ranked.begin(), ranked.begin() + hits);
    for (int64_t j = 0; j < k; ++j) {
      found.distances[q * k + j] = sign * (j < hits ? ranked[j].first : FLT_MAX);
      found.labels[q * k + j] = j < hits ? ranked[j].second : -1;
    }
  };
  if (queries.rows * base.rows * (base.dim + 64) > 4'000'000) {
    on_all_cores(queries.rows, answer);
  } else {
    for (int64_t q = 0; q < queries.rows; ++q) answer(q);
  }
  return found;
}

}  // namespace nearside::support
