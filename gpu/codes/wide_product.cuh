// wgmma of 64 query lines by 256 row lines, both in shared memory under the 128-byte swizzle. Only for sm_90a.
#pragma once

#include "gpu/codes/code_search.hpp"

namespace nearside::gpu {

/// Lane 4g + t of warp w holds, at 4j + 2h + e, the product of query line 16w + 8h + g with row line 8j + 2t + e. It is
/// a float32, or for bytes an integer.
using WideProducts = uint32_t[kStripRows / 2];

#define NEARSIDE_4(i) "+r"(p[i]), "+r"(p[i + 1]), "+r"(p[i + 2]), "+r"(p[i + 3])
#define NEARSIDE_16(i) NEARSIDE_4(i), NEARSIDE_4(i + 4), NEARSIDE_4(i + 8), NEARSIDE_4(i + 12)
#define NEARSIDE_64(i) NEARSIDE_16(i), NEARSIDE_16(i + 16), NEARSIDE_16(i + 32), NEARSIDE_16(i + 48)
#define NEARSIDE_SUMS                                                               \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"          \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31," \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47," \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}"
#define NEARSIDE_WGMMA(types, options)                                                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128" types " " NEARSIDE_SUMS ", %64, %65, %66" options ";" \
               : NEARSIDE_64(0)                                                                             \
               : "l"(queries), "l"(rows), "n"(int{kAdd}))

/// For 128 row lines: ptxas refuses an instruction of 256 in a block that starts with 128 registers a thread.
template <CodeElement kElement, bool kAdd>
__device__ void multiply_half(uint32_t* p, uint64_t queries, uint64_t rows) {
  if constexpr (kElement == CodeElement::f16) NEARSIDE_WGMMA("k16.f32.f16.f16", ", 1, 1, 0, 0");
  if constexpr (kElement == CodeElement::bf16) NEARSIDE_WGMMA("k16.f32.bf16.bf16", ", 1, 1, 0, 0");
  if constexpr (kElement == CodeElement::byte) NEARSIDE_WGMMA("k32.s32.s8.u8", "");
}

/// Adds the products of one stage's lines to `p`, or with `kFirst` starts them anew. Both addresses are multiples of
/// 1,024. It returns at once; the products and the stage are in use until awaited.
template <CodeElement kElement, bool kFirst>
__device__ void multiply_lines(WideProducts& p, uint32_t queries, uint32_t rows) {
  const auto describe = [](uint32_t address, uint32_t offset) {
    constexpr uint64_t kSwizzled = uint64_t{1} << 62 | uint64_t{8 * kLineBytes >> 4} << 32;  // Groups of 8 lines.
    return kSwizzled | (((address >> 4 & 0x3FFF) | 1 << 16) + (offset >> 4));
  };
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (uint32_t at = 0; at < kLineBytes; at += kStepBytes) {
#pragma unroll
    for (uint32_t half = 0; half < 2; ++half) {
      const uint64_t own = describe(rows, half * kStripRows / 2 * kLineBytes + at);
      if (kFirst && at == 0) {
        multiply_half<kElement, false>(p + 64 * half, describe(queries, at), own);
      } else {
        multiply_half<kElement, true>(p + 64 * half, describe(queries, at), own);
      }
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

__device__ inline void await_products(WideProducts& p) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : NEARSIDE_64(0), NEARSIDE_64(64)::"memory");
}

#undef NEARSIDE_WGMMA
#undef NEARSIDE_SUMS
#undef NEARSIDE_64
#undef NEARSIDE_16
#undef NEARSIDE_4

}  // namespace nearside::gpu
