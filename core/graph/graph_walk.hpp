// Searching a Graph, and choosing the links of its nodes.
#pragma once

#include <vector>

#include "core/backend/operations.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "core/graph/graph.hpp"

namespace nearside {

/// The vectors of a graph's nodes, on the host. Each thread needs its own copy.
struct NodeSpace {
  const HostMath& math;
  const StoreView& rows;  ///< It can be read by key.
  CallOptions options;
  mutable size_t unchecked = 0;  ///< The products since the deadline was last checked.

  const float* vector(int32_t node) const { return rows.row(rows.slot(node)); }
  /// Every walk and choice of links spends its time here, so this is where they meet their deadline.
  std::vector<Key> keys(const float* query, std::span<const int32_t> nodes) const;
};

/// Calls task(i, NodeSpace) for each number below `count`, and checks the deadline before each.
template <typename Task>
void for_each_in_parallel(size_t count, const NodeSpace& space, const Task& task) {
  parallel_for(static_cast<int64_t>(count), [&](int64_t i) {
    const DefaultFloatMode mode;
    space.options.check_deadline();
    task(static_cast<size_t>(i), NodeSpace(space));
  });
}

/// The best `width` nodes that a walk on one level finds from `starts`, best first. It passes through the nodes that
/// `mask` leaves out, and goes on until it has enough others.
std::vector<Key> walk_level(const Graph& graph, const NodeSpace& space, const float* query, std::span<const Key> starts,
                            int level, size_t width, const uint32_t* mask = nullptr);

/// Where a walk on `level` starts, after a greedy descent from the entry node.
std::vector<Key> descend(const Graph& graph, const NodeSpace& space, const float* query, int level);

/// Fills the slots with candidates, best first. If they do not all fit, it skips each that is nearer to one already
/// taken than to the node, so that links lead in all directions.
void choose_links(const NodeSpace& space, int32_t node, std::vector<int32_t> candidates, std::span<int32_t> slots);

}  // namespace nearside
