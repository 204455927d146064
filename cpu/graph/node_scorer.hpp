#pragma once

#include <vector>

#include "core/base/call_options.hpp"
#include "core/links/graph_view.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

/// Scores a graph's nodes against one query at a time. Each thread needs its own, under DefaultFloatMode.
class NodeScorer {
 public:
  NodeScorer(const Kernels& kernels, const NodeVectors& vectors, const CallOptions& options);

  /// `query` must last until the next is set.
  void set_query(const float* query);
  void set_query(int32_t node);
  /// set_query() for a query that scores many nodes. Returns true if their costs are then sums from a PQ lookup table,
  /// which rounds differently.
  bool set_query_for_walk(const float* query);
  /// Writes a key for each node. Walks and choices spend their time here, so this is where they meet their deadline.
  void score(std::span<const int32_t> nodes, Key* keys);
  /// The node's vector, which lasts until the next call of this or score().
  const float* vector(int32_t node) { return vector(node, decoded_.data()); }

 private:
  const float* vector(int32_t node, float* room) const;
  /// For at most kStripRows nodes.
  void score_floats(std::span<const int32_t> nodes, float* distances) const;
  void score_codes(std::span<const int32_t> nodes, float* distances);
  float sum_from_table(const uint8_t* code) const;

  const Kernels& kernels_;
  const NodeVectors& vectors_;
  const CallOptions& options_;
  const Geometry geometry_;
  const bool binary_;
  const float* query_ = nullptr;
  std::vector<float> own_query_;
  std::vector<uint8_t> query_bits_;
  std::vector<float> decoded_;
  std::vector<float> table_;  ///< [subspace][codeword], or empty.
  size_t unchecked_ = 0;      ///< Products since the deadline was last checked.
};

}  // namespace nearside::cpu
