#include "cpu/simd/fast_scan_kernels.hpp"

#include <atomic>

#include "cpu/simd/code_loops.hpp"

#ifdef __x86_64__
#include "cpu/simd/avx2.hpp"
#define NEARSIDE_AVX512BW gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")
#define NEARSIDE_VBMI gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vnni,avx2,fma,f16c")
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace nearside::cpu {
namespace {
namespace fast_scan {

/// The 16-bit sums take this many bytes of a code: two entries of up to 255 for each.
constexpr size_t kBytesPerRun = 128;

/// An entry is how many whole steps a codeword's product lies below the greatest of its subspace.
template <int kBits>
[[gnu::always_inline]] inline TableScale round_products(const FastScanKernel& kernel, const CodeFormat& format,
                                                        const float* products, float* tops, uint8_t* table) {
  constexpr int kLevels = 1 << kBits;
  constexpr float kTopEntry = 255;
  const size_t fields = format.fields;
  float size = 0;  // NaN or infinite if any product is.
#pragma omp simd reduction(+ : size)
  for (size_t i = 0; i < fields * kLevels; ++i) size += std::abs(products[i]);
  // An odd number of 4-bit fields leaves the last entries unused.
  if (const bool fits = size <= 0x1p100F; !fits || fields % 2 != 0) {
    std::fill_n(table, FastScanKernel::table_bytes(format), 0);
    if (!fits) return {INFINITY, 0};
  }
  float widest = 0;
  double top_sum = 0;
  double reach = 0;
  for (size_t field = 0; field < fields; ++field) {
    const float* own = products + field * kLevels;
    float top = own[0];
    float bottom = own[0];
#pragma omp simd reduction(max : top) reduction(min : bottom)
    for (int i = 0; i < kLevels; ++i) {
      top = own[i] > top ? own[i] : top;
      bottom = own[i] < bottom ? own[i] : bottom;
    }
    tops[field] = top;
    top_sum += top;
    reach += std::max(top, -bottom);
    widest = std::max(widest, top - bottom);
  }
  const float step = std::max(widest / kTopEntry, 0x1p-100F);
  const float per_step = 1 / step;
  for (size_t field = 0; field < fields; ++field) {
    const float* __restrict own = products + field * kLevels;
    uint8_t* __restrict entries = table + kernel.table_offset(field, kBits);
    const float top = tops[field];
#pragma omp simd
    for (int i = 0; i < kLevels; ++i) entries[i] = static_cast<uint8_t>(static_cast<int>((top - own[i]) * per_step));
  }
  return {top_sum + 0x1p-20 * (reach + double{kTopEntry} * static_cast<double>(fields) * step), step};
}

[[gnu::always_inline]] inline TableScale round_table_loop(const FastScanKernel& kernel, const CodeFormat& format,
                                                          const float* products, float* tops, uint8_t* table) {
  return format.bits == 4 ? round_products<4>(kernel, format, products, tops, table)
                          : round_products<8>(kernel, format, products, tops, table);
}

struct PageJob {
  const uint8_t* codes;
  const float* biases;  ///< Null for the inner product.
  size_t bytes;         ///< Of a code.
  float base;
};

template <typename Isa>
[[gnu::always_inline]] inline const DirectoryEntry* scan_pages(const ListsView& lists, const FastScanQuery& query,
                                                               const DirectoryEntry* entry, const DirectoryEntry* end,
                                                               float limit, PageBounds& out) {
  const size_t bytes = lists.quantizer.stored_bytes();
  const size_t header = lists.header_bytes();
  const size_t fetched = std::min(header + kPageRows * bytes, kBytesAhead);
  const auto ahead = static_cast<ptrdiff_t>(std::min<size_t>(kBytesAhead / fetched, 4));
  for (; entry != end; ++entry) {
    if (!query.cached && end - entry > ahead) prefetch(lists.pages[entry[ahead].page].data, fetched);
    Page& page = lists.pages[entry->page];
    // An add to the page may be raising its radius.
    const float radius = std::atomic_ref(page.radius).load(std::memory_order_relaxed);
    const PageJob job{page.data + header, header > 0 ? ListsView::biases(page) : nullptr, bytes,
                      query.bound.floor(lists, query.distance, radius) + query.constant};
    if (Isa::bound_rows(job, query, limit, out)) break;
  }
  return entry;
}

[[NEARSIDE_READS_UNUSED_ROWS]] inline bool finish_rows(const PageJob& page, const std::array<uint32_t, kPageRows>& sums,
                                                       float step, float limit, PageBounds& out) {
  out.rows = 0;
  for (uint32_t row = 0; row < kPageRows; ++row) {
    out.bounds[row] =
        page.base + (page.biases != nullptr ? page.biases[row] : 0) + step * static_cast<float>(sums[row]);
    out.rows |= static_cast<uint32_t>(!(out.bounds[row] > limit)) << row;
  }
  return out.rows != 0;
}

struct Plain {
  [[NEARSIDE_READS_UNUSED_ROWS]] static bool bound_rows(const PageJob& page, const FastScanQuery& query, float limit,
                                                        PageBounds& out) {
    std::array<uint32_t, kPageRows> sums{};
#ifdef __aarch64__
    for (size_t first = 0; first < page.bytes; first += kBytesPerRun) {
      uint16x8_t eights[4] = {};
      for (size_t byte = first; byte < std::min(first + kBytesPerRun, page.bytes); ++byte) {
        const uint8x16_t low_table = vld1q_u8(query.table + 32 * byte);
        const uint8x16_t high_table = vld1q_u8(query.table + 32 * byte + 16);
        for (size_t half = 0; half < 2; ++half) {
          const uint8x16_t codes = vld1q_u8(page.codes + kPageRows * byte + 16 * half);
          const uint8x16_t low = vqtbl1q_u8(low_table, vandq_u8(codes, vdupq_n_u8(0x0F)));
          const uint8x16_t high = vqtbl1q_u8(high_table, vshrq_n_u8(codes, 4));
          eights[2 * half] = vaddq_u16(eights[2 * half], vaddl_u8(vget_low_u8(low), vget_low_u8(high)));
          eights[2 * half + 1] = vaddq_u16(eights[2 * half + 1], vaddl_high_u8(low, high));
        }
      }
      for (size_t i = 0; i < 4; ++i) {
        vst1q_u32(&sums[8 * i], vaddw_u16(vld1q_u32(&sums[8 * i]), vget_low_u16(eights[i])));
        vst1q_u32(&sums[8 * i + 4], vaddw_high_u16(vld1q_u32(&sums[8 * i + 4]), eights[i]));
      }
    }
#else
    for (size_t byte = 0; byte < page.bytes; ++byte) {
      const uint8_t* table = query.table + 32 * byte;
      const uint8_t* codes = page.codes + kPageRows * byte;
      for (size_t row = 0; row < kPageRows; ++row)
        sums[row] += table[codes[row] & 0x0F] + table[16 + (codes[row] >> 4)];
    }
#endif
    return finish_rows(page, sums, query.step, limit, out);
  }
};

/// For 8 bits. The sums of eight rows at a time stay in registers.
struct PlainBytes {
  [[NEARSIDE_READS_UNUSED_ROWS]] static bool bound_rows(const PageJob& page, const FastScanQuery& query, float limit,
                                                        PageBounds& out) {
    std::array<uint32_t, kPageRows> sums;
    for (size_t first = 0; first < kPageRows; first += 8) {
      std::array<uint32_t, 8> own{};
      for (size_t byte = 0; byte < page.bytes; ++byte) {
        const uint8_t* table = query.table + 256 * byte;
        const uint8_t* fields = page.codes + kPageRows * byte + first;
#pragma GCC unroll 8
        for (size_t i = 0; i < own.size(); ++i) {
          own[i] += table[fields[i]];
          asm("" : "+r"(own[i]));  // Or the compiler gathers the entries into vectors, which is slower.
        }
      }
      std::ranges::copy(own, &sums[first]);
    }
    return finish_rows(page, sums, query.step, limit, out);
  }
};

template <typename Isa>
const DirectoryEntry* scan_portably(const ListsView& lists, const FastScanQuery& query, const DirectoryEntry* entry,
                                    const DirectoryEntry* end, float limit, PageBounds& out) {
  return scan_pages<Isa>(lists, query, entry, end, limit, out);
}

constexpr FastScanKernel kPlain{1, scan_portably<Plain>, round_table_loop};
constexpr FastScanKernel kPlainBytes{1, scan_portably<PlainBytes>, round_table_loop};

#ifdef __x86_64__

/// A 16-bit lane has two rows. `both` wraps around, and is right again once the odd row is taken out.
struct PairSums {
  __m256i both;
  __m256i odd;
};

/// The Sum types add up a run of the bytes of a page's codes, from `first` to `end`.
struct Avx2Sum {
  [[NEARSIDE_AVX2]] static __m256i look_up(const uint8_t* table, __m256i fields) {
    const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries), _mm256_and_si256(fields, _mm256_set1_epi8(0x0F)));
  }

  [[NEARSIDE_AVX2, NEARSIDE_READS_UNUSED_ROWS]] static PairSums of(const uint8_t* codes, const uint8_t* table,
                                                                   size_t first, size_t end) {
    __m256i both = {};
    __m256i odd = {};
    for (size_t byte = first; byte < end; ++byte) {
      const __m256i fields = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes + kPageRows * byte));
      const __m256i low = look_up(table + 32 * byte, fields);
      const __m256i high = look_up(table + 32 * byte + 16, _mm256_srli_epi16(fields, 4));
      both = _mm256_add_epi16(both, _mm256_add_epi16(low, high));
      odd = _mm256_add_epi16(odd, _mm256_add_epi16(_mm256_srli_epi16(low, 8), _mm256_srli_epi16(high, 8)));
    }
    return {both, odd};
  }
};

/// Each half of a register takes a byte.
struct Avx512Sum {
  [[NEARSIDE_AVX512BW]] static void add(__m512i fields, __m512i tables, __m512i& both, __m512i& odd) {
    const __m512i four = _mm512_set1_epi8(0x0F);
    const __m512i low = _mm512_shuffle_epi8(_mm512_maskz_shuffle_i32x4(0xFFFF, tables, tables, 0xA0), fields & four);
    const __m512i high = _mm512_shuffle_epi8(_mm512_maskz_shuffle_i32x4(0xFFFF, tables, tables, 0xF5),
                                             _mm512_srli_epi16(fields, 4) & four);
    both = _mm512_add_epi16(both, _mm512_add_epi16(low, high));
    odd = _mm512_add_epi16(odd, _mm512_add_epi16(_mm512_srli_epi16(low, 8), _mm512_srli_epi16(high, 8)));
  }
  [[NEARSIDE_AVX512BW]] static __m256i add_halves(__m512i sums) {
    return _mm256_add_epi16(_mm512_maskz_extracti64x4_epi64(0xF, sums, 0),
                            _mm512_maskz_extracti64x4_epi64(0xF, sums, 1));
  }

  [[NEARSIDE_AVX512BW, NEARSIDE_READS_UNUSED_ROWS]] static PairSums of(const uint8_t* codes, const uint8_t* table,
                                                                       size_t first, size_t end) {
    __m512i both = {};
    __m512i odd = {};
    size_t at = 32 * first;
    for (; at + 32 < 32 * end; at += 64) add(_mm512_loadu_si512(codes + at), _mm512_loadu_si512(table + at), both, odd);
    if (at < 32 * end)
      add(_mm512_maskz_loadu_epi64(0xF, codes + at), _mm512_maskz_loadu_epi64(0xF, table + at), both, odd);
    return {add_halves(both), add_halves(odd)};
  }
};

/// For 8 bits. A field's low seven pick from each half of the table, and its top one picks the half.
struct VbmiByteSum {
  [[NEARSIDE_VBMI, NEARSIDE_READS_UNUSED_ROWS]] static PairSums of(const uint8_t* codes, const uint8_t* table,
                                                                   size_t first, size_t end) {
    __m256i both = {};
    __m256i odd = {};
    for (size_t byte = first; byte < end; ++byte) {
      const uint8_t* own = table + 256 * byte;
      const __m256i fields = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes + kPageRows * byte));
      const __m512i places = _mm512_castsi256_si512(fields);
      const __m512i low = _mm512_permutex2var_epi8(_mm512_loadu_si512(own), places, _mm512_loadu_si512(own + 64));
      const __m512i high =
          _mm512_permutex2var_epi8(_mm512_loadu_si512(own + 128), places, _mm512_loadu_si512(own + 192));
      const __m256i entries = _mm256_blendv_epi8(_mm512_maskz_extracti64x4_epi64(0xF, low, 0),
                                                 _mm512_maskz_extracti64x4_epi64(0xF, high, 0), fields);
      both = _mm256_add_epi16(both, entries);
      odd = _mm256_add_epi16(odd, _mm256_srli_epi16(entries, 8));
    }
    return {both, odd};
  }
};

template <typename Sum>
struct InPairs {
  [[NEARSIDE_AVX2, NEARSIDE_READS_UNUSED_ROWS]] static bool bound_rows(const PageJob& page, const FastScanQuery& query,
                                                                       float limit, PageBounds& out) {
    __m256i sums[4] = {};
    for (size_t first = 0; first < page.bytes; first += kBytesPerRun) {
      const auto [both, odd] = Sum::of(page.codes, query.table, first, std::min(first + kBytesPerRun, page.bytes));
      const __m256i even = _mm256_sub_epi16(both, _mm256_slli_epi16(odd, 8));
      const __m256i front = _mm256_unpacklo_epi16(even, odd);  // Rows 0 to 7 and 16 to 23.
      const __m256i back = _mm256_unpackhi_epi16(even, odd);
      sums[0] = _mm256_add_epi32(sums[0], _mm256_cvtepu16_epi32(_mm256_castsi256_si128(front)));
      sums[1] = _mm256_add_epi32(sums[1], _mm256_cvtepu16_epi32(_mm256_castsi256_si128(back)));
      sums[2] = _mm256_add_epi32(sums[2], _mm256_cvtepu16_epi32(_mm256_extracti128_si256(front, 1)));
      sums[3] = _mm256_add_epi32(sums[3], _mm256_cvtepu16_epi32(_mm256_extracti128_si256(back, 1)));
    }
    __m256 bounds[4];
    uint32_t rows = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      __m256 base = _mm256_set1_ps(page.base);
      if (page.biases != nullptr) base += _mm256_loadu_ps(page.biases + 8 * i);
      bounds[i] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(sums[i]), _mm256_set1_ps(query.step), base);
      rows |= static_cast<uint32_t>(_mm256_movemask_ps(_mm256_cmp_ps(bounds[i], _mm256_set1_ps(limit), _CMP_NGT_UQ)))
              << 8 * i;
    }
    if (rows == 0) return false;
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) _mm256_storeu_ps(&out.bounds[8 * i], bounds[i]);
    out.rows = rows;
    return true;
  }
};

/// A 32-bit lane has four bytes of one row. Each indexes its own quarter of a 64-byte table, and one product with ones
/// adds the four entries to the row's sum.
struct Vbmi {
  [[NEARSIDE_VBMI]] static __m512i add_entries(__m512i sums, __m512i table, __m512i fields) {
    constexpr int kAndOr = 0xEA;
    const __m512i places =
        _mm512_ternarylogic_epi32(fields, _mm512_set1_epi8(0x0F), _mm512_set1_epi32(0x30201000), kAndOr);
    const __m512i entries = _mm512_maskz_permutexvar_epi8(~__mmask64{0}, places, table);
    // With the intrinsic, GCC 12 copies each sum twice in every turn of the loop.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(entries), "v"(_mm512_set1_epi8(1)));
    return sums;
  }

  /// Keeps the compiler from loading it again for each use.
  [[NEARSIDE_VBMI, NEARSIDE_READS_UNUSED_ROWS]] static __m512i load_once(const uint8_t* line) {
    __m512i bytes = _mm512_loadu_si512(line);
    asm("" : "+v"(bytes));
    return bytes;
  }

  /// The sums are those of the first 16 rows, and of the others.
  [[NEARSIDE_VBMI, NEARSIDE_READS_UNUSED_ROWS]] static bool finish(__m512i front_sums, __m512i back_sums,
                                                                   const PageJob& page, const FastScanQuery& query,
                                                                   float limit, PageBounds& out) {
    __m512 front = _mm512_set1_ps(page.base);
    __m512 back = front;
    if (page.biases != nullptr) {
      front += _mm512_loadu_ps(page.biases);
      back += _mm512_loadu_ps(page.biases + 16);
    }
    const __m512 step = _mm512_set1_ps(query.step);
    front = _mm512_fmadd_ps(_mm512_maskz_cvtepi32_ps(0xFFFF, front_sums), step, front);
    back = _mm512_fmadd_ps(_mm512_maskz_cvtepi32_ps(0xFFFF, back_sums), step, back);
    const __m512 most = _mm512_set1_ps(limit);
    const uint32_t rows = uint32_t{_mm512_cmp_ps_mask(front, most, _CMP_NGT_UQ)} |
                          uint32_t{_mm512_cmp_ps_mask(back, most, _CMP_NGT_UQ)} << 16;
    if (rows == 0) return false;
    _mm512_storeu_ps(out.bounds.data(), front);
    _mm512_storeu_ps(out.bounds.data() + 16, back);
    out.rows = rows;
    return true;
  }

  [[NEARSIDE_VBMI, NEARSIDE_READS_UNUSED_ROWS]] static bool bound_rows(const PageJob& page, const FastScanQuery& query,
                                                                       float limit, PageBounds& out) {
    __m512i front_low = {}, front_high = {}, back_low = {}, back_high = {};
    for (size_t at = 0; at < kPageRows * page.bytes; at += 128) {
      const __m512i low_table = load_once(query.table + at);
      const __m512i high_table = load_once(query.table + at + 64);
      const __m512i front = load_once(page.codes + at);
      const __m512i back = load_once(page.codes + at + 64);
      front_low = add_entries(front_low, low_table, front);
      front_high = add_entries(front_high, high_table, _mm512_srli_epi16(front, 4));
      back_low = add_entries(back_low, low_table, back);
      back_high = add_entries(back_high, high_table, _mm512_srli_epi16(back, 4));
    }
    return finish(_mm512_add_epi32(front_low, front_high), _mm512_add_epi32(back_low, back_high), page, query, limit,
                  out);
  }
};

/// The same with two bytes of a row in a 16-bit lane.
struct VbmiPairs {
  [[NEARSIDE_VBMI]] static __m512i pair_sums(__m512i table, __m512i fields, int16_t quarters) {
    constexpr int kAndOr = 0xEA;
    const __m512i places =
        _mm512_ternarylogic_epi32(fields, _mm512_set1_epi8(0x0F), _mm512_set1_epi16(quarters), kAndOr);
    return _mm512_maddubs_epi16(_mm512_maskz_permutexvar_epi8(~__mmask64{0}, places, table), _mm512_set1_epi8(1));
  }

  [[NEARSIDE_VBMI, NEARSIDE_READS_UNUSED_ROWS]] static bool bound_rows(const PageJob& page, const FastScanQuery& query,
                                                                       float limit, PageBounds& out) {
    __m512i front = {}, back = {};
    for (size_t first = 0; first < page.bytes; first += kBytesPerRun) {
      __m512i low = {}, high = {};
      for (size_t at = kPageRows * first; at < kPageRows * std::min(first + kBytesPerRun, page.bytes); at += 64) {
        const __m512i table = Vbmi::load_once(query.table + at);
        const __m512i fields = Vbmi::load_once(page.codes + at);
        low = _mm512_add_epi16(low, pair_sums(table, fields, 0x1000));
        high = _mm512_add_epi16(high, pair_sums(table, _mm512_srli_epi16(fields, 4), 0x3020));
      }
      const __m512i sums = _mm512_add_epi16(low, high);
      front =
          _mm512_add_epi32(front, _mm512_maskz_cvtepu16_epi32(0xFFFF, _mm512_maskz_extracti64x4_epi64(0xF, sums, 0)));
      back = _mm512_add_epi32(back, _mm512_maskz_cvtepu16_epi32(0xFFFF, _mm512_maskz_extracti64x4_epi64(0xF, sums, 1)));
    }
    return Vbmi::finish(front, back, page, query, limit, out);
  }
};

[[NEARSIDE_AVX2, gnu::flatten]] const DirectoryEntry* scan_avx2(const ListsView& lists, const FastScanQuery& query,
                                                                const DirectoryEntry* entry, const DirectoryEntry* end,
                                                                float limit, PageBounds& out) {
  return scan_pages<InPairs<Avx2Sum>>(lists, query, entry, end, limit, out);
}

[[NEARSIDE_AVX512BW, gnu::flatten]] const DirectoryEntry* scan_avx512(const ListsView& lists,
                                                                      const FastScanQuery& query,
                                                                      const DirectoryEntry* entry,
                                                                      const DirectoryEntry* end, float limit,
                                                                      PageBounds& out) {
  return scan_pages<InPairs<Avx512Sum>>(lists, query, entry, end, limit, out);
}

template <typename Isa>
[[NEARSIDE_VBMI, gnu::flatten]] const DirectoryEntry* scan_vbmi(const ListsView& lists, const FastScanQuery& query,
                                                                const DirectoryEntry* entry, const DirectoryEntry* end,
                                                                float limit, PageBounds& out) {
  return scan_pages<Isa>(lists, query, entry, end, limit, out);
}

[[NEARSIDE_AVX2]] TableScale round_avx2(const FastScanKernel& kernel, const CodeFormat& format, const float* products,
                                        float* tops, uint8_t* table) {
  return round_table_loop(kernel, format, products, tops, table);
}

[[NEARSIDE_AVX512BW]] TableScale round_avx512(const FastScanKernel& kernel, const CodeFormat& format,
                                              const float* products, float* tops, uint8_t* table) {
  return round_table_loop(kernel, format, products, tops, table);
}

constexpr FastScanKernel kAvx2{1, scan_avx2, round_avx2};
constexpr FastScanKernel kAvx2Bytes{1, scan_portably<PlainBytes>, round_avx2};
constexpr FastScanKernel kAvx512{1, scan_avx512, round_avx512};
constexpr FastScanKernel kVbmi{4, scan_vbmi<Vbmi>, round_avx512};
constexpr FastScanKernel kVbmiPairs{2, scan_vbmi<VbmiPairs>, round_avx512};
constexpr FastScanKernel kVbmiBytes{1, scan_vbmi<InPairs<VbmiByteSum>>, round_avx512};

#endif

}  // namespace fast_scan
}  // namespace

const FastScanKernel& fast_scan_kernel([[maybe_unused]] const Kernels& kernels, const CodeFormat& format) {
  const bool bytes = format.bits == 8;
#ifdef __x86_64__
  if (&kernels == &kAvx512VnniKernels && __builtin_cpu_supports("avx512vbmi")) {
    if (bytes) return fast_scan::kVbmiBytes;
    if (format.stored_bytes() % 2 == 0)
      return format.stored_bytes() % 4 == 0 ? fast_scan::kVbmi : fast_scan::kVbmiPairs;
  }
  if (&kernels != &kPortableKernels)
    return bytes ? fast_scan::kAvx2Bytes : &kernels == &kAvx2Kernels ? fast_scan::kAvx2 : fast_scan::kAvx512;
#endif
  return bytes ? fast_scan::kPlainBytes : fast_scan::kPlain;
}

}  // namespace nearside::cpu
