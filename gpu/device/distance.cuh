// Float32 distances in the order of core/base/ranking.hpp. Eight adjacent lanes, an octet, hold the 32 partial sums.
#pragma once

#include "core/base/ranking.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

inline constexpr int kOctetLanes = 8;
static_assert(kOctetLanes * 4 == kPartialSums);

template <Metric kMetric>
__device__ float add_term(float query, float row, float sum) {
  if constexpr (kMetric == Metric::l2) return fmaf(query - row, query - row, sum);
  return fmaf(query, row, sum);
}

template <Metric kMetric>
__device__ float4 add_four(const float4& query, const float4& row, const float4& sums) {
  return {add_term<kMetric>(query.x, row.x, sums.x), add_term<kMetric>(query.y, row.y, sums.y),
          add_term<kMetric>(query.z, row.z, sums.z), add_term<kMetric>(query.w, row.w, sums.w)};
}

/// For vectors of up to four dimensions. The sign of a zero may differ, which no key shows.
__device__ inline float short_distance(Metric metric, const float4& query, const float4& row) {
  const auto term = [&](float q, float x) {
    return metric == Metric::l2 ? add_term<Metric::l2>(q, x, 0) : add_term<Metric::inner_product>(q, x, 0);
  };
  return __fadd_rn(__fadd_rn(term(query.x, row.x), term(query.y, row.y)),
                   __fadd_rn(term(query.z, row.z), term(query.w, row.w)));
}

// A vector is an aligned and padded array, or anything with four(i), which gives dimensions i to i + 3.
__device__ inline float4 row_values(const float* row, int i) {
  return __ldcg(reinterpret_cast<const float4*>(row + i));
}
__device__ inline float4 query_values(const float* query, int i) {
  return __ldg(reinterpret_cast<const float4*>(query + i));
}
template <typename Vector>
__device__ auto row_values(const Vector& row, int i) -> decltype(row.four(i)) {
  return row.four(i);
}
template <typename Vector>
__device__ auto query_values(const Vector& query, int i) -> decltype(query.four(i)) {
  return query.four(i);
}

/// By one thread, for a pitch of up to kMaxPitch, where each partial sum has one term at most.
template <int kMaxPitch, typename Row>
__device__ float short_distance(Metric metric, const float* query, const Row& row, int pitch) {
  static_assert(kMaxPitch <= kPartialSums && (kMaxPitch & (kMaxPitch - 1)) == 0);
  float sums[kMaxPitch / 4];
#pragma unroll
  for (int i = 0; i < kMaxPitch; i += 4)
    sums[i / 4] = i < pitch ? short_distance(metric, query_values(query, i), row_values(row, i)) : 0.0F;
#pragma unroll
  for (int gap = 1; gap < kMaxPitch / 4; gap *= 2) {
#pragma unroll
    for (int i = 0; i < kMaxPitch / 4; i += 2 * gap) sums[i] = __fadd_rn(sums[i], sums[i + gap]);
  }
  return sums[0];
}

template <Metric kMetric, int kUnroll, typename Row, typename Query, int kRows, int kQueries>
__device__ void add_terms(const Row (&rows)[kRows], const Query (&queries)[kQueries], int pitch,
                          float4 (&sums)[kRows][kQueries]) {
#pragma unroll kUnroll
  for (int i = 4 * (lane_id() % kOctetLanes); i < pitch; i += kPartialSums) {
    float4 x[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) x[r] = row_values(rows[r], i);
#pragma unroll
    for (int c = 0; c < kQueries; ++c) {
      const float4 q = query_values(queries[c], i);
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r][c] = add_four<kMetric>(q, x[r], sums[r][c]);
    }
  }
}

/// Each octet scores its own rows against its queries; all its lanes get the distances. Whole warps must call it.
/// `kUnroll` times kRows loads are in flight in each thread.
template <int kUnroll, typename Row, typename Query, int kRows, int kQueries>
__device__ void octet_distances(Metric metric, const Row (&rows)[kRows], const Query (&queries)[kQueries], int pitch,
                                float (&distances)[kRows][kQueries]) {
  float4 sums[kRows][kQueries] = {};
  if (metric == Metric::l2) {
    add_terms<Metric::l2, kUnroll>(rows, queries, pitch, sums);
  } else {
    add_terms<Metric::inner_product, kUnroll>(rows, queries, pitch, sums);
  }
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int c = 0; c < kQueries; ++c) {
      const float4 sum = sums[r][c];
      distances[r][c] = lanes_sum<kOctetLanes>((sum.x + sum.y) + (sum.z + sum.w));
    }
  }
}

}  // namespace nearside::gpu
