// The int8 copy of a page, and the bound that it gives. Proof: docs/exactness.md, "The list scan".
#pragma once

#include <algorithm>

#include "gpu/ivf/list_search.hpp"
#include "gpu/screen/int8_encoder.cuh"

namespace nearside::gpu {

inline constexpr uint32_t kErrorBits = 0xFFF;  ///< The bits of a float that scale_for() leaves zero.
inline constexpr float kErrorUnit = 0x1p-6F;   ///< Of the number in those bits, in units of the scale.
inline constexpr uint32_t kStepStride = kPageRows * kInt8Step;

/// The rows' biases, their scales, and their codes as [step][row][kInt8Step].
struct Int8Page {
  uint8_t* data;

  __device__ float* biases() const { return reinterpret_cast<float*>(data); }
  /// Each is a float with the row's error in kErrorBits.
  __device__ uint32_t* scales() const { return reinterpret_cast<uint32_t*>(data) + kPageRows; }
  __device__ uint8_t* codes() const { return data + 2 * sizeof(float) * kPageRows; }
  /// Dimensions i to i + 3 of a row, for a multiple of 4.
  __device__ uint32_t& four(uint32_t row, int i) const {
    return *reinterpret_cast<uint32_t*>(codes() + i / kInt8Step * kStepStride + row * kInt8Step + i % kInt8Step);
  }
};

/// A grid that gives each item a warp and `floats` of shared memory.
inline LaunchShape warps_with_floats(size_t items, int floats) {
  const size_t bytes = sizeof(float) * floats;
  const size_t warps = std::clamp<size_t>((size_t{48} << 10) / std::max<size_t>(bytes, 1), 1, 4);
  return {static_cast<unsigned>(ceil_div(items, warps)), 1, static_cast<unsigned>(warps * kWarpSize),
          static_cast<unsigned>(warps * bytes)};
}
__device__ inline size_t item_with_floats() { return size_t{blockIdx.x} * (blockDim.x / kWarpSize) + warp_id(); }
__device__ inline float* floats_of_warp(int floats) {
  extern __shared__ float4 warp_floats[];
  return reinterpret_cast<float*>(warp_floats) + warp_id() * floats;
}

/// With a warp, rotates `vector - weight * centre` into `width` floats of shared memory, where `vector` may lie itself.
/// Returns the largest magnitude.
__device__ inline float rotate_into(float* shared, const float* vector, const float* centre, float weight, int dim,
                                    int width) {
  float most = 0;
  for (int first = 0; first < width; first += kSegmentFloats) {
    // An encoder of one segment leaves it rotated in the memory that it is given.
    const Geometry segment{dim - first, 0, min(width - first, kSegmentFloats)};
    most = fmaxf(most, Int8Encoder(segment, centre + first, shared + first).largest(vector + first, weight));
  }
  return most;
}

/// With a warp and 2 * `width` floats of shared memory, whose start may hold `x`, writes a row's copy. For a product,
/// `takes_share` says whether the centroid has an inverse norm. Returns the squared distance to the centroid.
__device__ inline double write_int8_row(const ListsView& lists, int width, const float* x, const float* centroid,
                                        bool takes_share, Int8Page page, uint32_t row, float* shared) {
  const int dim = lists.quantizer.dim;
  const bool l2 = lists.metric == Metric::l2;
  double squares = 0;
  double along = 0;
  double centroid_squares = 0;
  for (int i = lane_id(); i < dim; i += kWarpSize) {
    const double centre = centroid[i];
    const double offset = x[i] - centre;
    squares += offset * offset;
    along += offset * centre;
    centroid_squares += centre * centre;
  }
  squares = lanes_sum(squares);
  const double inverse_squares = takes_share ? 1 / lanes_sum(centroid_squares) : 0;
  const float weight = takes_share ? static_cast<float>(1 + lanes_sum(along) * inverse_squares) : 1.0F;
  const float scale = scale_for(rotate_into(shared, x, centroid, weight, dim, width));
  const float* axis = shared + width;
  rotate_into(shared + width, centroid, lists.origin, 1, dim, width);

  const float inverse = 1 / scale;
  float lost_squares = 0;  // In units of the scale.
  double across = 0;
  for (int i = 4 * lane_id(); i < width; i += 4 * kWarpSize) {
    uint32_t packed = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float code = rintf(shared[i + j] * inverse);
      const float lost = fmaf(-code, scale, shared[i + j]);
      lost_squares = fmaf(lost * inverse, lost * inverse, lost_squares);
      across += double{axis[i + j]} * (l2 ? code * scale : lost);
      packed |= (static_cast<uint32_t>(__float2int_rn(code)) & 0xFF) << 8 * j;
    }
    page.four(row, i) = packed;
  }
  across = lanes_sum(across);
  // One unit more covers the rotation's rounding, and that of the sum.
  const uint32_t error = min(__float2uint_ru(sqrtf(lanes_sum(lost_squares)) / kErrorUnit + 1), kErrorBits);
  if (lane_id() == 0) {
    page.biases()[row] = static_cast<float>(l2 ? squares + 2 * across : weight - 1.0 + across * inverse_squares);
    page.scales()[row] = __float_as_uint(scale) | error;
  }
  return squares;
}

/// With a warp.
__device__ inline void copy_int8_row(int width, Int8Page from, uint32_t from_row, Int8Page to, uint32_t to_row) {
  for (int i = 4 * lane_id(); i < width; i += 4 * kWarpSize) to.four(to_row, i) = from.four(from_row, i);
  if (lane_id() != 0) return;
  to.biases()[to_row] = from.biases()[from_row];
  to.scales()[to_row] = from.scales()[from_row];
}

/// With a warp and `search.int8.width` floats of shared memory. `length` is at least that of query - origin.
__device__ inline void write_int8_query(const ListSearch& search, uint32_t query, float length, float* shared) {
  constexpr float kMaxQueryCode = 32'000;
  const int width = search.int8.width;
  const float root = sqrtf(static_cast<float>(width));
  const float most =
      rotate_into(shared, search.vector(query), search.lists.origin, 1, search.lists.quantizer.dim, width);
  // The second term keeps the integer product with any row below 2^31.
  const float scale = fmaxf(most / kMaxQueryCode, length * root * (kMaxCode * 0x1p-30F));
  const float inverse = 1 / scale;
  auto* words = reinterpret_cast<uint2*>(search.planes + size_t{query} * search.int8.query_bytes());
  for (int i = 4 * lane_id(); i < width; i += 4 * kWarpSize) {
    uint2 planes{};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const auto code = static_cast<uint32_t>(__float2int_rn(shared[i + j] * inverse));
      planes.x |= ((code + 128) >> 8 & 0xFF) << 8 * j;
      planes.y |= (code & 0xFF) << 8 * j;
    }
    words[i / 4] = planes;
  }
  const float error = 1.25F * (0.51F * root * (scale / length) + 0x1p-19F);
  if (lane_id() == 0) search.int8_queries[query] = {scale, length, ListBound::of(search.lists, length, error)};
}

/// The product of a row's codes with a query's, from those with its planes. Only the total is sure to fit.
__device__ inline int join_planes(int high, int low) {
  return static_cast<int>(static_cast<uint32_t>(high) * 256 + static_cast<uint32_t>(low));
}

/// The side of the bound that belongs to one query in one list. A row's cost is at least ListBound::floor() plus
/// value().
struct Int8Side {
  float per_product;
  float per_error;
  float per_bias;

  /// `distance` is the float32 one from the query to the centroid of `list`.
  __device__ static Int8Side of(const ListSearch& search, const Int8Query& query, uint32_t list, float distance) {
    const float widened = 1 + ListBound::relative_rounding(search.lists.quantizer.dim);
    if (search.lists.metric == Metric::l2) {
      return {-2 * query.scale, -2 * kErrorUnit * sqrtf(fmaf(distance, widened, 0x1p-120F)), 1};
    }
    const float* inverse_norms = search.int8.inverse_norms;
    const float along = inverse_norms != nullptr ? distance * __ldg(inverse_norms + list % search.stored_lists()) : 0;
    return {-query.scale, -kErrorUnit * sqrtf(fmaf(-along, along, query.length * query.length * widened)), -distance};
  }

  /// `error` is at least the number in the row's kErrorBits. A scale and a bias of 0 give +0.
  __device__ float value(int product, float scale, float error, float bias) const {
    return fmaf(scale, fmaf(static_cast<float>(product), per_product, per_error * error), fmaf(per_bias, bias, 0.0F));
  }
};

}  // namespace nearside::gpu
