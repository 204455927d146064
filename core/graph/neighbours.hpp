// The k-NN graph of some rows, by exact searches: of all the rows, or for many rows of those near each one's cell.
#pragma once

#include "core/graph/graph_context.hpp"

namespace nearside {

/// The neighbours of some of the nodes. A node is usually among its own.
struct NeighbourChunk {
  std::span<const int32_t> rows;   ///< Their indexes among all.
  std::span<const int32_t> nodes;  ///< The nodes themselves.
  std::span<const int32_t> names;  ///< The node for each label; empty if the labels are the nodes.
  const int64_t* labels;           ///< k for each, padded with -1. In the back end's memory, like the next.
  const float* distances;
};

/// Calls visit() until each of the ascending `nodes` has been in one chunk. It reports the stage "neighbours".
///
/// Unless `exact`, k-means cuts many nodes into cells. Each node joins the search of several nearest cells, and looks
/// for its own neighbours in that of the nearest.
void for_each_neighbours(const GraphContext& context, std::span<const int32_t> nodes, int64_t k, bool exact,
                         const std::function<void(const NeighbourChunk&)>& visit);

/// Writes the `k` best other rows of each row to host arrays, padded as a search's results. `distances` may be null.
void make_knn_graph(const std::shared_ptr<Backend>& backend, const Rows& rows, Metric metric, int64_t k, bool exact,
                    float* distances, int64_t* labels, const CallOptions& options);

}  // namespace nearside
