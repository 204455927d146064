#ifdef __x86_64__

#include <immintrin.h>

#include "cpu/code_loops.hpp"
#include "cpu/kernel_loops.hpp"

#define NEARSIDE_AVX2 gnu::target("avx2,fma")

namespace nearside::cpu {
namespace {

constexpr size_t kLanes = 8;
constexpr size_t kQuarters = kPartialSums / kLanes;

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

/// lower_bound() and its test for the 8 rows from `first` on.
[[NEARSIDE_AVX2, gnu::always_inline]] inline uint32_t surviving(const ScreenQuery& query, const StripTerms& terms,
                                                                size_t first, __m256i products) {
  const __m256 scaled = _mm256_load_ps(&terms.scale[first]) * _mm256_cvtepi32_ps(products);
  __m256 bound = _mm256_set1_ps(query.base);
  bound = _mm256_fmadd_ps(_mm256_set1_ps(query.per_bias), _mm256_load_ps(&terms.bias[first]), bound);
  bound = _mm256_fmadd_ps(_mm256_set1_ps(query.per_norm), _mm256_load_ps(&terms.norm[first]), bound);
  bound = _mm256_fmadd_ps(_mm256_set1_ps(query.per_error), _mm256_load_ps(&terms.error[first]), bound);
  bound = _mm256_fmadd_ps(_mm256_set1_ps(query.per_product), scaled, bound);
  const __m256 kept = _mm256_cmp_ps(bound, _mm256_set1_ps(query.limit), _CMP_NGT_UQ);
  return static_cast<uint32_t>(_mm256_movemask_ps(kept)) << first;
}

struct Avx2 {
  static constexpr size_t kDistanceQueries = 1;
  static constexpr size_t kDistanceRows = 2;
  static constexpr size_t kScreenQueries = 2;

  template <Metric M, size_t Queries, size_t RowCount>
  [[NEARSIDE_AVX2]] static void distance_tile(int dim, const float* const* queries, const float* const* rows,
                                              float* out) {
    __m256 sums[RowCount][kQuarters] = {};
    const size_t whole = static_cast<size_t>(dim) / kPartialSums * kPartialSums;
    for (size_t first = 0; first < whole; first += kPartialSums) {
#pragma GCC unroll 4
      for (size_t i = 0; i < kQuarters; ++i) {
        const __m256 query = _mm256_loadu_ps(*queries + first + i * kLanes);
#pragma GCC unroll 4
        for (size_t r = 0; r < RowCount; ++r) {
          sums[r][i] = add_term<M>(query, _mm256_loadu_ps(rows[r] + first + i * kLanes), sums[r][i]);
        }
      }
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < kQuarters; ++i) {
      const size_t first = whole + i * kLanes;
      const int left = dim - static_cast<int>(first);
      if (left <= 0) break;
      const __m256i lanes = _mm256_cmpgt_epi32(_mm256_set1_epi32(left), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
      const __m256 query = _mm256_maskload_ps(*queries + first, lanes);
#pragma GCC unroll 4
      for (size_t r = 0; r < RowCount; ++r) {
        sums[r][i] = add_term<M>(query, _mm256_maskload_ps(rows[r] + first, lanes), sums[r][i]);
      }
    }
#pragma GCC unroll 4
    for (size_t r = 0; r < RowCount; ++r) out[r] = add_rounds(sums[r]);
  }

  /// The instruction wants one side unsigned, so a row's signs move to the query. Two products fit its 16 bits.
  template <size_t Queries>
  [[NEARSIDE_AVX2]] static void screen_tile(const Strip& strip, const ScreenQuery* const* queries,
                                            uint32_t* survivors) {
    __m256i products[Queries][kQuarters] = {};
    const __m256i ones = _mm256_set1_epi16(1);
    const auto* codes = reinterpret_cast<const __m256i*>(strip.codes);
    for (int group = 0; group < strip.groups; ++group, codes += kQuarters) {
#pragma GCC unroll 4
      for (size_t i = 0; i < kQuarters; ++i) {
        const __m256i sizes = _mm256_abs_epi8(codes[i]);
#pragma GCC unroll 4
        for (size_t q = 0; q < Queries; ++q) {
          const __m256i query = _mm256_sign_epi8(_mm256_set1_epi32(group_of(*queries[q], group)), codes[i]);
          const __m256i fours = _mm256_madd_epi16(_mm256_maddubs_epi16(sizes, query), ones);
          products[q][i] = _mm256_add_epi32(products[q][i], fours);
        }
      }
    }
#pragma GCC unroll 4
    for (size_t q = 0; q < Queries; ++q) {
      uint32_t word = 0;
#pragma GCC unroll 4
      for (size_t i = 0; i < kQuarters; ++i) word |= surviving(*queries[q], *strip.terms, i * kLanes, products[q][i]);
      survivors[q] = word;
    }
  }

  [[NEARSIDE_AVX2]] static Rounding round_to_codes(const Offset& offset, int8_t* codes, size_t step) {
    return round_to_codes_loop(offset, codes, step);
  }
  [[NEARSIDE_AVX2]] static double wide_product(const float* left, const float* right, int dim) {
    return wide_product_loop(left, right, dim);
  }
  [[NEARSIDE_AVX2, gnu::flatten]] static void decode(const Codec& codec, const uint8_t* code, const float* base,
                                                     float* out) {
    decode_loop(codec, code, base, out);
  }
  [[NEARSIDE_AVX2, gnu::flatten]] static uint8_t nearest_word(const float* point, const float* columns, int part_dim,
                                                              int levels) {
    return nearest_word_loop(point, columns, part_dim, levels);
  }
  [[NEARSIDE_AVX2, gnu::flatten]] static void word_products(const Codec& codec, const float* vector, float* products) {
    word_products_loop(codec, vector, products);
  }
  [[NEARSIDE_AVX2, gnu::flatten]] static void hamming(const uint8_t* query, const uint8_t* codes, size_t bytes,
                                                      size_t count, float* out) {
    hamming_loop(query, codes, bytes, count, out);
  }
};

}  // namespace

const Kernels kAvx2Kernels{
    "avx2",       distances_with<Avx2>, screen_with<Avx2>,   Avx2::round_to_codes, Avx2::wide_product,
    Avx2::decode, Avx2::nearest_word,   Avx2::word_products, Avx2::hamming};

}  // namespace nearside::cpu

#endif
