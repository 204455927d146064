// Adding nodes to a Graph, and taking them out.
#pragma once

#include "core/graph/graph_walk.hpp"

namespace nearside {

/// Links the nodes, each of which is in the graph or the next to be appended, with walks that keep `width` candidates.
/// The result does not depend on the number of threads.
void link_nodes(Graph& graph, const NodeSpace& space, std::span<const int64_t> nodes, size_t width);

/// The graph of the nodes in the mask, numbered in order. A node that loses a neighbour chooses again, among its others
/// and the nearest that it reached through lost ones.
Graph keep_nodes(const Graph& graph, const NodeSpace& space, std::span<const uint32_t> mask);

}  // namespace nearside
