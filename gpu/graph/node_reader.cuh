#pragma once

#include "core/links/graph_view.hpp"
#include "core/quantize/codecs.hpp"
#include "core/quantize/rabitq_code.hpp"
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

/// The code is aligned, and its tail leaves room to load a word past its end.
__device__ inline float4 decode_rabitq_four(const NodeVectors& vectors, const uint8_t* code, int i) {
  const RabitqCode layout = RabitqCode::of(vectors.quantizer);
  const int first_bit = 8 * layout.extra_begin() + i * layout.extra_bits();
  const uint32_t* words = reinterpret_cast<const uint32_t*>(code) + first_bit / 32;
  const auto extras = static_cast<uint32_t>((uint64_t{words[1]} << 32 | words[0]) >> first_bit % 32);
  const uint32_t signs = code[i / 8] >> i % 8;
  const float step = vectors.codes.tail(code).step;
  const float4 centre = __ldg(reinterpret_cast<const float4*>(vectors.centre + i));
  const auto value = [&](int j, float base) {
    const int level = layout.odd_level(signs >> j, extras >> j * layout.extra_bits());
    return i + j < layout.dim ? fmaf(static_cast<float>(level), step, base) : 0.0F;
  };
  return {value(0, centre.x), value(1, centre.y), value(2, centre.z), value(3, centre.w)};
}

/// Not inlined, since it holds every codec. `i` is a multiple of four.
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
      : vectors_(&vectors), code_(vectors.codes.row(node)) {}
  __device__ float4 four(int i) const {
    return is_rabitq(vectors_->quantizer) ? decode_rabitq_four(*vectors_, code_, i)
                                          : decode_four(vectors_->quantizer, code_, i);
  }

 private:
  const NodeVectors* vectors_;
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
  const NodeReader<true> reader(vectors, node);
  for (int i = 4 * lane_id(); i < dim; i += 4 * kWarpSize) {
    const float4 four = reader.four(i);
    visit(i, four.x);
    if (i + 1 < dim) visit(i + 1, four.y);
    if (i + 2 < dim) visit(i + 2, four.z);
    if (i + 3 < dim) visit(i + 3, four.w);
  }
}

}  // namespace nearside::gpu
