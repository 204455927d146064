// The portable kernels, and the choice among all.
#include "cpu/simd/kernels.hpp"

#include "cpu/simd/code_loops.hpp"
#include "cpu/simd/kernel_loops.hpp"

namespace nearside::cpu {
namespace {

float add_term(Metric metric, float query, float row, float partial) {
  return metric == Metric::l2 ? std::fma(query - row, query - row, partial) : std::fma(query, row, partial);
}

struct Portable {
  static constexpr size_t kDistanceQueries = 1;
  static constexpr size_t kDistanceRows = 1;
  static constexpr size_t kScreenQueries = 1;

  template <Metric M, size_t Queries, size_t RowCount>
  static void distance_tile(int dim, const float* const* queries, const float* const* rows, float* out) {
    *out = ordered_sum<float>(
        dim, [query = *queries, row = *rows](int i, float partial) { return add_term(M, query[i], row[i], partial); });
  }

  static void code_distances(Metric metric, const FieldCodes& rows, const float* query, float* out) {
    for (const uint8_t* code : rows.codes) {
      *out++ = ordered_sum<float>(rows.quantizer.dim, [&](int i, float partial) {
        const float value = decode_value(rows.quantizer, code, i);
        return add_term(metric, query[i], rows.base != nullptr ? value + rows.base[i] : value, partial);
      });
    }
  }

  template <size_t Queries>
  static void screen_tile(const Strip& strip, const ScreenQuery* const* queries, uint32_t* survivors) {
    const ScreenQuery& query = **queries;
    std::array<int32_t, kStripRows> products{};
    const int8_t* codes = strip.codes;
    for (int first = 0; first < strip.groups * kGroup; first += kGroup, codes += kGroupBytes) {
      const int8_t* group = query.codes + first;
      for (size_t row = 0; row < kStripRows; ++row) {
        // Two products fit 16 bits, which lets the compiler use narrow lanes.
        const int8_t* four = codes + row * kGroup;
        products[row] += static_cast<int16_t>(four[0] * group[0] + four[1] * group[1]) +
                         static_cast<int16_t>(four[2] * group[2] + four[3] * group[3]);
      }
    }
    *survivors = 0;
    for (size_t row = 0; row < kStripRows; ++row) {
      const bool dropped = lower_bound(query, *strip.terms, row, products[row]) > query.limit;
      *survivors |= static_cast<uint32_t>(!dropped) << row;
    }
  }
};

}  // namespace

const Kernels kPortableKernels{
    "portable",         kTopCode,     distances_with<Portable>,          screen_with<Portable>, round_to_codes_loop,
    wide_product_loop,  decode_loop,  Portable::code_distances,          nearest_codeword_loop, codeword_products_loop,
    byte_products_loop, hamming_loop, first_near_page_loop<hamming_loop>};

std::span<const Kernels* const> supported_kernels() {
#ifdef __x86_64__
  static constexpr std::array kAll{&kAvx512VnniKernels, &kAvx512Kernels, &kAvx2Kernels, &kPortableKernels};
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 =
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (!avx2) return std::span(kAll).last(1);
  if (!avx512) return std::span(kAll).last(2);
  if (!__builtin_cpu_supports("avx512vnni")) return std::span(kAll).last(3);
#else
  static constexpr std::array kAll{&kPortableKernels};
#endif
  return kAll;
}

}  // namespace nearside::cpu
