// A Walk, with a block for each query. Each step expands several of the best open nodes at once.
//
// Over float32 rows it scores their int8 copy, and then re-ranks the best in float32. If that shows the codes to be too
// coarse for the query's neighbourhood, the block walks again over the float32 rows.
#pragma once

#include "core/links/graph_view.hpp"
#include "gpu/device/card.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

inline constexpr uint32_t kMaxBeam = 1'024;
inline constexpr uint32_t kMaxParents = 8;
inline constexpr uint32_t kMaxWalkThreads = 256;
/// Of a graph, whose nodes must have fewer links than kMaxLinkCandidates.
inline constexpr int kMaxGpuDegree = 64;
inline constexpr uint32_t kMaxStepLinks = 512;

/// The first four settle the results. They do not depend on the number of queries, so neither does an answer.
struct WalkPlan {
  uint32_t width = 0;     ///< Of the beam.
  uint32_t reranked = 0;  ///< At most the width.
  uint32_t parents = 0;   ///< Nodes that a step expands.
  uint32_t descent = 0;   ///< The width of the beam above the last level.
  uint32_t step_links = 0;
  uint32_t visited = 0;  ///< Entries of the table of nodes that have been scored. A power of two.
  uint32_t threads = 0;
  bool prefetches_codes = false;  ///< As soon as a link to them is read.
  bool prefetches_links = false;  ///< Of each node that enters the beam.
  size_t shared_bytes = 0;
  uint32_t first_batch = 0;
  uint32_t batch = 0;
};

/// `k` is at most kMaxBeam. `int8_bytes` is 0 if there is no int8 copy.
WalkPlan plan_walk(const GraphView& graph, const Walk& walk, uint32_t k, uint32_t int8_bytes, int64_t queries,
                   const Card& card);

struct WalkJob {
  GraphView graph;
  NodeVectors vectors;
  Walk walk;
  WalkPlan plan = {};
  uint32_t k = 0;
  Rows source = {};
  QueryView queries = {};  ///< Its count and masks. The kernel writes the vectors.
  ResultView results = {};
  uint64_t* statistics = nullptr;
};

void launch_walk(const KernelQueue& queue, const WalkJob& job);

}  // namespace nearside::gpu
