#include "core/graph/graph_walk.hpp"

#include <algorithm>
#include <array>
#include <queue>
#include <utility>

#include "core/ids/masks.hpp"

namespace nearside {
namespace {

/// A hash set that grows with the walk, not with the graph.
class Visited {
 public:
  /// Whether it is new.
  bool add(int32_t node) {
    if (2 * count_ >= slots_.size()) grow();
    size_t at = static_cast<uint64_t>(node) * 0x9E3779B97F4A7C15U >> 32;
    for (;; ++at) {
      int32_t& slot = slots_[at & (slots_.size() - 1)];
      if (slot == node) return false;
      if (slot != Graph::kNoNode) continue;
      slot = node;
      ++count_;
      return true;
    }
  }

 private:
  void grow() {
    const std::vector<int32_t> old =
        std::exchange(slots_, std::vector<int32_t>(std::max<size_t>(4 * slots_.size(), 256), Graph::kNoNode));
    count_ = 0;
    for (const int32_t node : old) {
      if (node != Graph::kNoNode) add(node);
    }
  }

  std::vector<int32_t> slots_;
  size_t count_ = 0;
};

int32_t node_of(Key key) { return static_cast<int32_t>(position_of(key)); }

}  // namespace

std::vector<Key> NodeSpace::keys(const float* query, std::span<const int32_t> nodes) const {
  constexpr size_t kAtOnce = 32;
  constexpr size_t kProductsPerCheck = size_t{1} << 20;
  constexpr size_t kProductsPerMiss = 256;  // What fetching a node costs, whatever its dimension.
  const Metric metric = rows.metric;
  const int dim = rows.geometry.dim;
  unchecked += (nodes.size() + 1) * (dim + kProductsPerMiss);
  if (unchecked >= kProductsPerCheck) {
    unchecked = 0;
    options.check_deadline();
  }
  std::vector<Key> found(nodes.size());
  for (size_t first = 0; first < nodes.size(); first += kAtOnce) {
    const size_t count = std::min(kAtOnce, nodes.size() - first);
    std::array<const float*, kAtOnce> vectors;
    std::array<float, kAtOnce> distances;
    for (size_t i = 0; i < count; ++i) __builtin_prefetch(vectors[i] = vector(nodes[first + i]));
    math.distances(metric, dim, query, {vectors.data(), count}, distances.data());
    for (size_t i = 0; i < count; ++i) found[first + i] = make_key(metric, distances[i], nodes[first + i]);
  }
  return found;
}

std::vector<Key> walk_level(const Graph& graph, const NodeSpace& space, const float* query, std::span<const Key> starts,
                            int level, size_t width, const uint32_t* mask) {
  Visited visited;
  std::priority_queue<Key, std::vector<Key>, std::greater<>> open;
  std::vector<Key> best;  // A heap, worst first.
  const auto offer = [&](Key key) {
    if (best.size() == width && key > best.front()) return;
    open.push(key);
    if (mask != nullptr && !has_position(mask, position_of(key))) return;
    best.push_back(key);
    std::ranges::push_heap(best);
    if (best.size() <= width) return;
    std::ranges::pop_heap(best);
    best.pop_back();
  };
  for (const Key key : starts) {
    if (visited.add(node_of(key))) offer(key);
  }
  std::vector<int32_t> fresh;
  while (!open.empty() && (best.size() < width || open.top() <= best.front())) {
    fresh.clear();
    std::ranges::copy_if(graph.neighbours(node_of(open.top()), level), std::back_inserter(fresh),
                         [&](int32_t node) { return visited.add(node); });
    open.pop();
    for (const Key key : space.keys(query, fresh)) offer(key);
  }
  std::ranges::sort_heap(best);
  return best;
}

std::vector<Key> descend(const Graph& graph, const NodeSpace& space, const float* query, int level) {
  std::vector<Key> nearest = space.keys(query, {&graph.entry, 1});
  for (int above = graph.top_level(); above > level; --above)
    nearest = walk_level(graph, space, query, nearest, above, 1);
  return nearest;
}

void choose_links(const NodeSpace& space, int32_t node, std::vector<int32_t> candidates, std::span<int32_t> slots) {
  std::ranges::sort(candidates);
  candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());
  std::erase(candidates, node);
  if (candidates.size() > slots.size()) {
    std::vector<Key> keys = space.keys(space.vector(node), candidates);
    std::ranges::sort(keys);
    candidates.clear();
    for (auto key = keys.begin(); key != keys.end() && candidates.size() < slots.size(); ++key) {
      const std::vector<Key> others = space.keys(space.vector(node_of(*key)), candidates);
      if (std::ranges::all_of(others, [&](Key other) { return cost_of(other) >= cost_of(*key); })) {
        candidates.push_back(node_of(*key));
      }
    }
  }
  std::fill(std::ranges::copy(candidates, slots.begin()).out, slots.end(), Graph::kNoNode);
}

}  // namespace nearside
