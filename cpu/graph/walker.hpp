#pragma once

#include "core/links/graph.hpp"
#include "cpu/graph/node_scorer.hpp"

namespace nearside::cpu {

/// Runs a Walk for one query after another, and keeps its memory between them.
class Walker {
 public:
  Walker(const Graph& graph, NodeScorer& scorer, const Walk& walk) : graph_(graph), scorer_(scorer), walk_(walk) {}

  /// The best `k` nodes of the mask that end up in the beam, in order. `mask` may be null.
  std::span<const Key> run(const float* query, int64_t k, const uint32_t* mask);

 private:
  /// A hash set that grows with the walk, not with the graph.
  class Visited {
   public:
    void clear();
    /// Comes before up to `count` calls of add().
    void make_room(size_t count);
    /// Whether it is new.
    bool add(int32_t node);

   private:
    std::vector<int32_t> slots_;
    size_t count_ = 0;
  };

  void offer(Key key);
  void start_level(int level);
  /// Expands the open nodes, best first, until none is better than the worst in a full beam.
  void drain(int level, bool holds_copies_back);

  const Graph& graph_;
  NodeScorer& scorer_;
  const Walk walk_;
  size_t width_ = 0;
  Visited visited_;
  std::vector<Key> beam_;    ///< A heap, worst first.
  std::vector<Key> open_;    ///< A heap, best first.
  std::vector<Key> copies_;  ///< Those that were held back.
  std::vector<int32_t> fresh_;
  std::vector<Key> keys_;
};

}  // namespace nearside::cpu
