#pragma once

#include "core/links/graph_operations.hpp"

namespace nearside {

/// What building or changing a graph works with.
struct GraphContext {
  Backend& backend;
  NodeVectors vectors;
  CallOptions options;  ///< With no stream.
  int ef_construction = 0;

  GraphOperations& operations() const { return backend.graphs(); }
  GraphLimits limits() const { return operations().limits(); }
  int dim() const { return vectors.store.geometry.dim; }

  /// The `k` best nodes that a walk on `level` finds for each of `nodes`, padded with -1. See Walk for `descent`.
  std::vector<int64_t> find(Graph& graph, std::span<const int32_t> nodes, int level, int k, uint32_t descent = 0) const;
  /// Appends the candidates of the node with that index. They may repeat.
  using Candidates = std::function<void(int64_t, std::vector<int32_t>&)>;
  /// The links that each of `nodes` picks among its first `most` candidates, padded with kNoNode to `slots`.
  std::vector<int32_t> choose(std::span<const int32_t> nodes, int slots, int most,
                              const Candidates& candidates_of) const;
  /// For each of `nodes`, the index of the first whose vector equals its own.
  std::vector<int32_t> first_copies(std::span<const int32_t> nodes) const;
};

/// Calls task(i) for each number below `count`, on several threads if there are many.
void for_each_node(int64_t count, const std::function<void(int64_t)>& task);
/// The same, with an empty list for the task's own use.
void for_each_node(int64_t count, const std::function<void(int64_t, std::vector<int32_t>&)>& task);

/// The part of a padded row that is in use.
template <typename T>
std::span<const T> used_part(const std::vector<T>& rows, int64_t row, int width) {
  const auto whole = std::span(rows).subspan(row * width, width);
  return {whole.begin(), std::ranges::find(whole, -1)};
}

inline bool has_node(std::span<const int32_t> nodes, int64_t node) {
  return std::ranges::find(nodes, node) != nodes.end();
}

}  // namespace nearside
