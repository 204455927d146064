#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/cow_array.hpp"

namespace nearside {

/// A Graph as Faiss's files hold it.
struct FlatGraph {
  std::vector<int32_t> level_starts;  ///< Where each level's slots start among a node's, and then their end.
  std::vector<int32_t> heights;       ///< How many levels each node has.
  std::vector<uint64_t> starts;       ///< Where each node's slots start, and then their end.
  std::vector<int32_t> links;
  int32_t entry = -1;
};

/// The links of a layered proximity graph. Copies share the pages that neither has changed.
class Graph {
 public:
  static constexpr int32_t kNoNode = -1;
  static constexpr int kMaxDegree = 4'096;

  /// With `degree` slots a level, and twice that at the bottom.
  static Graph empty(int64_t degree);
  /// Refuses a graph that could lead a search astray in memory.
  static Graph of(const FlatGraph& flat);
  /// An empty graph with the same levels.
  Graph without_nodes() const { return Graph(level_starts()); }

  int32_t size() const { return static_cast<int32_t>(heights_.size()); }
  int degree() const { return width(0) / 2; }
  int max_height() const { return static_cast<int>(levels_.size()); }
  /// How many slots a node has on a level.
  int width(int level) const { return levels_[level].width; }
  std::vector<int32_t> level_starts() const;
  /// How many levels the node has.
  int height(int32_t node) const { return heights_[node]; }
  int top_level() const { return entry == kNoNode ? -1 : height(entry) - 1; }

  /// Unused slots come last, and are negative.
  std::span<const int32_t> slots(int32_t node, int level) const {
    return {levels_[level].links.find(item_of(node, level)), static_cast<size_t>(width(level))};
  }
  /// The slots that are in use.
  std::span<const int32_t> neighbours(int32_t node, int level) const;
  /// Only one thread may call this at a time, but any may write the slots, until the graph is next copied.
  std::span<int32_t> edit_slots(int32_t node, int level) {
    return {&levels_[level].links.edit(item_of(node, level)), static_cast<size_t>(width(level))};
  }
  /// With no links.
  void append(int height);

  int32_t entry = kNoNode;

 private:
  /// It has an item for each node that reaches it. On level 0 the items are numbered as the nodes are.
  struct Level {
    int width;
    CowArray<int32_t> links;
    CowArray<int32_t> above;  ///< For each item, that of the same node on the next level, if it has one.
  };

  explicit Graph(std::span<const int32_t> level_starts);

  size_t item_of(int32_t node, int level) const {
    for (int below = 0; below < level; ++below) node = levels_[below].above[node];
    return node;
  }

  std::vector<Level> levels_;
  CowArray<uint8_t> heights_;
};

}  // namespace nearside
