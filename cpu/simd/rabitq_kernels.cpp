#include "cpu/simd/rabitq_kernels.hpp"

#include "cpu/simd/code_loops.hpp"
#include "cpu/simd/kernel_loops.hpp"

#ifdef __x86_64__
#include "cpu/simd/avx2.hpp"
#define NEARSIDE_RABITQ_AVX512 gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma")
#endif

namespace nearside::cpu {
namespace {
namespace rabitq {

constexpr int kWordDims = RabitqPage::kWordDims;
constexpr size_t kWordBytes = RabitqPage::kWordBytes;
using RowSums = std::array<int32_t, kPageRows>;

// Loops that each instruction set compiles again. Sizes of floats are compared by their bits, which is vectorised.

[[gnu::always_inline]] inline uint32_t size_bits(float value) { return bits_of(value) & 0x7FFFFFFFU; }

[[gnu::always_inline]] inline void decode_loop(const QuantizerView& quantizer, const uint8_t* code, const float* base,
                                               float* out) {
  const RabitqCode layout = RabitqCode::of(quantizer);
  const RabitqFactors factors = layout.factors(code);
  const float step = layout.step(factors);
  const int extra_bits = layout.extra_bits();
  // Two factors follow the other bits, so eight bytes can be loaded from any of them.
  const uint8_t* extras = extra_bits > 0 ? code + layout.extra_begin() : code;
  const int whole = base != nullptr ? layout.dim / 8 : 0;
  for (ptrdiff_t group = 0; group < whole; ++group) {
    uint64_t packed = 0;
    std::memcpy(&packed, extras + group * extra_bits, sizeof packed);
    const uint32_t signs = code[group];
    const auto low = static_cast<uint32_t>(packed);
    const auto high = static_cast<uint32_t>(packed >> 4 * extra_bits);
#pragma omp simd
    for (int i = 0; i < 8; ++i) {
      const int level = layout.odd_level(signs >> i, (i < 4 ? low : high) >> (i & 3) * extra_bits);
      out[8 * group + i] = fmaf(static_cast<float>(level), step, base[8 * group + i]);
    }
  }
  for (int group = whole; group < layout.groups(); ++group)
    layout.decode(factors, group, code[group], layout.extras(code, group), base, out);
}

[[gnu::always_inline]] inline void encode_loop(const RabitqCode& layout, Metric metric, const float* residual,
                                               const float* centroid, uint8_t* code) {
  constexpr int kTrials = RabitqEncoder::kTrials;
  const int dim = layout.dim;
  uint32_t top = 0;
  for (int i = 0; i < dim; ++i) top = std::max(top, size_bits(residual[i]));
  const RabitqEncoder encoder(layout, float_of(top));

  std::array<uint64_t, kTrials> products{};
  std::array<uint32_t, kTrials> squares{};
  for (int first = 0; layout.bits > 1 && first < dim; first += RabitqEncoder::kRunDims) {
    const int count = std::min(dim - first, RabitqEncoder::kRunDims);
    std::array<uint32_t, RabitqEncoder::kRunDims> sizes;
    for (int i = 0; i < count; ++i) sizes[i] = encoder.size_of(residual[first + i]);
    for (int trial = 0; trial < kTrials; ++trial) {
      const uint32_t scale = encoder.trial_scale(trial);
      uint32_t product = 0;
      uint32_t square = 0;
      for (int i = 0; i < count; ++i) {
        const uint32_t odd = encoder.odd_level(sizes[i], scale);
        product += sizes[i] * odd;
        square += odd * odd;
      }
      products[trial] += product;
      squares[trial] += square;
    }
  }
  int best = 0;
  for (int trial = 1; layout.bits > 1 && trial < kTrials; ++trial) {
    if (RabitqEncoder::merit(products[trial], squares[trial]) > RabitqEncoder::merit(products[best], squares[best])) {
      best = trial;
    }
  }
  for (int group = 0; group < layout.groups(); ++group) {
    encoder.write_group(residual, encoder.trial_scale(best), group, code);
  }
  const auto product = [dim](const float* left, const float* right) {
    return ordered_sum<double>(dim, [=](int i, double sum) { return sum + double{left[i]} * right[i]; });
  };
  const ResidualSums sums{product(residual, residual),
                          ordered_sum<double>(dim, [=](int i, double sum) { return sum + std::abs(residual[i]); }),
                          product(residual, centroid), product(centroid, centroid)};
  layout.set_factors(code, encoder.factors(metric, sums, products[best]));
}

/// All of RabitqKernels::prepare but the tables.
[[gnu::always_inline]] inline void round_query(const ListsView& lists, uint32_t list, const float* query,
                                               const float* centroid, float distance, RabitqQuery& out) {
  const int dim = lists.quantizer.dim;
  uint32_t top = 0;
  for (int i = 0; i < dim; ++i) top = std::max(top, size_bits(query[i] - centroid[i]));
  const RabitqRounding rounding(float_of(top));
  int16_t* __restrict fine = out.fine;
  uint16_t* __restrict halves = out.halves;
  int coarse_sum = 0;
  int coarse_squares = 0;
  int fine_sum = 0;
  int negative = 0;
  // Each step is a selection and not a branch, or the loop is not vectorised.
#pragma omp simd reduction(+ : coarse_sum, coarse_squares, fine_sum, negative)
  for (int i = 0; i < dim; ++i) {
    constexpr int kTop = RabitqRounding::kCoarseTop;
    const float value = query[i] - centroid[i];
    int coarse = rounding.coarse(value);  // Only a value that overflowed is out of range.
    coarse = coarse < kTop ? coarse : kTop;
    coarse = coarse > -kTop ? coarse : -kTop;
    const int below = coarse < 0 ? -coarse : 0;
    const auto rounded = static_cast<int16_t>(rounding.fine(value));
    fine[i] = rounded;
    halves[i] = static_cast<uint16_t>((coarse + below) << 8 | below);
    coarse_sum += coarse;
    coarse_squares += coarse * coarse;
    fine_sum += rounded;
    negative += below;
  }
  std::fill(fine + dim, fine + round_up(dim, kWordDims), 0);
  std::fill(halves + dim, halves + round_up(dim, kWordDims), 0);
  out.negative = negative;
  out.visit = RabitqVisit::of(lists, list, distance, rounding, {coarse_sum, coarse_squares, fine_sum});
}

/// `sums` are those of each row's entries in the tables.
[[gnu::always_inline]] inline void write_bounds(const ListsView& lists, const RabitqQuery& query, uint8_t* page,
                                                const RowSums& sums, float* __restrict bounds) {
  const RabitqPage layout = RabitqPage::of(lists.quantizer);
  const RabitqVisit visit = query.visit;
  const Metric metric = lists.metric;
  const int negative = query.negative;
#pragma omp simd
  for (uint32_t row = 0; row < kPageRows; ++row) {
    const uint32_t scales = RabitqPage::scales(page)[row];
    bounds[row] = visit.bound(metric, RabitqPage::adds(page)[row], layout.sign_scale(scales), layout.error(scales),
                              8 * (sums[row] - negative));
  }
}

[[gnu::always_inline]] inline uint32_t sign_word(const uint8_t* first, int word) {
  const uint8_t* own = first + word * kWordBytes;
  return own[0] | own[16] << 8 | own[32] << 16 | uint32_t{own[48]} << 24;
}

struct Portable {
  static void encode(const RabitqCode& layout, Metric metric, const float* residual, const float* centroid,
                     uint8_t* code) {
    encode_loop(layout, metric, residual, centroid, code);
  }

  static void decode(const QuantizerView& quantizer, const uint8_t* code, const float* base, float* out) {
    decode_loop(quantizer, code, base, out);
  }

  static void prepare(const ListsView& lists, uint32_t list, const float* query, const float* centroid, float distance,
                      RabitqQuery& out) {
    round_query(lists, list, query, centroid, distance, out);
    for (size_t first = 0; first < round_up<size_t>(lists.quantizer.dim, kWordDims); first += 4) {
      uint8_t* table = out.tables + first / kWordDims * kWordBytes + first / 4 % 2 * 64 + first / 8 % 4 * 16;
      for (int signs = 0; signs < 16; ++signs) {
        int sum = 0;
        for (int i = 0; i < 4; ++i) sum += out.halves[first + i] >> 8 * (signs >> i & 1) & 0xFF;
        table[signs] = static_cast<uint8_t>(sum);
      }
    }
  }

  [[NEARSIDE_READS_UNUSED_ROWS]] static uint32_t scan(const ListsView& lists, const RabitqQuery& query, uint8_t* page,
                                                      float limit, float* bounds) {
    RowSums sums{};
    for (size_t group = 0; group < ceil_div<size_t>(lists.quantizer.dim, 8); ++group) {
      const uint8_t* table = query.tables + group / 4 * kWordBytes + group % 4 * 16;
      for (uint32_t row = 0; row < kPageRows; ++row) {
        const uint8_t signs = RabitqPage::signs(page)[sign_offset(row, group)];
        sums[row] += table[signs % 16] + table[64 + signs / 16];
      }
    }
    write_bounds(lists, query, page, sums, bounds);
    uint32_t survivors = 0;
    for (uint32_t row = 0; row < kPageRows; ++row) survivors |= static_cast<uint32_t>(!(bounds[row] > limit)) << row;
    return survivors;
  }

  static int64_t multiply(const RabitqPage& layout, const RabitqQuery& query, uint8_t* page, uint32_t row) {
    int64_t product = 0;
    for (int group = 0; group < layout.code.groups(); ++group) {
      const uint32_t signs = RabitqPage::signs(page)[sign_offset(row, group)];
      const uint64_t extras = layout.extras(page, row, group);
      for (int i = 0; i < 8; ++i) {
        const auto level =
            static_cast<int64_t>((signs >> i & 1) << layout.code.extra_bits() | (extras >> 8 * i & 0xFF));
        product += level * query.fine[8 * group + i];
      }
    }
    return product;
  }
};

#ifdef __x86_64__

/// For each of eight dimensions and each value of four signs, the byte of `halves` that the sign picks.
constexpr auto kPicks = [] {
  std::array<std::array<uint8_t, 16>, 8> picks{};
  for (int i = 0; i < 8; ++i) {
    for (int signs = 0; signs < 16; ++signs) picks[i][signs] = static_cast<uint8_t>(2 * i + (signs >> i % 4 & 1));
  }
  return picks;
}();

// A 16-bit lane sums two rows: `both` has their bytes as they lie, and `odd` the high one alone. No sum overflows
// within kMaxRabitqDim.
struct Avx2 {
  [[NEARSIDE_AVX2, gnu::always_inline]] static __m256i at(const void* bytes) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(bytes));
  }

  [[NEARSIDE_AVX2, gnu::flatten]] static void encode(const RabitqCode& layout, Metric metric, const float* residual,
                                                     const float* centroid, uint8_t* code) {
    encode_loop(layout, metric, residual, centroid, code);
  }

  [[NEARSIDE_AVX2, gnu::flatten]] static void decode(const QuantizerView& quantizer, const uint8_t* code,
                                                     const float* base, float* out) {
    decode_loop(quantizer, code, base, out);
  }

  [[NEARSIDE_AVX2, gnu::flatten]] static void prepare(const ListsView& lists, uint32_t list, const float* query,
                                                      const float* centroid, float distance, RabitqQuery& out) {
    round_query(lists, list, query, centroid, distance, out);
    for (size_t first = 0; first < round_up<size_t>(lists.quantizer.dim, kWordDims); first += 16) {
      const __m256i halves = at(out.halves + first);
      __m256i tables[2] = {};
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        const __m256i picks = _mm256_broadcastsi128_si256(load<__m128i>(kPicks[i].data()));
        tables[i / 4] = _mm256_add_epi8(tables[i / 4], _mm256_shuffle_epi8(halves, picks));
      }
      auto* to = reinterpret_cast<__m256i*>(out.tables + first / kWordDims * kWordBytes) + first / 16 % 2;
      _mm256_storeu_si256(to, tables[0]);
      _mm256_storeu_si256(to + 2, tables[1]);
    }
  }

  [[NEARSIDE_AVX2, gnu::always_inline]] static __m256i look_up(const uint8_t* tables, const uint8_t* signs) {
    const __m256i low = _mm256_set1_epi8(0x0F);
    const __m256i bytes = at(signs);
    return _mm256_add_epi8(_mm256_shuffle_epi8(at(tables), bytes & low),
                           _mm256_shuffle_epi8(at(tables + 64), _mm256_srli_epi16(bytes, 4) & low));
  }
  [[NEARSIDE_AVX2, gnu::always_inline]] static void store_sums(__m256i lanes, int32_t* to) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm256_add_epi32(_mm256_cvtepu16_epi32(_mm256_castsi256_si128(lanes)),
                                         _mm256_cvtepu16_epi32(_mm256_extracti128_si256(lanes, 1))));
  }

  [[NEARSIDE_AVX2, NEARSIDE_READS_UNUSED_ROWS, gnu::flatten]] static uint32_t scan(const ListsView& lists,
                                                                                   const RabitqQuery& query,
                                                                                   uint8_t* page, float limit,
                                                                                   float* bounds) {
    __m256i both[2] = {};
    __m256i odd[2] = {};
    const uint8_t* signs = RabitqPage::signs(page);
    const size_t end = RabitqPage::of(lists.quantizer).words() * kWordBytes;
    for (size_t word = 0; word < end; word += kWordBytes) {
#pragma GCC unroll 2
      for (size_t half = 0; half < 2; ++half) {
        const uint8_t* own = signs + word + 64 * half;
        const __m256i sum =
            _mm256_add_epi8(look_up(query.tables + word, own), look_up(query.tables + word + 32, own + 32));
        both[half] = _mm256_add_epi16(both[half], sum);
        odd[half] = _mm256_add_epi16(odd[half], _mm256_srli_epi16(sum, 8));
      }
    }
    RowSums sums;
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; ++half) {
      store_sums(_mm256_sub_epi16(both[half], _mm256_slli_epi16(odd[half], 8)), &sums[16 * half]);
      store_sums(odd[half], &sums[16 * half + 8]);
    }
    write_bounds(lists, query, page, sums, bounds);
    uint32_t survivors = 0;
    for (uint32_t row = 0; row < kPageRows; row += 8) {
      const __m256 within = _mm256_cmp_ps(_mm256_loadu_ps(bounds + row), _mm256_set1_ps(limit), _CMP_NGT_UQ);
      survivors |= static_cast<uint32_t>(_mm256_movemask_ps(within)) << row;
    }
    return survivors;
  }

  /// Appends a bit to each of 16 levels.
  [[NEARSIDE_AVX2, gnu::always_inline]] static __m256i append(__m256i levels, uint32_t bits) {
    const __m256i own = _mm256_setr_epi16(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, -32768);
    const __m256i set = _mm256_cmpeq_epi16(_mm256_set1_epi16(static_cast<int16_t>(bits)) & own, own);
    return _mm256_sub_epi16(_mm256_add_epi16(levels, levels), set);
  }

  [[NEARSIDE_AVX2]] static int64_t multiply(const RabitqPage& layout, const RabitqQuery& query, uint8_t* page,
                                            uint32_t row) {
    const int extra_bits = layout.code.extra_bits();
    const uint8_t* signs = RabitqPage::signs(page) + sign_offset(row, 0);
    const uint32_t* planes = layout.rest(page, row);  // From index 1 on.
    __m256i low_sums = {};
    __m256i high_sums = {};
    for (int word = 0; word < layout.words(); ++word, planes += extra_bits) {
      const uint32_t own = sign_word(signs, word);
      __m256i low = append(_mm256_setzero_si256(), own);
      __m256i high = append(_mm256_setzero_si256(), own >> 16);
      for (int bit = extra_bits; bit > 0; --bit) {
        low = append(low, planes[bit]);
        high = append(high, planes[bit] >> 16);
      }
      const int16_t* fine = query.fine + ptrdiff_t{word} * kWordDims;
      low_sums = _mm256_add_epi32(low_sums, _mm256_madd_epi16(low, at(fine)));
      high_sums = _mm256_add_epi32(high_sums, _mm256_madd_epi16(high, at(fine + 16)));
    }
    std::array<int32_t, 16> lanes;
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(lanes.data()), low_sums);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(lanes.data()) + 1, high_sums);
    int64_t product = 0;
    for (const int32_t lane : lanes) product += lane;
    return product;
  }
};

// The forms with a full mask spare GCC 12 a false warning.
struct Avx512 {
  [[NEARSIDE_RABITQ_AVX512, gnu::flatten]] static void encode(const RabitqCode& layout, Metric metric,
                                                              const float* residual, const float* centroid,
                                                              uint8_t* code) {
    encode_loop(layout, metric, residual, centroid, code);
  }

  [[NEARSIDE_RABITQ_AVX512, gnu::flatten]] static void decode(const QuantizerView& quantizer, const uint8_t* code,
                                                              const float* base, float* out) {
    decode_loop(quantizer, code, base, out);
  }

  [[NEARSIDE_RABITQ_AVX512, gnu::flatten]] static void prepare(const ListsView& lists, uint32_t list,
                                                               const float* query, const float* centroid,
                                                               float distance, RabitqQuery& out) {
    round_query(lists, list, query, centroid, distance, out);
    const size_t words = RabitqPage::of(lists.quantizer).words();
    for (size_t word = 0; word < words; ++word) {
      const __m512i halves = _mm512_loadu_si512(out.halves + word * kWordDims);
      __m512i tables[2] = {};
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        const __m512i picks = _mm512_maskz_broadcast_i32x4(0xFFFF, load<__m128i>(kPicks[i].data()));
        tables[i / 4] = _mm512_add_epi8(tables[i / 4], _mm512_shuffle_epi8(halves, picks));
      }
      _mm512_storeu_si512(out.tables + word * kWordBytes, tables[0]);
      _mm512_storeu_si512(out.tables + word * kWordBytes + 64, tables[1]);
    }
  }

  [[NEARSIDE_RABITQ_AVX512, gnu::always_inline]] static __m512i look_up(const uint8_t* tables, const uint8_t* signs) {
    const __m512i low = _mm512_set1_epi8(0x0F);
    const __m512i bytes = _mm512_loadu_si512(signs);
    return _mm512_add_epi8(_mm512_shuffle_epi8(_mm512_loadu_si512(tables), bytes & low),
                           _mm512_shuffle_epi8(_mm512_loadu_si512(tables + 64), _mm512_srli_epi16(bytes, 4) & low));
  }

  [[NEARSIDE_RABITQ_AVX512, NEARSIDE_READS_UNUSED_ROWS, gnu::flatten]] static uint32_t scan(const ListsView& lists,
                                                                                            const RabitqQuery& query,
                                                                                            uint8_t* page, float limit,
                                                                                            float* bounds) {
    __m512i both[2] = {};
    __m512i odd[2] = {};
    const uint8_t* signs = RabitqPage::signs(page);
    const size_t end = RabitqPage::of(lists.quantizer).words() * kWordBytes;
    for (size_t word = 0; word < end; word += 2 * kWordBytes) {
#pragma GCC unroll 2
      for (size_t half = 0; half < 2; ++half) {
        const uint8_t* own = signs + word + 64 * half;
        __m512i sum = look_up(query.tables + word, own);
        if (word + kWordBytes < end) {
          sum = _mm512_add_epi8(sum, look_up(query.tables + word + kWordBytes, own + kWordBytes));
        }
        both[half] = _mm512_add_epi16(both[half], sum);
        odd[half] = _mm512_add_epi16(odd[half], _mm512_srli_epi16(sum, 8));
      }
    }
    alignas(64) RowSums sums;
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; ++half) {
      const __m512i even = _mm512_sub_epi16(both[half], _mm512_slli_epi16(odd[half], 8));
      const __m512i pairs =
          _mm512_add_epi16(_mm512_permutex2var_epi64(even, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), odd[half]),
                           _mm512_permutex2var_epi64(even, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), odd[half]));
      _mm512_store_si512(
          &sums[16 * half],
          _mm512_add_epi32(_mm512_maskz_cvtepu16_epi32(0xFFFF, _mm512_maskz_extracti64x4_epi64(0xF, pairs, 0)),
                           _mm512_maskz_cvtepu16_epi32(0xFFFF, _mm512_maskz_extracti64x4_epi64(0xF, pairs, 1))));
    }
    write_bounds(lists, query, page, sums, bounds);
    const __m512 most = _mm512_set1_ps(limit);
    return _mm512_cmp_ps_mask(_mm512_loadu_ps(bounds), most, _CMP_NGT_UQ) |
           uint32_t{_mm512_cmp_ps_mask(_mm512_loadu_ps(bounds + 16), most, _CMP_NGT_UQ)} << 16;
  }

  [[NEARSIDE_RABITQ_AVX512]] static int64_t multiply(const RabitqPage& layout, const RabitqQuery& query, uint8_t* page,
                                                     uint32_t row) {
    const int extra_bits = layout.code.extra_bits();
    const uint8_t* signs = RabitqPage::signs(page) + sign_offset(row, 0);
    const uint32_t* planes = layout.rest(page, row);  // From index 1 on.
    const __m512i one = _mm512_set1_epi16(1);
    __m512i sums = {};
    for (int word = 0; word < layout.words(); ++word, planes += extra_bits) {
      __m512i levels = _mm512_maskz_mov_epi16(sign_word(signs, word), one);
      for (int bit = extra_bits; bit > 0; --bit) {
        levels = _mm512_add_epi16(levels, _mm512_mask_add_epi16(levels, planes[bit], levels, one));
      }
      const __m512i fine = _mm512_loadu_si512(query.fine + ptrdiff_t{word} * kWordDims);
      sums = _mm512_add_epi32(sums, _mm512_madd_epi16(levels, fine));
    }
    std::array<int32_t, 16> lanes;
    _mm512_storeu_si512(lanes.data(), sums);
    int64_t product = 0;
    for (const int32_t lane : lanes) product += lane;
    return product;
  }
};

#endif

template <typename Isa>
constexpr RabitqKernels kKernelsOf{Isa::encode, Isa::decode, Isa::prepare, Isa::scan, Isa::multiply};

}  // namespace rabitq
}  // namespace

const RabitqKernels& rabitq_kernels([[maybe_unused]] const Kernels& kernels) {
#ifdef __x86_64__
  if (&kernels == &kAvx2Kernels) return rabitq::kKernelsOf<rabitq::Avx2>;
  if (&kernels != &kPortableKernels) return rabitq::kKernelsOf<rabitq::Avx512>;
#endif
  return rabitq::kKernelsOf<rabitq::Portable>;
}

}  // namespace nearside::cpu
