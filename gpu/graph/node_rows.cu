#include "gpu/graph/node_rows.hpp"

#include "gpu/device/grid.cuh"
#include "gpu/graph/node_reader.cuh"

namespace nearside::gpu {
namespace {

constexpr float kTopCode = 126;  // One more may be needed to carry a bit of the scale.

/// The bits of the least scale with which `largest` has a code.
__device__ uint32_t scale_bits_for(float largest) {
  const uint32_t step = (__float_as_uint(largest / kTopCode) + (1U << kScaleShift) - 1) >> kScaleShift;
  return min(max(step, kScaleBias), kScaleBias + 255) - kScaleBias;
}

__global__ void pack_nodes_kernel(const __grid_constant__ NodeRows job) {
  const int64_t item = item_of_warp();
  if (item >= job.count) return;
  const NodeVectors& vectors = job.vectors;
  const int words = static_cast<int>(vectors.codes.stride / 4);
  uint32_t* out = static_cast<uint32_t*>(job.out) + item * words;
  if (vectors.coded) {
    const auto* code = reinterpret_cast<const uint32_t*>(vectors.codes.row(job.nodes[item]));
    for (int i = lane_id(); i < words; i += kWarpSize) out[i] = code[i];
    return;
  }

  const float* row = vectors.row(job.nodes[item]);
  const auto offset = [&](int i) { return i < vectors.store.geometry.dim ? row[i] - vectors.centre[i] : 0.0F; };
  float largest = 0;
  for (int i = lane_id(); i < vectors.store.geometry.dim; i += kWarpSize) largest = fmaxf(largest, fabsf(offset(i)));
  const uint32_t bits = scale_bits_for(lanes_max(largest));
  const float inverse = 1 / scale_of(bits);
  for (int word = lane_id(); word < words; word += kWarpSize) {
    uint32_t packed = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float value = fminf(fmaxf(offset(4 * word + j) * inverse, -kTopCode), kTopCode);
      int code = __float2int_rn(value);
      const bool carries_bit = j == 0 && word % 4 == 0 && word < kCodeLineBytes / 4;
      if (carries_bit && ((code ^ (bits >> word / 4)) & 1) != 0) code += value >= static_cast<float>(code) ? 1 : -1;
      packed |= static_cast<uint32_t>(code & 0xFF) << 8 * j;
    }
    out[word] = packed;
  }
}

__global__ void gather_nodes_kernel(const __grid_constant__ NodeRows job) {
  const int64_t item = item_of_warp();
  if (item >= job.count) return;
  float* out = static_cast<float*>(job.out) + item * job.vectors.store.geometry.dim;
  for_each_value(job.vectors, job.nodes[item], [&](int i, float value) { out[i] = value; });
}

__global__ void fingerprints_kernel(const __grid_constant__ NodeRows job) {
  const int64_t item = item_of_warp();
  if (item >= job.count) return;
  uint64_t sum = 0;
  for_each_value(job.vectors, job.nodes[item], [&](int i, float value) { sum += fingerprint_term(value, i); });
  sum = lanes_sum(sum);
  if (lane_id() == 0) static_cast<uint64_t*>(job.out)[item] = sum;
}

struct AtomicMin {
  __device__ uint64_t operator()(uint64_t* address, uint64_t value) const {
    // The word only falls, so a plain read can show that the exchange would change nothing.
    const uint64_t seen = __ldcg(address);
    return seen <= value ? seen : atomicMin(reinterpret_cast<unsigned long long*>(address), value);
  }
};

__global__ void offer_links_kernel(ReverseLinks job) {
  const int64_t item = item_of_thread();
  if (item < job.count * job.kept) job.offer(item / job.kept, static_cast<int>(item % job.kept), AtomicMin());
}

__global__ void accept_links_kernel(ReverseLinks job) {
  if (item_of_thread() < job.count) job.accept(item_of_thread());
}

}  // namespace

void launch_pack_nodes(const KernelQueue& queue, const NodeRows& job) {
  queue.launch(pack_nodes_kernel, warp_each(job.count), job);
}

void launch_gather_nodes(const KernelQueue& queue, const NodeRows& job) {
  queue.launch(gather_nodes_kernel, warp_each(job.count), job);
}

void launch_fingerprints(const KernelQueue& queue, const NodeRows& job) {
  queue.launch(fingerprints_kernel, warp_each(job.count), job);
}

void launch_reverse_links(const KernelQueue& queue, const ReverseLinks& job) {
  queue.runtime.fill(job.offers, 0xFF, sizeof(uint64_t) * job.count * (job.slots - job.kept), queue.stream);
  queue.launch(offer_links_kernel, thread_each(job.count * job.kept), job);
  queue.launch(accept_links_kernel, thread_each(job.count), job);
}

}  // namespace nearside::gpu
