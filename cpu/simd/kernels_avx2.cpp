#ifdef __x86_64__

#include "cpu/simd/avx2.hpp"
#include "cpu/simd/code_loops.hpp"
#include "cpu/simd/kernel_loops.hpp"

namespace nearside::cpu {
namespace {

using avx2::kLanes;
using avx2::kQuarters;

struct FloatReader {
  [[NEARSIDE_AVX2, gnu::always_inline]] static __m256 whole(const float* row, size_t first) {
    return _mm256_loadu_ps(row + first);
  }
  [[NEARSIDE_AVX2, gnu::always_inline]] static __m256 rest(const float* row, size_t first, __m256i lanes) {
    return _mm256_maskload_ps(row + first, lanes);
  }
};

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
  static constexpr size_t kScreenQueries = 4;

  template <Metric M, size_t Queries, size_t RowCount>
  [[NEARSIDE_AVX2]] static void distance_tile(int dim, const float* const* queries, const float* const* rows,
                                              float* out) {
    avx2::score_rows<M, RowCount>(dim, *queries, FloatReader{}, rows, out);
  }

  /// pmaddubsw needs one unsigned operand, so rows are offset by 128 and the sums start at -128 * code_sum.
  template <size_t Queries>
  [[NEARSIDE_AVX2]] static void screen_tile(const Strip& strip, const ScreenQuery* const* queries,
                                            uint32_t* survivors) {
    constexpr size_t kParts = Queries > 2 ? 2 : kQuarters;  // As many sums as there are registers for.
    std::fill_n(survivors, Queries, 0);
    for (size_t part = 0; part < kQuarters; part += kParts)
      screen_parts<Queries, kParts>(strip, part, queries, survivors);
  }

  template <size_t Queries, size_t Parts>
  [[NEARSIDE_AVX2, gnu::always_inline]] static void screen_parts(const Strip& strip, size_t first,
                                                                 const ScreenQuery* const* queries,
                                                                 uint32_t* survivors) {
    __m256i products[Queries][Parts];
#pragma GCC unroll 4
    for (size_t q = 0; q < Queries; ++q) {
#pragma GCC unroll 4
      for (__m256i& product : products[q]) product = _mm256_set1_epi32(-128 * queries[q]->code_sum);
    }
    const __m256i ones = _mm256_set1_epi16(1);
    const __m256i sign = _mm256_set1_epi8(-128);
    const auto* codes = reinterpret_cast<const __m256i*>(strip.codes) + first;
    for (int group = 0; group < strip.groups; ++group, codes += kQuarters) {
#pragma GCC unroll 4
      for (size_t q = 0; q < Queries; ++q) {
        const __m256i query = _mm256_set1_epi32(group_of(*queries[q], group));
#pragma GCC unroll 4
        for (size_t i = 0; i < Parts; ++i) {
          const __m256i fours = _mm256_madd_epi16(_mm256_maddubs_epi16(codes[i] ^ sign, query), ones);
          products[q][i] = _mm256_add_epi32(products[q][i], fours);
        }
      }
    }
#pragma GCC unroll 4
    for (size_t q = 0; q < Queries; ++q) {
#pragma GCC unroll 4
      for (size_t i = 0; i < Parts; ++i) {
        survivors[q] |= surviving(*queries[q], *strip.terms, (first + i) * kLanes, products[q][i]);
      }
    }
  }

  [[NEARSIDE_AVX2]] static Rounding round_to_codes(const Offset& offset, int8_t* codes, size_t step) {
    return round_to_codes_loop(offset, codes, step);
  }
  [[NEARSIDE_AVX2]] static double wide_product(const float* left, const float* right, int dim) {
    return wide_product_loop(left, right, dim);
  }
  [[NEARSIDE_AVX2, gnu::flatten]] static void decode(const QuantizerView& quantizer, const uint8_t* code,
                                                     const float* base, float* out) {
    decode_loop(quantizer, code, base, out);
  }
  [[NEARSIDE_AVX2, gnu::flatten]] static uint64_t nearest_codeword(const float* point, const float* columns,
                                                                   int subspace_dim, int levels) {
    return nearest_codeword_loop(point, columns, subspace_dim, levels);
  }
  [[NEARSIDE_AVX2, gnu::flatten]] static void codeword_products(const QuantizerView& quantizer, const float* vector,
                                                                float* products) {
    codeword_products_loop(quantizer, vector, products);
  }
  [[NEARSIDE_AVX2, gnu::flatten]] static void byte_products(std::span<const int16_t> weights, const uint8_t* codes,
                                                            size_t count, int32_t* out) {
    byte_products_loop(weights, codes, count, out);
  }
  [[NEARSIDE_AVX2, gnu::flatten]] static void hamming(const uint8_t* query, const uint8_t* codes, size_t bytes,
                                                      size_t count, float* out) {
    hamming_loop(query, codes, bytes, count, out);
  }
  [[NEARSIDE_AVX2, gnu::flatten]] static const DirectoryEntry* first_near_page(const ListsView& lists,
                                                                               const uint8_t* query,
                                                                               const DirectoryEntry* entry,
                                                                               const DirectoryEntry* end, float limit) {
    return first_near_page_loop<hamming_loop>(lists, query, entry, end, limit);
  }
};

}  // namespace

const Kernels kAvx2Kernels{"avx2",
                           kTopCodeOfPairs,
                           distances_with<Avx2>,
                           screen_with<Avx2>,
                           Avx2::round_to_codes,
                           Avx2::wide_product,
                           Avx2::decode,
                           avx2_code_distances,
                           Avx2::nearest_codeword,
                           Avx2::codeword_products,
                           Avx2::byte_products,
                           Avx2::hamming,
                           Avx2::first_near_page};

}  // namespace nearside::cpu

#endif
