// A LinkChoice, with a block for each node. The distances between its candidates are a small matrix product.
#pragma once

#include "core/links/graph_view.hpp"
#include "gpu/device/kernel_queue.hpp"

namespace nearside::gpu {

/// With these, a block's shared memory stays under the 48 KB that need no opting in.
inline constexpr int kMaxLinkCandidates = 224;

/// The members of a LinkChoice, in device memory.
struct ChooseLinks {
  NodeVectors vectors;
  const int32_t* nodes = nullptr;
  uint32_t node_count = 0;
  const int64_t* candidates = nullptr;
  int given = 0;  ///< Of those, for each node.
  int count = 0;  ///< `given`, plus `slots` if the choice revises links.
  const int32_t* names = nullptr;
  const int32_t* rows = nullptr;
  int32_t* links = nullptr;
  int slots = 0;
};

void launch_choose_links(const KernelQueue& queue, const ChooseLinks& job);

}  // namespace nearside::gpu
