#include "core/graph/graph.hpp"

#include <algorithm>
#include <cmath>

#include "core/base/error.hpp"

namespace nearside {

Graph Graph::empty(int64_t degree) {
  require(degree >= 2 && degree <= kMaxDegree, "M is ", degree, "; it must be from 2 to ", kMaxDegree);
  const auto m = static_cast<double>(degree);
  Graph graph;
  graph.level_starts = {0};
  // As many levels as Faiss gives it: those that a node has a chance of one in a billion to reach.
  for (int level = 0; (1 - 1 / m) / std::pow(m, level) >= 1e-9; ++level) {
    graph.level_starts.push_back(static_cast<int32_t>((level + 2) * degree));
  }
  return graph;
}

void Graph::check() const {
  constexpr size_t kMaxLevels = 64;
  require(level_starts.size() >= 2 && level_starts.size() <= kMaxLevels && level_starts[0] == 0 && level_starts[1] >= 4,
          "the graph's levels make no sense");
  for (int level = 0; level < max_height(); ++level) {
    const int64_t width = int64_t{level_starts[level + 1]} - level_starts[level];
    require(width >= 1 && width <= int64_t{2} * kMaxDegree, "level ", level, " of the graph has ", width, " slots");
  }
  require(heights.size() <= INT32_MAX && starts.size() == heights.size() + 1 && starts[0] == 0 &&
              starts.back() == links.size(),
          "the graph's offsets do not fit its nodes");
  for (int32_t node = 0; node < size(); ++node) {
    require(heights[node] >= 1 && heights[node] <= max_height() &&
                starts[node + 1] - starts[node] == static_cast<uint64_t>(level_starts[heights[node]]),
            "the levels of node ", node, " do not fit its offsets");
  }
  require(size() == 0 ? entry == kNoNode : entry >= 0 && entry < size(), "the graph's entry node is ", entry);
  for (int32_t node = 0; node < size(); ++node) {
    for (int level = 0; level < heights[node]; ++level) {
      for (const int32_t other : neighbours(node, level)) {
        require(other < size() && heights[other] > level, "node ", node, " links to ", other,
                ", which is not on level ", level);
      }
    }
  }
}

std::span<const int32_t> Graph::neighbours(int32_t node, int level) const {
  const int32_t* first = &links[starts[node]];
  return {first + level_starts[level], std::find_if(first + level_starts[level], first + level_starts[level + 1],
                                                    [](int32_t link) { return link < 0; })};
}

void Graph::append(int height) {
  heights.push_back(height);
  links.resize(links.size() + level_starts[height], kNoNode);
  starts.push_back(links.size());
}

void Graph::truncate(int32_t size) noexcept {
  heights.resize(size);
  starts.resize(heights.size() + 1);
  links.resize(starts.back());
}

}  // namespace nearside
