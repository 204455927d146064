// The distance of core/base/ranking.hpp in AVX2, for rows in any form.
#pragma once

#include <immintrin.h>

#include "core/base/ranking.hpp"
#include "cpu/simd/kernels.hpp"

// Every processor with AVX2 and FMA has F16C.
#define NEARSIDE_AVX2 gnu::target("avx2,fma,f16c")

namespace nearside::cpu {

/// Kernels::code_distances. Wider registers gain nothing, as it waits for memory.
void avx2_code_distances(Metric metric, const FieldCodes& rows, const float* query, float* out);

namespace avx2 {

inline constexpr size_t kLanes = 8;
inline constexpr size_t kQuarters = kPartialSums / kLanes;

template <Metric M>
[[NEARSIDE_AVX2, gnu::always_inline]] inline __m256 add_term(__m256 query, __m256 row, __m256 sum) {
  const __m256 difference = query - row;
  return M == Metric::l2 ? _mm256_fmadd_ps(difference, difference, sum) : _mm256_fmadd_ps(query, row, sum);
}

[[NEARSIDE_AVX2, gnu::always_inline]] inline float add_rounds(const __m256* sums) {
  const __m256 fours = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
  const __m128 eights = _mm256_castps256_ps128(fours) + _mm256_extractf128_ps(fours, 1);
  const __m128 sixteens = eights + _mm_movehdup_ps(eights);
  return sixteens[0] + sixteens[2];
}

/// `reader.whole(row, first)` is eight values of a row. `reader.rest(row, first, lanes)` is its last few, and zeros.
template <Metric M, size_t RowCount, typename Reader, typename Row>
[[NEARSIDE_AVX2, gnu::always_inline]] inline void score_rows(size_t dim, const float* query, const Reader& reader,
                                                             const Row* rows, float* out) {
  __m256 sums[RowCount][kQuarters] = {};
  const size_t whole = dim / kPartialSums * kPartialSums;
  for (size_t first = 0; first < whole; first += kPartialSums) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kQuarters; ++i) {
      const __m256 values = _mm256_loadu_ps(query + first + i * kLanes);
#pragma GCC unroll 4
      for (size_t r = 0; r < RowCount; ++r) {
        sums[r][i] = add_term<M>(values, reader.whole(rows[r], first + i * kLanes), sums[r][i]);
      }
    }
  }
#pragma GCC unroll 4
  for (size_t i = 0; i < kQuarters; ++i) {
    const size_t first = whole + i * kLanes;
    if (first >= dim) break;
    const auto left = static_cast<int>(dim - first);
    const __m256i lanes = _mm256_cmpgt_epi32(_mm256_set1_epi32(left), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    const __m256 values = _mm256_maskload_ps(query + first, lanes);
#pragma GCC unroll 4
    for (size_t r = 0; r < RowCount; ++r) {
      const __m256 row = first + kLanes <= dim ? reader.whole(rows[r], first) : reader.rest(rows[r], first, lanes);
      sums[r][i] = add_term<M>(values, row, sums[r][i]);
    }
  }
#pragma GCC unroll 4
  for (size_t r = 0; r < RowCount; ++r) out[r] = add_rounds(sums[r]);
}

}  // namespace avx2
}  // namespace nearside::cpu
