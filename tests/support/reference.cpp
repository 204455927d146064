#include "tests/support/reference.hpp"

namespace nearside::support {
namespace {

template <bool Squares>
__attribute__((always_inline)) inline void accumulate(const float* q, const float* x, int width, float* partial) {
  for (int i = 0; i < width; ++i) {
    partial[i] =
        Squares ? __builtin_fmaf(q[i] - x[i], q[i] - x[i], partial[i]) : __builtin_fmaf(q[i], x[i], partial[i]);
  }
}

template <bool Squares>
__attribute__((always_inline)) inline float ordered_sum(const float* q, const float* x, int dim) {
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
float sum_portably(const float* q, const float* x, int dim) {
  return ordered_sum<Squares>(q, x, dim);
}

#ifdef __x86_64__
template <bool Squares>
__attribute__((target("fma"))) float sum_with_fma(const float* q, const float* x, int dim) {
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

}  // namespace

float distance(Measure measure, const float* q, const float* x, int dim) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (measure == Measure::l2) return sum<true>(q, x, dim);
  const float product = sum<false>(q, x, dim);
  return std::isnan(product) ? -kInfinity : product + 0.0F;
}

void scale_to_unit_length(float* x, int dim) {
  double partial[32] = {};
  for (int i = 0; i < dim; ++i) partial[i % 32] += double{x[i]} * x[i];  // The product is exact.
  for (int step = 1; step < 32; step *= 2) {
    for (int lane = 0; lane < 32; lane += 2 * step) partial[lane] += partial[lane + step];
  }
  if (partial[0] == 0) return;
  const double factor = 1 / std::sqrt(partial[0]);
  for (int i = 0; i < dim; ++i) x[i] = static_cast<float>(x[i] * factor);
}

Found nearest(Measure measure, const Matrix& base, const Matrix& queries, int64_t k, const Filter& filter) {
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
