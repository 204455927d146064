// Rounds a query for a list, multiplies it with a page's signs on tensor cores, and scores single rows.
#pragma once

#include "gpu/ptx/warp.cuh"
#include "gpu/rabitq/rounded_query.hpp"

namespace nearside::gpu {

inline constexpr uint32_t kLowBits = 0x01010101;
inline constexpr int kQuadLanes = 4;

/// With a warp. Both vectors are padded. It writes a RoundedQuery to `out`, and all lanes get the result.
__device__ inline RabitqVisit round_query(const ListsView& lists, uint32_t list, const float* query,
                                          const float* centroid, float distance, uint8_t* out) {
  const int pitch = lists.quantizer.pitch();
  float top = 0;
#pragma unroll 3
  for (int i = 4 * lane_id(); i < pitch; i += 4 * kWarpSize) {
    const float4 q = __ldg(reinterpret_cast<const float4*>(query + i));
    const float4 c = __ldg(reinterpret_cast<const float4*>(centroid + i));
    top = fmaxf(fmaxf(top, fmaxf(fabsf(q.x - c.x), fabsf(q.y - c.y))), fmaxf(fabsf(q.z - c.z), fabsf(q.w - c.w)));
  }
  const RabitqRounding rounding(__uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(top))));
  const RoundedQuery rounded{RabitqPage::of(lists.quantizer).words()};
  const int j = lane_id() % 8;
  RoundedSums sums;
#pragma unroll 2
  for (int word = lane_id() / 8; word < rounded.words; word += kWarpSize / 8) {
    uint32_t coarse = 0;
    uint32_t fine[2] = {};
#pragma unroll
    for (int b = 0; b < 4; ++b) {
      const int i = word * RabitqPage::kWordDims + 8 * b + j;
      const float value = i < pitch ? __ldg(query + i) - __ldg(centroid + i) : 0.0F;
      const int small = rounding.coarse(value);
      const int large = rounding.fine(value);
      sums = {sums.coarse + small, sums.coarse_squares + small * small, sums.fine + large};
      coarse |= (static_cast<uint32_t>(small) << (3 - j % 4) & 0xFF) << 8 * b;
      fine[b / 2] |= (static_cast<uint32_t>(large) & 0xFFFF) << 16 * (b % 2);
    }
    *reinterpret_cast<uint32_t*>(out + RoundedQuery::coarse_offset(word) + j / 4 * 64 + j % 4 * 4) = coarse;
    reinterpret_cast<uint2*>(out + rounded.coarse_bytes())[8 * word + j] = {fine[0], fine[1]};
  }
  sums = {__reduce_add_sync(kAllLanes, sums.coarse), __reduce_add_sync(kAllLanes, sums.coarse_squares),
          __reduce_add_sync(kAllLanes, sums.fine)};
  return RabitqVisit::of(lists, list, distance, rounding, sums);
}

/// With a warp, starts bringing what a scan reads of a page, which may be null, into L2.
__device__ inline void prefetch_signs(const uint8_t* page, int words) {
  if (page != nullptr && lane_id() < 2 + words) {
    prefetch_to_l2(page + lane_id() * RabitqPage::kWordBytes);
  }
}

/// The products that RabitqVisit::bound() takes, of a page with teams of eight queries. Lane 4g + t gives `coarse` for
/// query g of the first team, and gets those of row 4g + r with query 2t + c in `sums[team][r / 2][2 (r % 2) + c]`.
template <int kTeams>
__device__ void multiply_signs(uint8_t* page, int words, const uint8_t* coarse, uint32_t team_bytes,
                               int (&sums)[kTeams][2][4]) {
  constexpr int kInFlight = 3;
  const int t = lane_id() % kQuadLanes;
  const uint4* signs = reinterpret_cast<const uint4*>(RabitqPage::signs(page)) + 8 * t + lane_id() / kQuadLanes;
  coarse += 16 * t;
#pragma unroll 1
  for (int first = 0; first < words; first += kInFlight * RoundedQuery::kStepWords) {
    uint4 rows[kInFlight];
#pragma unroll
    for (int step = 0; step < kInFlight; ++step) {
      const int word = first + step * RoundedQuery::kStepWords;
      rows[step] = word + t < words ? __ldg(signs + 8 * word) : uint4{};
    }
#pragma unroll
    for (int step = 0; step < kInFlight; ++step, coarse += RoundedQuery::kStepBytes) {
      if (first + step * RoundedQuery::kStepWords >= words) break;
      const uint32_t own[4] = {rows[step].x, rows[step].y, rows[step].z, rows[step].w};
#pragma unroll
      for (int team = 0; team < kTeams; ++team) {
        const uint4 low = *reinterpret_cast<const uint4*>(coarse + team * team_bytes);
        const uint4 high = *reinterpret_cast<const uint4*>(coarse + team * team_bytes + 64);
        const uint32_t lows[4] = {low.x, low.y, low.z, low.w};
        const uint32_t highs[4] = {high.x, high.y, high.z, high.w};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const uint32_t mask = kLowBits << i / 2;
          const uint32_t upper = own[i % 2 * 2];
          const uint32_t lower = own[i % 2 * 2 + 1];
          int(&sum)[4] = sums[team][i % 2];
          asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
              "{%0, %1, %2, %3};"
              : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
              : "r"(upper & mask), "r"(lower & mask), "r"(upper >> 4 & mask), "r"(lower >> 4 & mask), "r"(lows[i / 2]),
                "r"(highs[i / 2]));
        }
      }
    }
  }
}

/// Turns eight planes of a word into its eight quartets, by transposing each of their four bytes as 8 x 8 bits.
__device__ inline void planes_to_quartets(uint32_t (&words)[8]) {
#pragma unroll
  for (int gap = 4; gap > 0; gap /= 2) {
    const uint32_t mask = gap == 4 ? 0x0F0F0F0F : gap == 2 ? 0x33333333 : 0x55555555;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if ((i & gap) != 0) continue;
      const uint32_t low = words[i];
      const uint32_t high = words[i + gap];
      words[i] = (low & mask) | (high << gap & ~mask);
      words[i + gap] = (low >> gap & mask) | (high & ~mask);
    }
  }
}

/// Adds the products of four 16-bit values with four unsigned bytes.
__device__ inline int add_quartet(uint32_t first_two, uint32_t last_two, uint32_t bytes, int sum) {
  asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(first_two), "r"(bytes));
  asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(last_two), "r"(bytes));
  return sum;
}

/// Each quad of lanes scores a row of its own against a RoundedQuery. Whole warps must call it.
__device__ inline Key score_row(const ListsView& lists, const RabitqVisit& visit, const uint8_t* query, uint8_t* page,
                                uint32_t row, uint32_t order) {
  const RabitqPage layout = RabitqPage::of(lists.quantizer);
  const RoundedQuery rounded{layout.words()};
  const int extra_bits = layout.code.extra_bits();
  const auto* signs = reinterpret_cast<const uint32_t*>(RabitqPage::signs(page)) + row;
  const uint32_t* rest = layout.rest(page, row) + 1;
  const float add = __ldg(RabitqPage::adds(page) + row);
  const uint32_t scales = __ldg(RabitqPage::scales(page) + row);
  int64_t product = 0;
  int coarse_product = 0;
#pragma unroll 1
  for (int word = lane_id() % kQuadLanes; word < rounded.words; word += kQuadLanes) {
    const uint32_t own = __ldg(signs + word * kPageRows);
    uint32_t extras[8];
#pragma unroll
    for (int bit = 0; bit < 8; ++bit) extras[bit] = bit < extra_bits ? __ldg(rest + word * extra_bits + bit) : 0;
    planes_to_quartets(extras);
    const auto* coarse = reinterpret_cast<const uint4*>(query + RoundedQuery::coarse_offset(word));
    const auto* fine = reinterpret_cast<const uint4*>(query + rounded.coarse_bytes()) + 4 * word;
    int of_signs = 0;
    int of_extras = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 four = coarse[4 * half];
      const uint32_t small[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int j = 4 * half + i;
        const uint4 two = fine[j / 2];
        const uint2 large = j % 2 == 0 ? uint2{two.x, two.y} : uint2{two.z, two.w};
        coarse_product =
            __dp4a(static_cast<int>(own >> 4 * half & kLowBits << i), static_cast<int>(small[i]), coarse_product);
        of_signs = add_quartet(large.x, large.y, own >> j & kLowBits, of_signs);
        of_extras = add_quartet(large.x, large.y, extras[j], of_extras);
      }
    }
    product += of_signs * (1 << extra_bits) + of_extras;
  }
  const float bound = visit.bound(lists.metric, add, layout.sign_scale(scales), layout.error(scales),
                                  lanes_sum<kQuadLanes>(coarse_product));
  return visit.key(lists, page, row, lanes_sum<kQuadLanes>(product), bound, order);
}

/// Starts bringing what score_row() reads, and a scan has not, into L2.
__device__ inline void prefetch_rest(const RabitqPage& layout, uint8_t* page, uint32_t row) {
  const auto* rest = reinterpret_cast<const char*>(layout.rest(page, row));
  for (auto last = static_cast<int>(layout.rest_bytes()) - 1; last > -64 && layout.rest_bytes() > 0; last -= 64) {
    prefetch_to_l2(rest + max(last, 0));
  }
}

}  // namespace nearside::gpu
