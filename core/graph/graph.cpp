#include "core/graph/graph.hpp"

#include <algorithm>
#include <cmath>

#include "core/base/error.hpp"

namespace nearside {
namespace {

void check_layout(const FlatGraph& flat) {
  constexpr size_t kMaxLevels = 64;
  const auto& [level_starts, heights, starts, links, entry] = flat;
  require(level_starts.size() >= 2 && level_starts.size() <= kMaxLevels && level_starts[0] == 0 && level_starts[1] >= 4,
          "the graph's levels make no sense");
  const int64_t max_height = std::ssize(level_starts) - 1;
  for (int level = 0; level < max_height; ++level) {
    const int64_t width = int64_t{level_starts[level + 1]} - level_starts[level];
    require(width >= 1 && width <= int64_t{2} * Graph::kMaxDegree, "level ", level, " of the graph has ", width,
            " slots");
  }
  require(heights.size() <= INT32_MAX && starts.size() == heights.size() + 1 && starts[0] == 0 &&
              starts.back() == links.size(),
          "the graph's offsets do not fit its nodes");
  for (size_t node = 0; node < heights.size(); ++node) {
    require(heights[node] >= 1 && heights[node] <= max_height &&
                starts[node + 1] - starts[node] == static_cast<uint64_t>(level_starts[heights[node]]),
            "the levels of node ", node, " do not fit its offsets");
  }
  require(heights.empty() ? entry == Graph::kNoNode : entry >= 0 && entry < std::ssize(heights),
          "the graph's entry node is ", entry);
}

}  // namespace

Graph::Graph(std::span<const int32_t> level_starts) {
  levels_.reserve(level_starts.size() - 1);
  for (size_t level = 0; level + 1 < level_starts.size(); ++level) {
    const int slots = level_starts[level + 1] - level_starts[level];
    levels_.push_back({slots, CowArray<int32_t>(slots), {}});
  }
}

Graph Graph::empty(int64_t degree) {
  require(degree >= 2 && degree <= kMaxDegree, "M is ", degree, "; it must be from 2 to ", kMaxDegree);
  const auto m = static_cast<double>(degree);
  std::vector<int32_t> starts{0};
  // As many levels as Faiss gives it: those that a node has a chance of one in a billion to reach.
  for (int level = 0; (1 - 1 / m) / std::pow(m, level) >= 1e-9; ++level) {
    starts.push_back(static_cast<int32_t>((level + 2) * degree));
  }
  return Graph(starts);
}

Graph Graph::of(const FlatGraph& flat) {
  check_layout(flat);
  Graph graph(flat.level_starts);
  graph.entry = flat.entry;
  for (int32_t node = 0; node < std::ssize(flat.heights); ++node) {
    graph.append(flat.heights[node]);
    for (int level = 0; level < flat.heights[node]; ++level) {
      std::copy_n(&flat.links[flat.starts[node] + flat.level_starts[level]], graph.width(level),
                  graph.edit_slots(node, level).begin());
      for (const int32_t other : graph.neighbours(node, level)) {
        require(other < std::ssize(flat.heights) && flat.heights[other] > level, "node ", node, " links to ", other,
                ", which is not on level ", level);
      }
    }
  }
  return graph;
}

std::vector<int32_t> Graph::level_starts() const {
  std::vector<int32_t> starts{0};
  for (const Level& level : levels_) starts.push_back(starts.back() + level.width);
  return starts;
}

std::span<const int32_t> Graph::neighbours(int32_t node, int level) const {
  const std::span<const int32_t> all = slots(node, level);
  return {all.begin(), std::ranges::find_if(all, [](int32_t link) { return link < 0; })};
}

void Graph::append(int height) {
  heights_.push_back(static_cast<uint8_t>(height));
  for (int at = 0; at < height; ++at) {
    Level& level = levels_[at];
    const size_t item = level.links.size();
    level.links.resize(item + 1);
    level.above.resize(item + 1);
    std::fill_n(&level.links.edit(item), level.width, kNoNode);
    if (at + 1 < height) level.above.edit(item) = static_cast<int32_t>(levels_[at + 1].links.size());
  }
}

}  // namespace nearside
