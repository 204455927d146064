#include <algorithm>
#include <bit>

#include "gpu/graph/walk.hpp"

namespace nearside::gpu {
namespace {

/// A walk takes about this many steps on its last level. With fewer, it scores more nodes in vain.
constexpr uint32_t kSteps = 16;
constexpr uint32_t kMinParents = 4;
/// A walk scores some 20 nodes for each place in its beam. One that the table has forgotten is only scored again.
constexpr uint32_t kVisitedPerPlace = 32;
constexpr uint32_t kMinVisited = 1'024;
constexpr uint32_t kMaxVisited = 4'096;

// From the kernel's __launch_bounds__, and the shared memory that the driver keeps for each block.
constexpr uint32_t kThreadsPerSm = 4 * kMaxWalkThreads;
constexpr size_t kReservedSharedBytes = 1'024;
constexpr uint32_t kMinThreads = 64;

/// A small batch first, so that the card starts while the rest comes up. Then large ones, since each ends in a tail of
/// idle blocks. On an H100, batches of 3,000 took a tenth longer.
constexpr uint32_t kFirstBatch = 2'000;
constexpr uint32_t kLaterBatch = 8'000;

}  // namespace

WalkPlan plan_walk(const GraphView& graph, const Walk& walk, uint32_t k, uint32_t int8_bytes, int64_t queries,
                   const Card& card) {
  WalkPlan plan;
  plan.reranked = int8_bytes > 0 ? static_cast<uint32_t>(std::min<int64_t>(Walk::reranked(k), kMaxBeam)) : k;
  plan.width = std::max(walk.width, plan.reranked);
  plan.descent = std::min(walk.descent_width(), plan.width);
  const auto slots = static_cast<uint32_t>(std::max(graph.base_width, graph.upper_width));
  plan.parents = std::min({std::max(plan.width / kSteps, kMinParents), kMaxParents, kMaxStepLinks / slots});
  plan.step_links = plan.parents * slots;
  plan.visited = std::clamp(std::bit_floor(kVisitedPerPlace * plan.width), kMinVisited, kMaxVisited);
  plan.shared_bytes = int8_bytes + 2 * sizeof(Key) * (plan.width + plan.step_links) + sizeof(uint32_t) * plan.visited;

  // A block is as small as it can be and still fill the card. Small ones wait least at their barriers.
  const auto most_blocks =
      static_cast<uint32_t>(std::max<size_t>(card.shared_bytes / (plan.shared_bytes + kReservedSharedBytes), 1));
  const auto blocks = static_cast<uint32_t>(std::min<int64_t>(most_blocks, ceil_div(queries, card.multiprocessors)));
  plan.threads = std::clamp(std::bit_ceil(kThreadsPerSm / blocks * 3 / 4), kMinThreads, kMaxWalkThreads);
  plan.prefetches_codes = int8_bytes > 0;
  plan.prefetches_links = blocks == 1;
  plan.first_batch = kFirstBatch;
  plan.batch = kLaterBatch;
  return plan;
}

}  // namespace nearside::gpu
