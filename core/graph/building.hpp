// Making the links of many nodes at once, a level at a time.
#pragma once

#include "core/base/random.hpp"
#include "core/graph/graph_context.hpp"

namespace nearside {

/// A node reaches each next level with a chance of one in M.
uint8_t draw_height(const Graph& graph, Random& random);

/// A graph with the levels and the room of `shape`, and `end` nodes, of which the ascending `nodes` are live.
///
/// On each level, a node chooses links among its nearest neighbours, and then gives about half of its slots to the
/// nodes that chose it. A row that equals an earlier one is only put behind that on the ring.
Graph build_graph(const Graph& shape, int32_t end, std::span<const int32_t> nodes, const GraphContext& context);

/// Replaces the upper levels of a graph that has only a base, as CAGRA makes it, and gives it an entry node.
void build_upper_levels(Graph& graph, const GraphContext& context);

/// Appends the nodes of a compact graph with the same levels. Both have rings and live nodes. Each node chooses again
/// among its links and its neighbours in the other graph.
void merge_graphs(Graph& graph, const Graph& other, const GraphContext& context);

}  // namespace nearside
