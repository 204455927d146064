#pragma once

#include <cuda_fp16.h>

#include "core/base/rows.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

struct Bfloat16 {
  uint16_t bits;
  __device__ explicit operator float() const { return __uint_as_float(uint32_t{bits} << 16); }
};

/// A lane has `kInFlight` loads under way at once, since the source may be host memory, a microsecond away.
template <int kInFlight, typename T>
__device__ bool convert_row(const T* from, int dim, float* to, int pitch) {
  bool finite = true;
  for (int first = lane_id(); first < pitch; first += kInFlight * kWarpSize) {
    float values[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const int i = first + j * kWarpSize;
      values[j] = i < dim ? static_cast<float>(from[i]) : 0.0F;
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const int i = first + j * kWarpSize;
      if (i < pitch) to[i] = values[j];
      finite &= isfinite(values[j]);
    }
  }
  return __all_sync(kAllLanes, finite);
}

__device__ inline void scale_to_unit_length(float* row, int dim) {
  double squares = 0;
  for (int i = lane_id(); i < dim; i += kWarpSize) squares = fma(double{row[i]}, double{row[i]}, squares);
  squares = lanes_sum(squares);
  if (squares == 0) return;
  const double factor = 1 / sqrt(squares);
  for (int i = lane_id(); i < dim; i += kWarpSize) row[i] = static_cast<float>(row[i] * factor);
}

/// A warp turns a caller's row into `pitch` floats; lane l writes elements l, l + 32, ... False if one is not finite.
/// `kLowLatency` spends registers to read a long row sooner.
template <bool kLowLatency = false>
__device__ bool read_row(const Rows& rows, int64_t index, float* to, int pitch) {
  if (rows.element == Element::bit) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(rows.row(index));
    for (int i = lane_id(); i < pitch; i += kWarpSize) to[i] = i < rows.dim && (bytes[i / 8] >> i % 8 & 1) != 0 ? 1 : 0;
    return true;
  }
  const auto convert = [&](auto element) {
    const auto* from = reinterpret_cast<const decltype(element)*>(rows.row(index));
    if constexpr (kLowLatency && sizeof element == sizeof(float)) {
      if (rows.dim > 8 * kWarpSize) return convert_row<32>(from, rows.dim, to, pitch);
    }
    return convert_row<8>(from, rows.dim, to, pitch);
  };
  const bool finite = rows.element == Element::f32    ? convert(float{})
                      : rows.element == Element::f16  ? convert(__half{})
                      : rows.element == Element::bf16 ? convert(Bfloat16{})
                      : rows.element == Element::i8   ? convert(int8_t{})
                                                      : convert(uint8_t{});
  if (finite && rows.unit_length) scale_to_unit_length(to, rows.dim);
  return finite;
}

}  // namespace nearside::gpu
