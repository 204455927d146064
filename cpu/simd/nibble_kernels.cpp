#include "cpu/simd/nibble_kernels.hpp"

#include <atomic>

#include "cpu/simd/code_loops.hpp"

#ifdef __x86_64__
#include "cpu/simd/avx2.hpp"
#define NEARSIDE_VBMI gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vnni,avx2,fma")
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace nearside::cpu {
namespace {
namespace nibbles {

/// The 16-bit sums take this many bytes of a code: two entries of up to 255 for each.
constexpr size_t kBytesPerRun = 128;

struct PageJob {
  const uint8_t* codes;
  const float* biases;  ///< Null for the inner product.
  size_t bytes;         ///< Of a code.
  float base;
};

template <typename Isa>
[[gnu::always_inline]] inline const DirectoryEntry* scan_pages(const ListsView& lists, const NibbleQuery& query,
                                                               const DirectoryEntry* entry, const DirectoryEntry* end,
                                                               float limit, PageBounds& out) {
  const size_t bytes = lists.quantizer.stored_bytes();
  const size_t header = lists.header_bytes();
  const size_t fetched = std::min(header + kPageRows * bytes, kBytesAhead);
  const auto ahead = static_cast<ptrdiff_t>(std::min<size_t>(kBytesAhead / fetched, 4));
  for (; entry != end; ++entry) {
    if (end - entry > ahead) prefetch(lists.pages[entry[ahead].page].data, fetched);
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
  [[NEARSIDE_READS_UNUSED_ROWS]] static bool bound_rows(const PageJob& page, const NibbleQuery& query, float limit,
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

  static const DirectoryEntry* scan(const ListsView& lists, const NibbleQuery& query, const DirectoryEntry* entry,
                                    const DirectoryEntry* end, float limit, PageBounds& out) {
    return scan_pages<Plain>(lists, query, entry, end, limit, out);
  }
};

constexpr NibbleKernel kPlain{1, Plain::scan};

#ifdef __x86_64__

struct Avx2 {
  [[NEARSIDE_AVX2]] static __m256i look_up(const uint8_t* table, __m256i fields) {
    const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries), _mm256_and_si256(fields, _mm256_set1_epi8(0x0F)));
  }

  [[NEARSIDE_AVX2, NEARSIDE_READS_UNUSED_ROWS]] static bool bound_rows(const PageJob& page, const NibbleQuery& query,
                                                                       float limit, PageBounds& out) {
    __m256i sums[4] = {};
    for (size_t first = 0; first < page.bytes; first += kBytesPerRun) {
      // A 16-bit lane has two rows. `both` wraps around, and is right again once the odd row is taken out.
      __m256i both = {};
      __m256i odd = {};
      for (size_t byte = first; byte < std::min(first + kBytesPerRun, page.bytes); ++byte) {
        const __m256i codes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(page.codes + kPageRows * byte));
        const __m256i low = look_up(query.table + 32 * byte, codes);
        const __m256i high = look_up(query.table + 32 * byte + 16, _mm256_srli_epi16(codes, 4));
        both = _mm256_add_epi16(both, _mm256_add_epi16(low, high));
        odd = _mm256_add_epi16(odd, _mm256_add_epi16(_mm256_srli_epi16(low, 8), _mm256_srli_epi16(high, 8)));
      }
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

  [[NEARSIDE_AVX2, gnu::flatten]] static const DirectoryEntry* scan(const ListsView& lists, const NibbleQuery& query,
                                                                    const DirectoryEntry* entry,
                                                                    const DirectoryEntry* end, float limit,
                                                                    PageBounds& out) {
    return scan_pages<Avx2>(lists, query, entry, end, limit, out);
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

  [[NEARSIDE_VBMI, NEARSIDE_READS_UNUSED_ROWS]] static bool bound_rows(const PageJob& page, const NibbleQuery& query,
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
    __m512 front = _mm512_set1_ps(page.base);
    __m512 back = front;
    if (page.biases != nullptr) {
      front += _mm512_loadu_ps(page.biases);
      back += _mm512_loadu_ps(page.biases + 16);
    }
    const __m512 step = _mm512_set1_ps(query.step);
    front = _mm512_fmadd_ps(_mm512_maskz_cvtepi32_ps(0xFFFF, _mm512_add_epi32(front_low, front_high)), step, front);
    back = _mm512_fmadd_ps(_mm512_maskz_cvtepi32_ps(0xFFFF, _mm512_add_epi32(back_low, back_high)), step, back);
    const __m512 most = _mm512_set1_ps(limit);
    const uint32_t rows = uint32_t{_mm512_cmp_ps_mask(front, most, _CMP_NGT_UQ)} |
                          uint32_t{_mm512_cmp_ps_mask(back, most, _CMP_NGT_UQ)} << 16;
    if (rows == 0) return false;
    _mm512_storeu_ps(out.bounds.data(), front);
    _mm512_storeu_ps(out.bounds.data() + 16, back);
    out.rows = rows;
    return true;
  }

  [[NEARSIDE_VBMI, gnu::flatten]] static const DirectoryEntry* scan(const ListsView& lists, const NibbleQuery& query,
                                                                    const DirectoryEntry* entry,
                                                                    const DirectoryEntry* end, float limit,
                                                                    PageBounds& out) {
    return scan_pages<Vbmi>(lists, query, entry, end, limit, out);
  }
};

constexpr NibbleKernel kAvx2{1, Avx2::scan};
constexpr NibbleKernel kVbmi{4, Vbmi::scan};

#endif

}  // namespace nibbles
}  // namespace

const NibbleKernel& nibble_kernel([[maybe_unused]] const Kernels& kernels, [[maybe_unused]] const CodeFormat& format) {
#ifdef __x86_64__
  if (&kernels == &kAvx512VnniKernels && format.stored_bytes() % 4 == 0 && __builtin_cpu_supports("avx512vbmi"))
    return nibbles::kVbmi;
  if (&kernels != &kPortableKernels) return nibbles::kAvx2;
#endif
  return nibbles::kPlain;
}

}  // namespace nearside::cpu
