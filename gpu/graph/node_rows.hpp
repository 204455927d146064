// Kernels that read or write whole rows of a graph's nodes, and the format of their int8 copy.
#pragma once

#include "core/links/reverse_links.hpp"
#include "gpu/device/kernel_queue.hpp"

namespace nearside::gpu {

/// A node's int8 copy is whole cache lines, so that a walk pays for one access where d is 128. Its vector is about
/// `centre + scale * codes`. The scale takes no room: its 8 bits are the lowest of every 16th code of the first line.
inline constexpr int kCodeLineBytes = 128;
inline constexpr int kMaxInt8Dim = 4'096;  ///< A walk keeps its query's codes in shared memory.

/// From 2^-32 to 2^32, in four steps to a doubling.
inline constexpr uint32_t kScaleBias = 4 * (127 - 32);
inline constexpr int kScaleShift = 21;
NEARSIDE_ANYWHERE inline float scale_of(uint32_t bits) { return float_of((bits + kScaleBias) << kScaleShift); }

struct NodeRows {
  NodeVectors vectors;
  const int32_t* nodes = nullptr;
  int64_t count = 0;
  void* out = nullptr;
};

/// These do what their namesakes in GraphOperations do.
void launch_pack_nodes(const KernelQueue& queue, const NodeRows& job);
void launch_gather_nodes(const KernelQueue& queue, const NodeRows& job);
void launch_fingerprints(const KernelQueue& queue, const NodeRows& job);
void launch_reverse_links(const KernelQueue& queue, const ReverseLinks& job);

}  // namespace nearside::gpu
