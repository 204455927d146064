// Adding nodes to a Graph, and taking them out. The results depend neither on the number of threads nor on when the
// graph was compacted.
#pragma once

#include "core/graph/graph_context.hpp"

namespace nearside {

/// Links distinct nodes, each of which is dead or among the next to be appended. Many nodes are not linked one batch
/// after another: the whole graph is built anew, or as much of it as memory allows.
void link_nodes(Graph& graph, const GraphContext& context, std::span<const int32_t> nodes);

/// Takes distinct live nodes out, in time by their number. Their vectors are not read.
///
/// The nodes nearby that link to one of them choose again, among their other links and those of the lost ones.
void unlink_nodes(Graph& graph, const GraphContext& context, std::span<const int32_t> nodes);

/// Lets nodes search for themselves, a sample first. Where a walk goes astray, its end gets a link to the node.
void link_unreached(Graph& graph, const GraphContext& context);

}  // namespace nearside
