// Decodes rows into registers and scores them there, for a query that has a list to itself.
#ifdef __x86_64__

#include "cpu/simd/avx2.hpp"
#include "cpu/simd/code_loops.hpp"

namespace nearside::cpu {
namespace {

/// Eight fields from the start of `bytes`.
template <int kBits>
[[NEARSIDE_AVX2, gnu::always_inline]] inline __m256i eight_fields(const uint8_t* bytes) {
  if constexpr (kBits == 8) return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes)));
  __m256i words = _mm256_set1_epi32(kBits == 1 ? *bytes : load<int32_t>(bytes));
  __m256i shifts = _mm256_setr_epi32(0, kBits, 2 * kBits, 3 * kBits, 4 * kBits, 5 * kBits, 6 * kBits, 7 * kBits);
  if constexpr (kBits == 6) {  // The last four are in the word that starts two bytes on.
    words = _mm256_blend_epi32(words, _mm256_set1_epi32(load<int32_t>(bytes + 2)), 0xF0);
    shifts = _mm256_setr_epi32(0, 6, 12, 18, 8, 14, 20, 26);
  }
  return _mm256_srlv_epi32(words, shifts) & _mm256_set1_epi32((1 << kBits) - 1);
}

template <typename Codec, int kBits>
struct CodeReader {
  QuantizerView quantizer;
  const float* base;

  [[NEARSIDE_AVX2, gnu::always_inline]] __m256 whole(const uint8_t* code, size_t first) const {
    const uint8_t* bytes = code + first / avx2::kLanes * kBits;
    if (kBits < 32 && first % kPartialSums == 0) __builtin_prefetch(bytes + kBytesAhead);
    if (kBits == 32 && first % 16 == 0) __builtin_prefetch(bytes + kFloatBytesAhead, 0, 2);
    __m256 values;
    if constexpr (std::is_same_v<Codec, ScalarCodec>) {
      values = _mm256_fmadd_ps(_mm256_cvtepi32_ps(eight_fields<kBits>(bytes)),
                               _mm256_loadu_ps(ScalarCodec::steps(quantizer) + first),
                               _mm256_loadu_ps(ScalarCodec::offsets(quantizer) + first));
    } else if constexpr (kBits == 32) {
      values = _mm256_loadu_ps(reinterpret_cast<const float*>(bytes));
    } else {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes));
      values = std::is_same_v<Codec, Float16Codec>
                   ? _mm256_cvtph_ps(halves)
                   : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
    }
    return base != nullptr ? values + _mm256_loadu_ps(base + first) : values;
  }

  [[NEARSIDE_AVX2, gnu::noinline]] __m256 rest(const uint8_t* code, size_t first, __m256i lanes) const {
    std::array<float, avx2::kLanes> some{};
    for (auto i = static_cast<int>(first); i < quantizer.dim; ++i) some[i - first] = decode_value(quantizer, code, i);
    const __m256 values = _mm256_loadu_ps(some.data());
    return base != nullptr ? values + _mm256_maskload_ps(base + first, lanes) : values;
  }
};

template <Metric M, typename Codec, int kBits>
[[NEARSIDE_AVX2]] void score_codes(const FieldCodes& rows, const float* query, float* out) {
  const CodeReader<Codec, kBits> reader{rows.quantizer, rows.base};
  if constexpr (kBits == 32) {  // It waits for memory, which is quickest when read in one stream.
    for (const uint8_t* code : rows.codes) avx2::score_rows<M, 1>(reader.quantizer.dim, query, reader, &code, out++);
    return;
  }
  for (size_t row = 0; row < rows.codes.size(); row += 2) {
    const size_t other = std::min(row + 1, rows.codes.size() - 1);
    const std::array pair{rows.codes[row], rows.codes[other]};
    std::array<float, 2> distances;
    avx2::score_rows<M, 2>(reader.quantizer.dim, query, reader, pair.data(), distances.data());
    out[row] = distances[0];
    out[other] = distances[1];
  }
}

template <Metric M>
auto scorer_of(const CodeFormat& format) {
  if (has_codec<Float32Codec>(format)) return score_codes<M, Float32Codec, 32>;
  if (has_codec<Float16Codec>(format)) return score_codes<M, Float16Codec, 16>;
  if (has_codec<Bfloat16Codec>(format)) return score_codes<M, Bfloat16Codec, 16>;
  if (format.bits == 8) return score_codes<M, ScalarCodec, 8>;
  if (format.bits == 6) return score_codes<M, ScalarCodec, 6>;
  return format.bits == 4 ? score_codes<M, ScalarCodec, 4> : score_codes<M, ScalarCodec, 1>;
}

}  // namespace

void avx2_code_distances(Metric metric, const FieldCodes& rows, const float* query, float* out) {
  const auto score =
      metric == Metric::l2 ? scorer_of<Metric::l2>(rows.quantizer) : scorer_of<Metric::inner_product>(rows.quantizer);
  score(rows, query, out);
}

}  // namespace nearside::cpu

#endif
