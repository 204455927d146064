#ifdef __x86_64__

#include <immintrin.h>

#include "cpu/simd/avx2.hpp"
#include "cpu/simd/code_loops.hpp"
#include "cpu/simd/kernel_loops.hpp"

// An attribute and not a compiler flag, which would also reach the inline functions that other files share.
#define NEARSIDE_AVX512 gnu::target("avx512f,avx512bw,avx512dq,avx512vl")

namespace nearside::cpu {
namespace {

constexpr size_t kLanes = 16;

/// One round of the final sum: of 32 values, the 16 sums of neighbours.
[[NEARSIDE_AVX512, gnu::always_inline]] inline __m512 add_neighbours(__m512 low, __m512 high) {
  const __m512i even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  const __m512i odd = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
  return _mm512_permutex2var_ps(low, even, high) + _mm512_permutex2var_ps(low, odd, high);
}

/// Halves the values in `Count` registers `Rounds` times. What is left starts at lane 0.
template <size_t Count, int Rounds>
[[NEARSIDE_AVX512, gnu::always_inline]] inline __m512 add_rounds(const __m512* sums) {
  if constexpr (Rounds == 0) {
    return *sums;
  } else if constexpr (Count == 1) {
    const __m512 halved = add_neighbours(*sums, *sums);
    return add_rounds<1, Rounds - 1>(&halved);
  } else {
    __m512 halved[Count / 2];
#pragma GCC unroll 8
    for (size_t i = 0; i < Count / 2; ++i) halved[i] = add_neighbours(sums[2 * i], sums[2 * i + 1]);
    return add_rounds<Count / 2, Rounds - 1>(halved);
  }
}

/// Adds the terms from `first` on that `lanes` selects, to every other register of `sums`.
template <Metric M, size_t Queries, size_t RowCount>
[[NEARSIDE_AVX512, gnu::always_inline]] inline void add_terms(const float* const* queries, const float* const* rows,
                                                              size_t first, __mmask16 lanes, __m512* sums) {
  __m512 query[Queries];
#pragma GCC unroll 4
  for (size_t q = 0; q < Queries; ++q) query[q] = _mm512_maskz_loadu_ps(lanes, queries[q] + first);
#pragma GCC unroll 4
  for (size_t r = 0; r < RowCount; ++r) {
    const __m512 row = _mm512_maskz_loadu_ps(lanes, rows[r] + first);
#pragma GCC unroll 4
    for (size_t q = 0; q < Queries; ++q) {
      __m512& sum = sums[2 * (q * RowCount + r)];
      const __m512 difference = query[q] - row;
      sum = M == Metric::l2 ? _mm512_fmadd_ps(difference, difference, sum) : _mm512_fmadd_ps(query[q], row, sum);
    }
  }
}

/// lower_bound() and its test for the 16 rows from `first` on.
[[NEARSIDE_AVX512, gnu::always_inline]] inline uint32_t surviving(const ScreenQuery& query, const StripTerms& terms,
                                                                  size_t first, __m512i products) {
  const __m512 scaled = _mm512_load_ps(&terms.scale[first]) * _mm512_maskz_cvtepi32_ps(0xFFFF, products);
  __m512 bound = _mm512_set1_ps(query.base);
  bound = _mm512_fmadd_ps(_mm512_set1_ps(query.per_bias), _mm512_load_ps(&terms.bias[first]), bound);
  bound = _mm512_fmadd_ps(_mm512_set1_ps(query.per_norm), _mm512_load_ps(&terms.norm[first]), bound);
  bound = _mm512_fmadd_ps(_mm512_set1_ps(query.per_error), _mm512_load_ps(&terms.error[first]), bound);
  bound = _mm512_fmadd_ps(_mm512_set1_ps(query.per_product), scaled, bound);
  return uint32_t{_mm512_cmp_ps_mask(bound, _mm512_set1_ps(query.limit), _CMP_NGT_UQ)} << first;
}

/// Adds the products of four unsigned and four signed bytes to each lane.
template <bool kVnni>
[[NEARSIDE_AVX512, gnu::always_inline]] inline void add_fours(__m512i rows, __m512i query, __m512i& sums) {
  if constexpr (kVnni) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(rows), "v"(query));  // Its intrinsic would need a second target.
  } else {
    sums = _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(rows, query), _mm512_set1_epi16(1)));
  }
}

template <bool kVnni>
struct Avx512Screen {
  static constexpr size_t kScreenQueries = 8;

  /// The byte multiply needs one unsigned operand, so rows are offset by 128 and sums start at -128 * code_sum.
  template <size_t Queries>
  [[NEARSIDE_AVX512]] static void screen_tile(const Strip& strip, const ScreenQuery* const* queries,
                                              uint32_t* survivors) {
    __m512i low[Queries];
    __m512i high[Queries];
#pragma GCC unroll 8
    for (size_t q = 0; q < Queries; ++q) low[q] = high[q] = _mm512_set1_epi32(-128 * queries[q]->code_sum);
    const __m512i sign = _mm512_set1_epi8(-128);
    const int8_t* codes = strip.codes;
    for (int group = 0; group < strip.groups; ++group, codes += kGroupBytes) {
      const __m512i low_rows = _mm512_load_si512(codes) ^ sign;
      const __m512i high_rows = _mm512_load_si512(codes + kLanes * kGroup) ^ sign;
#pragma GCC unroll 8
      for (size_t q = 0; q < Queries; ++q) {
        const __m512i query = _mm512_set1_epi32(group_of(*queries[q], group));
        add_fours<kVnni>(low_rows, query, low[q]);
        add_fours<kVnni>(high_rows, query, high[q]);
      }
    }
#pragma GCC unroll 8
    for (size_t q = 0; q < Queries; ++q) {
      survivors[q] =
          surviving(*queries[q], *strip.terms, 0, low[q]) | surviving(*queries[q], *strip.terms, kLanes, high[q]);
    }
  }
};

/// The bits in which each lane of the two differs, counted. It needs VPOPCNTDQ.
[[NEARSIDE_AVX512, gnu::always_inline]] inline __m512i differing_bits(__m512i left, __m512i right) {
  __m512i counts;
  asm("vpopcntd %1, %0" : "=v"(counts) : "v"(left ^ right));
  return counts;
}

/// The Hamming distances of kLanes codes that take `Words` lanes each. `query` is repeated to fill its register.
template <size_t Words>
[[NEARSIDE_AVX512, gnu::always_inline]] inline __m512 short_hamming(__m512i query, const uint8_t* codes) {
  __m512 counts[Words];
#pragma GCC unroll 8
  for (size_t i = 0; i < Words; ++i)
    counts[i] = _mm512_maskz_cvtepi32_ps(0xFFFF, differing_bits(query, _mm512_loadu_si512(codes + 64 * i)));
  return add_rounds<Words, std::countr_zero(Words)>(counts);
}

/// The same for `Count` codes of any size.
template <size_t Count>
[[NEARSIDE_AVX512, gnu::always_inline]] inline __m512 long_hamming(const uint8_t* query, const uint8_t* codes,
                                                                   size_t bytes) {
  const size_t last = (bytes - 1) / 64 * 64;
  const __mmask64 inside = ~uint64_t{0} >> (last + 64 - bytes);
  const __m512i end = _mm512_maskz_loadu_epi8(inside, query + last);
  __m512i counts[Count];
#pragma GCC unroll 16
  for (size_t row = 0; row < Count; ++row)
    counts[row] = differing_bits(end, _mm512_maskz_loadu_epi8(inside, codes + row * bytes + last));
  for (size_t at = 0; at < last; at += 64) {
    const __m512i own = _mm512_loadu_si512(query + at);
#pragma GCC unroll 16
    for (size_t row = 0; row < Count; ++row)
      counts[row] = _mm512_add_epi32(counts[row], differing_bits(own, _mm512_loadu_si512(codes + row * bytes + at)));
  }
  __m512 sums[Count];
#pragma GCC unroll 16
  for (size_t row = 0; row < Count; ++row) sums[row] = _mm512_maskz_cvtepi32_ps(0xFFFF, counts[row]);
  return add_rounds<Count, 4>(sums);
}

struct Avx512 {
  static constexpr size_t kDistanceQueries = 2;
  static constexpr size_t kDistanceRows = 4;

  template <Metric M, size_t Queries, size_t RowCount>
  [[NEARSIDE_AVX512]] static void distance_tile(int dim, const float* const* queries, const float* const* rows,
                                                float* out) {
    __m512 sums[2 * Queries * RowCount] = {};
    const size_t whole = static_cast<size_t>(dim) / kPartialSums * kPartialSums;
    for (size_t first = 0; first < whole; first += kPartialSums) {
      add_terms<M, Queries, RowCount>(queries, rows, first, 0xFFFF, sums);
      add_terms<M, Queries, RowCount>(queries, rows, first + kLanes, 0xFFFF, sums + 1);
    }
    const uint32_t rest = (1U << (dim % kPartialSums)) - 1;
    if (rest != 0) add_terms<M, Queries, RowCount>(queries, rows, whole, rest & 0xFFFF, sums);
    if (rest > 0xFFFF) add_terms<M, Queries, RowCount>(queries, rows, whole + kLanes, rest >> kLanes, sums + 1);
    float totals[kLanes];
    _mm512_storeu_ps(totals, add_rounds<2 * Queries * RowCount, 5>(sums));
    for (size_t q = 0; q < Queries; ++q) std::copy_n(totals + q * RowCount, RowCount, out + q * kStripRows);
  }

  [[NEARSIDE_AVX512]] static Rounding round_to_codes(const Offset& offset, int8_t* codes, size_t step) {
    return round_to_codes_loop(offset, codes, step);
  }
  [[NEARSIDE_AVX512]] static double wide_product(const float* left, const float* right, int dim) {
    return wide_product_loop(left, right, dim);
  }
  [[NEARSIDE_AVX512, gnu::flatten]] static void decode(const QuantizerView& quantizer, const uint8_t* code,
                                                       const float* base, float* out) {
    decode_loop(quantizer, code, base, out);
  }
  [[NEARSIDE_AVX512, gnu::flatten]] static uint64_t nearest_codeword(const float* point, const float* columns,
                                                                     int subspace_dim, int levels) {
    return nearest_codeword_loop(point, columns, subspace_dim, levels);
  }
  [[NEARSIDE_AVX512, gnu::flatten]] static void codeword_products(const QuantizerView& quantizer, const float* vector,
                                                                  float* products) {
    codeword_products_loop(quantizer, vector, products);
  }
  [[NEARSIDE_AVX512, gnu::flatten]] static void byte_products(std::span<const int16_t> weights, const uint8_t* codes,
                                                              size_t count, int32_t* out) {
    byte_products_loop(weights, codes, count, out);
  }
  [[NEARSIDE_AVX512, gnu::flatten]] static void hamming(const uint8_t* query, const uint8_t* codes, size_t bytes,
                                                        size_t count, float* out) {
    if (!__builtin_cpu_supports("avx512vpopcntdq")) return hamming_loop(query, codes, bytes, count, out);
    for (; count >= kLanes; count -= kLanes, codes += kLanes * bytes, out += kLanes) {
      const __m512 distances =
          bytes == 8    ? short_hamming<2>(_mm512_set1_epi64(load<int64_t>(query)), codes)
          : bytes == 16 ? short_hamming<4>(_mm512_maskz_broadcast_i32x4(0xFFFF, _mm_loadu_epi8(query)), codes)
          : bytes == 32 ? short_hamming<8>(_mm512_maskz_broadcast_i32x8(0xFFFF, _mm256_loadu_epi8(query)), codes)
                        : long_hamming<kLanes>(query, codes, bytes);
      _mm512_storeu_ps(out, distances);
    }
    if (bytes <= 64) return hamming_loop(query, codes, bytes, count, out);
    for (size_t row = 0; row < count; ++row) out[row] = long_hamming<1>(query, codes + row * bytes, bytes)[0];
  }
  [[NEARSIDE_AVX512, gnu::flatten]] static const DirectoryEntry* first_near_page(const ListsView& lists,
                                                                                 const uint8_t* query,
                                                                                 const DirectoryEntry* entry,
                                                                                 const DirectoryEntry* end,
                                                                                 float limit) {
    return first_near_page_loop<hamming>(lists, query, entry, end, limit);
  }
};

template <bool kVnni>
constexpr Kernels kKernels{.name = kVnni ? "avx512vnni" : "avx512",
                           .top_query_code = kVnni ? kTopCode : kTopCodeOfPairs,
                           .distances = distances_with<Avx512>,
                           .screen = screen_with<Avx512Screen<kVnni>>,
                           .round_to_codes = Avx512::round_to_codes,
                           .wide_product = Avx512::wide_product,
                           .decode = Avx512::decode,
                           .code_distances = avx2_code_distances,
                           .nearest_codeword = Avx512::nearest_codeword,
                           .codeword_products = Avx512::codeword_products,
                           .byte_products = Avx512::byte_products,
                           .hamming = Avx512::hamming,
                           .first_near_page = Avx512::first_near_page};

}  // namespace

const Kernels kAvx512Kernels = kKernels<false>;
const Kernels kAvx512VnniKernels = kKernels<true>;

}  // namespace nearside::cpu

#endif
