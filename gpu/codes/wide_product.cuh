// wgmma of 64 lines by 256, both in shared memory under the 128-byte swizzle. Only for sm_90a.
#pragma once

#include "gpu/codes/code_search.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

/// Lane 4g + t of warp w holds, at 4j + 2h + e, the product of query line 16w + 8h + g with row line 8j + 2t + e. It is
/// a float32, or for bytes an integer.
using WideProducts = uint32_t[kStripRows / 2];

#define NEARSIDE_4(i) "+r"(p[i]), "+r"(p[i + 1]), "+r"(p[i + 2]), "+r"(p[i + 3])
#define NEARSIDE_16(i) NEARSIDE_4(i), NEARSIDE_4(i + 4), NEARSIDE_4(i + 8), NEARSIDE_4(i + 12)
#define NEARSIDE_64(i) NEARSIDE_16(i), NEARSIDE_16(i + 16), NEARSIDE_16(i + 32), NEARSIDE_16(i + 48)
#define NEARSIDE_SUMS                                                                           \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"                      \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31,"             \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47,"             \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63,"             \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79,"             \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95,"             \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111," \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}"
#define NEARSIDE_WGMMA(types, options)                                                                 \
  asm volatile(                                                                                        \
      "{ .reg .pred add; setp.ne.b32 add, %130, 0;"                                                    \
      "wgmma.mma_async.sync.aligned.m64n256" types " " NEARSIDE_SUMS ", %128, %129, add" options "; }" \
      : NEARSIDE_64(0), NEARSIDE_64(64)                                                                \
      : "l"(describe(queries, step)), "l"(describe(rows, step)), "r"(int{step > 0 || !first}))

#define NEARSIDE_HALF                                                               \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"          \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31," \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47," \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}"
#define NEARSIDE_RS(types, options)                                                                                   \
  asm volatile(                                                                                                       \
      "{ .reg .pred add; setp.ne.b32 add, %69, 0;"                                                                    \
      "wgmma.mma_async.sync.aligned.m64n128" types " " NEARSIDE_HALF ", {%64, %65, %66, %67}, %68, add" options "; }" \
      : NEARSIDE_64(64 * which)                                                                                       \
      : "r"(a[step].x), "r"(a[step].y), "r"(a[step].z), "r"(a[step].w), "l"(describe(rows, step) + which * 1024),     \
        "r"(1))
#define NEARSIDE_SS(types, options)                                                                  \
  asm volatile(                                                                                      \
      "{ .reg .pred add; setp.ne.b32 add, %66, 0;"                                                   \
      "wgmma.mma_async.sync.aligned.m64n128" types " " NEARSIDE_HALF ", %64, %65, add" options "; }" \
      : NEARSIDE_64(64 * which)                                                                      \
      : "l"(describe(queries, step)), "l"(describe(rows, step) + which * 1024), "r"(1))

/// Adds the products of one stage's lines to `p`, or with `first` starts them anew. Both addresses are multiples of
/// 1,024. It returns at once; the products and the stage are in use until awaited.
template <CodeElement kElement, int kMode>
__device__ void multiply_lines(WideProducts& p, uint32_t queries, uint32_t rows, bool first) {
  const auto describe = [](uint32_t address, int step) {
    constexpr uint64_t kSwizzled = uint64_t{1} << 62 | uint64_t{8 * kLineBytes >> 4} << 32;  // Groups of 8 lines.
    return kSwizzled | (((address >> 4 & 0x3FFF) | 1 << 16) + step * (kStepBytes >> 4));
  };
  uint4 a[4];
  const uint32_t own = queries + swizzled(warp_id() % 4 * 16 + lane_id() % 16, lane_id() / 16 * 16);
  if (kMode != 0) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < kLineBytes / kStepBytes; ++step) {
    if constexpr (kMode == 0) {
      if (step > 0) asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a[step].x), "=r"(a[step].y), "=r"(a[step].z), "=r"(a[step].w)
                   : "r"(own ^ step * kStepBytes)
                   : "memory");
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      if constexpr (kMode == 0 && kElement == CodeElement::f16) NEARSIDE_RS("k16.f32.f16.f16", ", 1, 1, 0");
      if constexpr (kMode == 0 && kElement == CodeElement::bf16) NEARSIDE_RS("k16.f32.bf16.bf16", ", 1, 1, 0");
      if constexpr (kMode == 0 && kElement == CodeElement::byte) NEARSIDE_RS("k32.s32.s8.u8", "");
      if constexpr (kMode == 1) NEARSIDE_SS("k16.f32.f16.f16", ", 1, 1, 0, 0");
    }
    if constexpr (kMode >= 2 && kElement == CodeElement::f16) NEARSIDE_WGMMA("k16.f32.f16.f16", ", 1, 1, 0, 0");
    if constexpr (kMode >= 2 && kElement == CodeElement::bf16) NEARSIDE_WGMMA("k16.f32.bf16.bf16", ", 1, 1, 0, 0");
    if constexpr (kMode >= 2 && kElement == CodeElement::byte) NEARSIDE_WGMMA("k32.s32.s8.u8", "");
    if (kMode == 0) asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }
  if (kMode != 0) asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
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
