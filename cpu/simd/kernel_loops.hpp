// The loops that the instruction sets share. Each set compiles them again by inlining them into its own functions.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/base/ranking.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

/// Sums in the order of core/base/ranking.hpp. `step(i, partial)` returns the partial sum with term i added.
template <typename T, typename Step>
T ordered_sum(int dim, const Step& step) {
  std::array<T, kPartialSums> partial{};
  int first = 0;
  for (; first + kPartialSums <= dim; first += kPartialSums) {
    for (int i = 0; i < kPartialSums; ++i) partial[i] = step(first + i, partial[i]);
  }
  for (int i = 0; first + i < dim; ++i) partial[i] = step(first + i, partial[i]);
  for (size_t sums = kPartialSums / 2; sums > 0; sums /= 2) {
    for (size_t i = 0; i < sums; ++i) partial[i] = partial[2 * i] + partial[2 * i + 1];
  }
  return partial[0];
}

/// Covers a set of pairs with `Isa::distance_tile`. A few rows stay in the first-level cache while the queries pass.
template <typename Isa, Metric M>
void tile_distances(int dim, Vectors queries, Vectors rows, float* out) {
  constexpr size_t kQueries = Isa::kDistanceQueries;
  constexpr size_t kRows = Isa::kDistanceRows;
  size_t r = 0;
  for (; r + kRows <= rows.size(); r += kRows) {
    size_t q = 0;
    for (; q + kQueries <= queries.size(); q += kQueries) {
      Isa::template distance_tile<M, kQueries, kRows>(dim, &queries[q], &rows[r], out + q * kStripRows + r);
    }
    for (; q < queries.size(); ++q) {
      Isa::template distance_tile<M, 1, kRows>(dim, &queries[q], &rows[r], out + q * kStripRows + r);
    }
  }
  for (; r < rows.size(); ++r) {
    for (size_t q = 0; q < queries.size(); ++q) {
      Isa::template distance_tile<M, 1, 1>(dim, &queries[q], &rows[r], out + q * kStripRows + r);
    }
  }
}

template <typename Isa>
void distances_with(Metric metric, int dim, Vectors queries, Vectors rows, float* out) {
  if (metric == Metric::l2) {
    tile_distances<Isa, Metric::l2>(dim, queries, rows, out);
  } else {
    tile_distances<Isa, Metric::inner_product>(dim, queries, rows, out);
  }
}

/// Covers the queries with `Isa::screen_tile`, widest tiles first.
template <typename Isa, size_t Queries = Isa::kScreenQueries>
void screen_with(const Strip& strip, std::span<const ScreenQuery* const> queries, uint32_t* survivors) {
  size_t q = 0;
  for (; q + Queries <= queries.size(); q += Queries) {
    Isa::template screen_tile<Queries>(strip, &queries[q], survivors + q);
  }
  if constexpr (Queries > 1) screen_with<Isa, Queries / 2>(strip, queries.subspan(q), survivors + q);
}

[[gnu::always_inline]] inline int32_t group_of(const ScreenQuery& query, int group) {
  int32_t codes = 0;
  std::memcpy(&codes, query.codes + static_cast<ptrdiff_t>(group) * kGroup, sizeof codes);
  return codes;
}

[[gnu::always_inline]] inline double wide_product_loop(const float* left, const float* right, int dim) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < dim; ++i) sum += double{left[i]} * right[i];
  return sum;
}

[[gnu::always_inline]] inline Rounding round_to_codes_loop(const Offset& offset, int8_t* codes, size_t step) {
  const float* values = offset.values;
  const float* centre = offset.centre;
  const double weight = offset.weight;
  const int dim = offset.dim;
  double largest = 0;
  double squared_norm = 0;
  double along_centre = 0;
#pragma omp simd reduction(max : largest) reduction(+ : squared_norm, along_centre)
  for (int i = 0; i < dim; ++i) {
    const double value = values[i] - weight * centre[i];
    largest = largest > std::abs(value) ? largest : std::abs(value);
    squared_norm += value * value;
    along_centre += value * centre[i];
  }
  const auto scale = static_cast<float>(std::max(largest / offset.top_code, kMinFactor));
  const double inverse = 1.0 / scale;
  double squared_error = 0;
  int32_t code_sum = 0;
  constexpr int kChunk = 1024;
  std::array<int32_t, kChunk> chunk;
  std::array<int8_t, kChunk + kGroup> narrow;
  for (int first = 0; first < dim; first += kChunk) {
    const int count = std::min(kChunk, dim - first);
#pragma omp simd reduction(+ : squared_error, code_sum)
    for (int i = 0; i < count; ++i) {
      const double value = values[first + i] - weight * centre[first + i];
      const int32_t code = static_cast<int32_t>(value * inverse + 128.5) - 128;
      const double error = value - double{scale} * code;
      squared_error += error * error;
      code_sum += code;
      chunk[i] = code;
    }
    std::fill_n(std::copy_n(chunk.begin(), count, narrow.begin()), kGroup, 0);
    for (int i = 0; i < count; i += kGroup, codes += step) std::memcpy(codes, &narrow[i], kGroup);
  }
  return {scale, code_sum, squared_norm, squared_error, along_centre};
}

}  // namespace nearside::cpu
