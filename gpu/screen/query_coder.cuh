// The query's side of the bound: its codes about a store's centre, and what they lose.
#pragma once

#include <cuda/std/array>

#include "gpu/screen/bound.cuh"
#include "gpu/screen/int8_encoder.cuh"

namespace nearside::gpu {

inline constexpr double kUnderflow = 0x1p-120;  // More than a distance can lose to underflow.

/// Bounds the relative error of a float32 distance: width / 32 + 7 roundings, and one to spare for float64 sums.
__device__ inline double distance_rounding(const Geometry& geometry) {
  return (geometry.width / kPartialSums + 8) * 0x1p-24 * (1 + 0x1p-10);
}

/// With these, a row's score is minus its cost.
__device__ inline QueryBounds unscreened(QueryKind kind) {
  return {.weights = {1, 0, 0, 1, 0}, .kind = kind, .rounding = 0, .offset = 0, .slope = 1};
}

/// Sums each of `terms(query[i], centre[i], spread[i])` over the dimensions, with `kLanes` lanes.
template <int kLanes, typename Terms>
__device__ auto sums_over(const StoreView& store, const float* query, Terms terms) {
  decltype(terms(0.0, 0.0, 0.0)) sums{};
#pragma unroll 8
  for (int i = lane_id() % kLanes; i < store.geometry.dim; i += kLanes) {
    const auto own = terms(double{query[i]}, double{store.centering.centre[i]}, double{store.centering.spread[i]});
#pragma unroll
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += own[j];
  }
#pragma unroll
  for (double& sum : sums) sum = lanes_sum<kLanes>(sum);
  return sums;
}

/// What differs between the metrics, before the query is coded.
struct QueryCentering {
  float weight;      ///< The query is coded as q - weight * centre.
  double squares;    ///< Of that difference.
  double min_scale;  ///< Keeps the weight of a penalty within its limit for ordinary tiles.
  double norm_weight;
  double rounding;
  double offset;
  double slope;
  bool fits;
};

template <int kLanes>
__device__ QueryCentering centre_for_l2(const StoreView& store, const float* query) {
  const double gamma = distance_rounding(store.geometry);
  const auto [squares, spreads, spread_squares] = sums_over<kLanes>(store, query, [](double q, double c, double s) {
    return cuda::std::array{(q - c) * (q - c), s, s * s};
  });
  const double spread = spreads / store.geometry.dim;
  // A few wide dimensions make the rows' lengths, and so their biases, differ far more than the mean spread suggests.
  const double uneven = store.geometry.width <= kNarrowWidth ? sqrt(spread_squares * store.geometry.dim) / 6000 : 0;
  return {.weight = 1,
          .squares = squares,
          .min_scale = max(spread / 64, uneven),
          .norm_weight = 0,
          .rounding = 4 * gamma * squares,
          .offset = 0.5 * (1 - 0x1p-30) * squares - kUnderflow,
          .slope = 0.5 + gamma,
          .fits = max(sqrt(squares), spread) <= kMaxNorm};
}

/// Takes out the query's own share of the centre, so that its length does not matter.
template <int kLanes>
__device__ QueryCentering centre_for_product(const StoreView& store, const float* query) {
  const double gamma = distance_rounding(store.geometry);
  const auto [query_squares, centre_squares, product] = sums_over<kLanes>(store, query, [](double q, double c, double) {
    return cuda::std::array{q * q, c * c, q * c};
  });
  const double length = sqrt(query_squares);
  const double centre = sqrt(centre_squares);
  const float weight = product > 0 ? __double2float_rz(min(product / (centre * centre), 0x1p20)) : 0.0F;
  const auto [squares, spread_squares, bias_squares] =
      sums_over<kLanes>(store, query, [&](double q, double c, double s) {
        return cuda::std::array{(q - weight * c) * (q - weight * c), s * s, c * c * s * s};
      });
  // Where the centre lies along a few wide dimensions, the rows' biases differ far more than its length suggests.
  const bool uneven = store.geometry.width <= kNarrowWidth && spread_squares > 0;
  const double effective_norm = uneven ? max(centre, sqrt(bias_squares * store.geometry.dim / spread_squares)) : centre;
  return {.weight = weight,
          .squares = squares,
          .min_scale = weight * effective_norm * 2 / max_penalty_weight(store.geometry.width),
          .norm_weight = gamma * length,
          .rounding = 2 * gamma * length * centre,
          .offset = -product - gamma * length * centre - kUnderflow,
          .slope = 1,
          .fits = max(length, centre) <= kMaxNorm};
}

template <int kLanes>
__device__ QueryBounds code_query(const StoreView& store, const float* query, int8_t* codes, float* shared) {
  const QueryCentering centered =
      store.metric == Metric::l2 ? centre_for_l2<kLanes>(store, query) : centre_for_product<kLanes>(store, query);
  LaneEncoder<kLanes> encoder(store.geometry, store.centering.centre, shared);
  const float scale =
      scale_for(fmaxf(encoder.largest(query, centered.weight), static_cast<float>(centered.min_scale * kMaxCode)));
  const Coded coded = encoder.write(query, centered.weight, scale, codes, kQueryTileSize * kPieceBytes);
  if (!centered.fits) return unscreened(QueryKind::too_large);
  return {.weights = {.scale = scale,
                      .bias = centered.weight,
                      .bias_per_scale = __fdiv_rd(centered.weight, scale),
                      .norm = rounded_up(coded.error(centered.squares) + centered.norm_weight),
                      .error = rounded_up(sqrt(coded.codes))},
          .kind = QueryKind::ordinary,
          .rounding = static_cast<float>(centered.rounding + 2 * kUnderflow),
          .offset = centered.offset,
          .slope = centered.slope};
}

/// Each run of `kLanes` lanes writes the codes of query `number` of a QueryView, or zeros if it cannot be screened.
/// `finite` is the same for the whole warp.
template <int kLanes = kWarpSize>
__device__ QueryBounds code_or_clear(const StoreView& store, const float* query, bool finite, int8_t* all_codes,
                                     uint32_t number, float* shared) {
  int8_t* codes = all_codes + number / kQueryTileSize * query_tile_code_bytes(store.geometry) +
                  number % kQueryTileSize * kPieceBytes;
  const QueryBounds bounds =
      finite ? code_query<kLanes>(store, query, codes, shared) : unscreened(QueryKind::not_finite);
  __syncwarp();
  if (bounds.kind != QueryKind::ordinary) {
    for (int piece = lane_id() % kLanes; piece < store.geometry.width / kPieceBytes; piece += kLanes) {
      reinterpret_cast<uint4*>(codes)[piece * kQueryTileSize] = {};
    }
  }
  return bounds;
}

}  // namespace nearside::gpu
