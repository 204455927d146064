#pragma once

#include "core/links/graph_view.hpp"
#include "core/quantize/codecs.hpp"
#include "gpu/ptx/warp.cuh"

namespace nearside::gpu {

/// The vector of one node, as octet_distances() takes it.
template <bool kCoded>
class NodeReader;

template <>
class NodeReader<false> {
 public:
  NodeReader() = default;
  __device__ NodeReader(const NodeVectors& vectors, int32_t node) : row_(vectors.row(node)) {}
  __device__ float4 four(int i) const { return __ldg(reinterpret_cast<const float4*>(row_ + i)); }

 private:
  const float* row_;
};

/// Not inlined, since it holds every codec.
__device__ __noinline__ inline float4 decode_four(const QuantizerView& quantizer, const uint8_t* code, int i) {
  return visit_codec(quantizer.kind, [&](auto codec) {
    const auto value = [&](int j) { return j < quantizer.dim ? codec.decode(quantizer, code, j) : 0.0F; };
    return float4{value(i), value(i + 1), value(i + 2), value(i + 3)};
  });
}

template <>
class NodeReader<true> {
 public:
  NodeReader() = default;
  __device__ NodeReader(const NodeVectors& vectors, int32_t node)
      : quantizer_(&vectors.quantizer), code_(vectors.codes.row(node)) {}
  __device__ float4 four(int i) const { return decode_four(*quantizer_, code_, i); }

 private:
  const QuantizerView* quantizer_;
  const uint8_t* code_;
};

/// Calls visit(i, value) for each dimension of a node's vector, spread over the lanes of a warp.
template <typename Visit>
__device__ void for_each_value(const NodeVectors& vectors, int32_t node, Visit visit) {
  const int dim = vectors.store.geometry.dim;
  if (!vectors.coded) {
    const float* row = vectors.row(node);
#pragma unroll 4
    for (int i = lane_id(); i < dim; i += kWarpSize) visit(i, __ldg(row + i));
    return;
  }
  const uint8_t* code = vectors.codes.row(node);
  for (int i = lane_id(); i < dim; i += kWarpSize) visit(i, decode_value(vectors.quantizer, code, i));
}

}  // namespace nearside::gpu
