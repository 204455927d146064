#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace nearside {

/// The links of a layered proximity graph, as Faiss's files hold them.
struct Graph {
  static constexpr int32_t kNoNode = -1;
  static constexpr int kMaxDegree = 4'096;

  std::vector<int32_t> level_starts;  ///< Where each level's slots start among a node's, and then their end.
  std::vector<int32_t> heights;       ///< How many levels each node has.
  std::vector<uint64_t> starts{0};    ///< Where each node's slots start, and then their end.
  std::vector<int32_t> links;         ///< Unused slots come last in a level.
  int32_t entry = kNoNode;

  /// With `degree` slots a level, and twice that at the bottom.
  static Graph empty(int64_t degree);
  /// Refuses a graph that could lead a search astray in memory.
  void check() const;

  int32_t size() const { return static_cast<int32_t>(heights.size()); }
  int degree() const { return level_starts[1] / 2; }
  int max_height() const { return static_cast<int>(level_starts.size()) - 1; }
  int top_level() const { return entry == kNoNode ? -1 : heights[entry] - 1; }

  std::span<int32_t> slots(int32_t node, int level) {
    return {&links[starts[node] + level_starts[level]],
            static_cast<size_t>(level_starts[level + 1] - level_starts[level])};
  }
  std::span<const int32_t> neighbours(int32_t node, int level) const;
  /// With no links.
  void append(int height);
  /// Drops the nodes from `size` on, to which no other links.
  void truncate(int32_t size) noexcept;
};

}  // namespace nearside
