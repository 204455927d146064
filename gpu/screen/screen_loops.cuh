// The two ways to feed and run the tensor cores. Both leave a warp with the products of 16 queries and a tile:
// lane 4g + t holds, at 4j + 2h + e, query 8h + g with slot 8j + 2t + e.
#pragma once

#include <cuda/ptx>

#include "gpu/ptx/barrier.cuh"
#include "gpu/ptx/warp.cuh"
#include "gpu/screen/screen.hpp"

namespace nearside::gpu {

inline constexpr int kWarpgroupWarps = 4;
using Products = int[2 * kGroupRows];

/// mma.sync takes its operands from registers, and shared memory cannot deliver a tile as fast as 16 queries use it up.
/// So a warp takes 16 queries from each of two query tiles. Their products leave no registers for a producer warp.
struct PortableLoop {
  static constexpr MainLoop kLoop = MainLoop::portable;
  static constexpr int kWarpgroups = 2;
  static constexpr int kProducerWarps = 0;
  static constexpr uint32_t kFillArrivals = kWarpSize;
  static constexpr uint32_t kReleaseArrivals = kWarpSize;

  /// Orders the copies that follow after the ordinary accesses to shared memory that came before.
  __device__ static void fence_copies() {}

  /// A warp fills a stage by begin_fill, any copies, and end_fill.
  __device__ static void begin_fill(Barrier, uint32_t) {}

  __device__ static void copy(uint32_t to, const int8_t* from, uint32_t bytes, Barrier, bool /*read_once*/ = false) {
    constexpr uint32_t kRound = 16 * kWarpSize;
    const auto copy_piece = [&](uint32_t shared, const int8_t* global) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(global) : "memory");
    };
    uint32_t at = 16 * lane_id();
    // A test before each copy would take as long as the copy.
#pragma unroll 1
    for (uint32_t bursts = bytes / (kBurstRounds * kRound); bursts > 0; --bursts, at += kBurstRounds * kRound) {
#pragma unroll
      for (uint32_t round = 0; round < kBurstRounds; ++round)
        copy_piece(to + at + round * kRound, from + at + round * kRound);
    }
#pragma unroll 1
    for (; at < bytes; at += kRound) copy_piece(to + at, from + at);
  }

  __device__ static void end_fill(Barrier filled) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(filled.address) : "memory");
  }

  /// The warp may not end while its copies are under way.
  __device__ static void drain() { asm volatile("cp.async.wait_all;" ::: "memory"); }

  /// Adds `steps` times 32 codes to the products of query tiles that lie `gap` bytes apart, or starts them anew.
  template <bool kFirst, int kTiles>
  __device__ static void multiply(Products (&products)[kTiles], uint32_t query_tile, uint32_t gap, uint32_t tile,
                                  int steps) {
    const int lane = lane_id();
    query_tile += (lane / 16 * kQueryTileSize + warp_id() % kWarpgroupWarps * 16 + lane % 16) * kPieceBytes;
    tile += (lane / 8 % 2 * kTileRows + lane / 16 * 8 + lane % 8) * kPieceBytes;
    const auto run = [&](int step, bool anew) {
      uint4 queries[kTiles];
#pragma unroll
      for (int i = 0; i < kTiles; ++i)
        queries[i] = load_matrices(query_tile + i * gap + step * kQueryTileSize * kStepBytes);
#pragma unroll
      for (int j = 0; j < kTileRows / 8; j += 2) {
        const uint4 rows = load_matrices(tile + step * kTileRows * kStepBytes + j * 8 * kPieceBytes);
#pragma unroll
        for (int i = 0; i < kTiles; ++i) {
          multiply_block(products[i] + 4 * j, queries[i], rows.x, rows.y, anew);
          multiply_block(products[i] + 4 * j + 4, queries[i], rows.z, rows.w, anew);
        }
      }
    };
    // Only within straight code do a step's loads overlap the products of the one before.
    if (steps == 4) {
#pragma unroll
      for (int step = 0; step < 4; ++step) run(step, kFirst && step == 0);
    } else if (steps == 2) {
      run(0, kFirst);
      run(1, false);
    } else {
      if (kFirst) run(0, true);
#pragma unroll 1
      for (int step = kFirst ? 1 : 0; step < steps; ++step) run(step, false);
    }
  }

  /// Every lane arrives itself, since racecheck does not order its loads by another lane's arrival.
  __device__ static void release(Barrier emptied) { emptied.arrive(); }

 private:
  static constexpr uint32_t kBurstRounds = 8;

  __device__ static uint4 load_matrices(uint32_t address) {
    uint4 four;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w)
                 : "r"(address)
                 : "memory");
    return four;
  }

  __device__ static void multiply_block(int* sums, const uint4& queries, uint32_t low, uint32_t high, bool anew) {
    if (anew) sums[0] = sums[1] = sums[2] = sums[3] = 0;
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(queries.x), "r"(queries.y), "r"(queries.z), "r"(queries.w), "r"(low), "r"(high));
  }
};

// The operands of a wgmma that adds to the products `p`.
#define NEARSIDE_EIGHT(i)                                                                                     \
  "+r"(p[i]), "+r"(p[i + 1]), "+r"(p[i + 2]), "+r"(p[i + 3]), "+r"(p[i + 4]), "+r"(p[i + 5]), "+r"(p[i + 6]), \
      "+r"(p[i + 7])
#define NEARSIDE_PRODUCTS                                                                           \
  NEARSIDE_EIGHT(0), NEARSIDE_EIGHT(8), NEARSIDE_EIGHT(16), NEARSIDE_EIGHT(24), NEARSIDE_EIGHT(32), \
      NEARSIDE_EIGHT(40), NEARSIDE_EIGHT(48), NEARSIDE_EIGHT(56)
#define NEARSIDE_SUMS                                                               \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"          \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31," \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47," \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}"

struct HopperLoop {
  static constexpr MainLoop kLoop = MainLoop::hopper;
  static constexpr int kWarpgroups = kBlockQueryTiles;
  static constexpr int kProducerWarps = kWarpgroupWarps;  // setmaxnreg acts on whole warpgroups.
  static constexpr uint32_t kFillArrivals = 1;
  static constexpr uint32_t kReleaseArrivals = 1;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // The block starts with 96 registers a thread.
  __device__ static void become_producer() { asm volatile("setmaxnreg.dec.sync.aligned.u32 32;"); }
  __device__ static void become_consumer() { asm volatile("setmaxnreg.inc.sync.aligned.u32 112;"); }
  __device__ static void fence_copies() { cuda::ptx::fence_proxy_async(cuda::ptx::space_shared); }

  __device__ static void begin_fill(Barrier filled, uint32_t bytes) {
    if (lane_id() != 0) return;
    cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta, cuda::ptx::space_shared,
                                         filled.pointer(), bytes);
  }

  __device__ static void copy(uint32_t to, const int8_t* from, uint32_t bytes, Barrier filled, bool read_once = false) {
    if (lane_id() != 0) return;
#define NEARSIDE_BULK_COPY "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    if (read_once) {
      asm volatile(NEARSIDE_BULK_COPY ".L2::cache_hint [%0], [%1], %2, [%3], %4;"
                   :
                   : "r"(to), "l"(from), "r"(bytes), "r"(filled.address), "l"(read_once_policy())
                   : "memory");
    } else {
      asm volatile(NEARSIDE_BULK_COPY " [%0], [%1], %2, [%3];" ::"r"(to), "l"(from), "r"(bytes), "r"(filled.address)
                   : "memory");
    }
#undef NEARSIDE_BULK_COPY
  }

  /// A lane that fell two phases behind lane 0 would wait for ever.
  __device__ static void end_fill(Barrier) { __syncwarp(); }

  /// Returns at once; the products and the stage are in use until awaited.
  __device__ static void multiply(Products& products, uint32_t query_tile, uint32_t tile, int steps, bool first) {
    const auto run = [&](auto count) {
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int step = 0; step < count; ++step) {
        multiply_step(products, describe(query_tile, kQueryTileSize, step), describe(tile, kTileRows, step),
                      step > 0 || !first);
      }
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    };
    if (steps == 4) {
      run(cuda::std::integral_constant<int, 4>{});
    } else if (steps == 2) {
      run(cuda::std::integral_constant<int, 2>{});
    } else if (steps == 3) {
      run(cuda::std::integral_constant<int, 3>{});
    } else {
      run(cuda::std::integral_constant<int, 1>{});
    }
  }

  /// Takes its weight times each penalty off the products, as one more step. There a row's codes all are its penalty,
  /// and those of a query are floor((k - weight) / 32) for k = 0 to 31, which add up to minus the weight.
  __device__ static void weigh(Products& p, const uint32_t (&weight_bits)[2], uint32_t spread) {
    constexpr uint32_t kEach = 0x00080008;  // Two halves, each scaled so that its upper byte is the quotient.
    uint32_t codes[4];
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const uint32_t pair = ((weight_bits[which] & 0x1FFF) + lane_id() % 4 * 8) * kEach + (kEach & 0xFFFF0000);
      codes[which] = __byte_perm(pair, pair + 2 * kEach, 0x7531);
      codes[which + 2] = __byte_perm(pair + 4 * kEach, pair + 6 * kEach, 0x7531);
    }
    asm volatile("wgmma.fence.sync.aligned;"
                 : "+r"(codes[0]), "+r"(codes[1]), "+r"(codes[2]), "+r"(codes[3])::"memory");
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.u8 " NEARSIDE_SUMS ", {%64, %65, %66, %67}, %68, 1;"
                 : NEARSIDE_PRODUCTS
                 : "r"(codes[0]), "r"(codes[1]), "r"(codes[2]), "r"(codes[3]), "l"(describe(spread, 0, 0)));
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  __device__ static void release(Barrier emptied) {
    __syncwarp();
    if (lane_id() == 0) emptied.arrive();
  }

  __device__ static void await_all_but_last() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }

  __device__ static void await_all(Products& products) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (int& product : products) asm volatile("" : "+r"(product)::"memory");
  }

 private:
  /// wgmma descriptor of an unswizzled matrix: blocks of 8 vectors are 128 bytes apart, and pieces `vectors * 16`.
  __device__ static uint64_t describe(uint32_t address, uint32_t vectors, int step) {
    return uint64_t{8} << 32 | ((address >> 4 & 0x3FFF) + (vectors << 16) + step * 2 * vectors);
  }

  __device__ static void multiply_step(Products& p, uint64_t query_tile, uint64_t tile, bool add) {
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %66, 0;"
        "wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 " NEARSIDE_SUMS ", %64, %65, add; }"
        : NEARSIDE_PRODUCTS
        : "l"(query_tile), "l"(tile), "r"(int{add}));
  }
#endif
};

#undef NEARSIDE_SUMS
#undef NEARSIDE_PRODUCTS
#undef NEARSIDE_EIGHT

}  // namespace nearside::gpu
