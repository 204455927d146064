#include "gpu/flat/prepare.hpp"

#include <cuda/std/array>

#include "gpu/device/read_row.cuh"
#include "gpu/flat/bound.cuh"
#include "gpu/flat/int8_encoder.cuh"

namespace nearside::gpu {
namespace {

constexpr unsigned kWarps = 4;
constexpr uint32_t kMaxLowLatencyQueries = 2048;
constexpr double kUnderflow = 0x1p-120;  // More than a distance can lose to underflow.

/// Bounds the relative error of a float32 distance: width / 32 + 7 roundings, and one to spare for float64 sums.
__device__ double distance_rounding(const Geometry& geometry) {
  return (geometry.width / kPartialSums + 8) * 0x1p-24 * (1 + 0x1p-10);
}

__device__ QueryBounds unscreened(QueryKind kind) {
  return {.weights = {1, 0, 0, 1, 0}, .kind = kind, .rounding = 0, .offset = 0, .slope = 0};
}

/// Sums each of `terms(query[i], centre[i], spread[i])` over the dimensions.
template <typename Terms>
__device__ auto sums_over(const StoreView& store, const float* query, Terms terms) {
  decltype(terms(0.0, 0.0, 0.0)) sums{};
#pragma unroll 8
  for (int i = lane_id(); i < store.geometry.dim; i += kWarpSize) {
    const auto own = terms(double{query[i]}, double{store.centering.centre[i]}, double{store.centering.spread[i]});
#pragma unroll
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += own[j];
  }
#pragma unroll
  for (double& sum : sums) sum = lanes_sum(sum);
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

__device__ QueryCentering centre_for_l2(const StoreView& store, const float* query) {
  const double gamma = distance_rounding(store.geometry);
  const auto [squares, spreads, spread_squares] = sums_over(store, query, [](double q, double c, double s) {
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
__device__ QueryCentering centre_for_product(const StoreView& store, const float* query) {
  const double gamma = distance_rounding(store.geometry);
  const auto [query_squares, centre_squares, product] = sums_over(store, query, [](double q, double c, double) {
    return cuda::std::array{q * q, c * c, q * c};
  });
  const double length = sqrt(query_squares);
  const double centre = sqrt(centre_squares);
  const float weight = product > 0 ? __double2float_rz(min(product / (centre * centre), 0x1p20)) : 0.0F;
  const auto [squares, spread_squares, bias_squares] = sums_over(store, query, [&](double q, double c, double s) {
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

__device__ QueryBounds code_query(const StoreView& store, const float* query, int8_t* codes, float* shared) {
  const QueryCentering centered =
      store.metric == Metric::l2 ? centre_for_l2(store, query) : centre_for_product(store, query);
  if (!centered.fits) return unscreened(QueryKind::too_large);
  Int8Encoder encoder(store.geometry, store.centering.centre, shared);
  const float scale =
      scale_for(fmaxf(encoder.largest(query, centered.weight), static_cast<float>(centered.min_scale * kMaxCode)));
  const Coded coded = encoder.write(query, centered.weight, scale, codes, kQueryTileSize * kPieceBytes);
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

NEARSIDE_ANYWHERE uint32_t padded_count(const QueryView& queries) {
  return queries.codes != nullptr ? round_up(queries.count, kQueryTileSize) : queries.count;
}

/// Small batches favour registers, for latency; large ones (`kMany`) favour occupancy.
template <bool kMany>
__global__ __launch_bounds__(kWarps* kWarpSize, kMany ? 8 : 4) void prepare_queries_kernel(Prepare prepare) {
  __shared__ __align__(16) float segments[kWarps][kSegmentFloats];
  admit_next_kernel();
  for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < prepare.counter_count; i += gridDim.x * blockDim.x) {
    prepare.counters[i] = 0;
  }
  const QueryView& queries = prepare.queries;
  const Geometry& geometry = prepare.store.geometry;
  const uint32_t query = blockIdx.x * kWarps + warp_id();
  if (query >= padded_count(queries)) return;

  float* vector = queries.vectors + size_t{query} * geometry.pitch;
  const bool finite = query < queries.count && read_row<!kMany>(prepare.source, query, vector, geometry.pitch);
  QueryBounds bounds = unscreened(finite ? QueryKind::ordinary : QueryKind::not_finite);
  if (queries.codes != nullptr) {
    int8_t* codes =
        queries.codes + query / kQueryTileSize * query_tile_code_bytes(geometry) + query % kQueryTileSize * kPieceBytes;
    if (finite) bounds = code_query(prepare.store, vector, codes, segments[warp_id()]);
    if (bounds.kind != QueryKind::ordinary) {
      for (int piece = lane_id(); piece < geometry.width / kPieceBytes; piece += kWarpSize) {
        reinterpret_cast<uint4*>(codes)[piece * kQueryTileSize] = {};
      }
    }
  }
  if (lane_id() == 0) queries.bounds[query] = bounds;
}

// CUDA reports sm_90a and PTX compiled for sm_90 alike, so a kernel that never runs tells them apart by its launch
// bounds. Every kernel file is built for the same architectures, so the answer holds for all.
constexpr int kHopperMark = 64;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kBuildMark = kHopperMark;
#else
constexpr int kBuildMark = 32;
#endif
__global__ __launch_bounds__(kBuildMark) void build_mark_kernel() {}

}  // namespace

void launch_prepare_queries(const KernelQueue& queue, const Prepare& prepare) {
  const LaunchShape shape{ceil_div(padded_count(prepare.queries), kWarps), 1, kWarps * kWarpSize, 0};
  queue.launch(
      prepare.queries.count > kMaxLowLatencyQueries ? prepare_queries_kernel<true> : prepare_queries_kernel<false>,
      shape, prepare);
}

LoadedCode load_first_kernels(Runtime& runtime) {
  runtime.load_kernel(reinterpret_cast<const void*>(prepare_queries_kernel<false>), 0);
  const LoadedKernel mark = runtime.load_kernel(reinterpret_cast<const void*>(build_mark_kernel), 0);
  return {.hopper_loop = mark.max_threads == kHopperMark, .early_launch = mark.ptx_architecture >= 90};
}

}  // namespace nearside::gpu
