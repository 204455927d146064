#include "core/graph/linking.hpp"

#include <algorithm>
#include <map>

#include "core/base/random.hpp"
#include "core/ids/masks.hpp"

namespace nearside {
namespace {

constexpr size_t kMaxLinkedAtOnce = 1'024;

/// Appending a node takes some tens of nanoseconds.
constexpr int32_t kNodesPerCheck = 16'384;

/// For each of the node's levels that the graph has so far.
std::vector<std::vector<int32_t>> find_neighbours(const Graph& graph, const NodeSpace& space, int32_t node,
                                                  size_t width) {
  const int top = std::min(graph.height(node) - 1, graph.top_level());
  std::vector<std::vector<int32_t>> levels(top + 1);
  std::vector<Key> nearest = descend(graph, space, space.vector(node), top);
  for (int level = top; level >= 0; --level) {
    nearest = walk_level(graph, space, space.vector(node), nearest, level, width);
    std::vector<int32_t> candidates(nearest.size());
    std::ranges::transform(nearest, candidates.begin(), position_of);
    levels[level].resize(graph.width(level));
    choose_links(space, node, std::move(candidates), levels[level]);
    std::erase(levels[level], Graph::kNoNode);
  }
  return levels;
}

/// The nodes find their neighbours in the graph as it was before the batch.
void link_batch(Graph& graph, const NodeSpace& space, std::span<const int32_t> batch, size_t width) {
  std::vector<std::vector<std::vector<int32_t>>> found(batch.size());
  for_each_in_parallel(graph.entry != Graph::kNoNode ? batch.size() : 0, space, [&](size_t i, const NodeSpace& own) {
    found[i] = find_neighbours(graph, own, batch[i], width);
  });
  std::map<std::pair<int32_t, int>, std::vector<int32_t>> offers;  // By node and level.
  for (size_t i = 0; i < batch.size(); ++i) {
    space.options.check_deadline();
    for (int level = 0; level < std::ssize(found[i]); ++level) {
      for (const int32_t other : found[i][level]) {
        offers[{batch[i], level}].push_back(other);
        offers[{other, level}].push_back(batch[i]);
      }
    }
    if (graph.height(batch[i]) - 1 > graph.top_level()) graph.entry = batch[i];
  }
  struct Choice {
    int32_t node;
    std::span<int32_t> slots;
    std::vector<int32_t> candidates;
  };
  std::vector<Choice> choices;
  choices.reserve(offers.size());
  for (auto& [place, others] : offers) {
    choices.push_back({place.first, graph.edit_slots(place.first, place.second), std::move(others)});
  }
  for_each_in_parallel(choices.size(), space, [&](size_t i, const NodeSpace& own) {
    auto& [node, slots, candidates] = choices[i];
    candidates.insert(candidates.end(), slots.begin(),
                      std::ranges::find_if(slots, [](int32_t link) { return link < 0; }));
    choose_links(own, node, std::move(candidates), slots);
  });
}

}  // namespace

void link_nodes(Graph& graph, const NodeSpace& space, std::span<const int64_t> nodes, size_t width) {
  Random random(graph.size());
  for (const int64_t last = std::ranges::max(nodes); graph.size() <= last;) {
    if (graph.size() % kNodesPerCheck == 0) space.options.check_deadline();
    int height = 1;
    while (height < graph.max_height() && random.below(graph.degree()) == 0) ++height;
    graph.append(height);
  }
  // Nodes of one batch cannot find each other, so a batch is a small and random part of the graph.
  std::vector<int32_t> order(nodes.begin(), nodes.end());
  for (int64_t i = std::ssize(order) - 1; i > 0; --i) std::swap(order[i], order[random.below(i + 1)]);
  space.options.check_deadline();
  // Most nodes have one level, and need no sorting.
  const auto lowest =
      std::stable_partition(order.begin(), order.end(), [&](int32_t node) { return graph.height(node) > 1; });
  std::ranges::stable_sort(order.begin(), lowest, std::greater(), [&](int32_t node) { return graph.height(node); });
  for (size_t done = 0, count = 0; done < order.size(); done += count) {
    count = std::min({1 + done / 32, kMaxLinkedAtOnce, order.size() - done});
    link_batch(graph, space, std::span(order).subspan(done, count), width);
  }
}

Graph keep_nodes(const Graph& graph, const NodeSpace& space, std::span<const uint32_t> mask) {
  Graph kept = graph.without_nodes();
  std::vector<int32_t> numbers(graph.size(), Graph::kNoNode);
  struct Choice {
    int32_t node;
    int level;
    int32_t* slots;
  };
  std::vector<Choice> choices;
  for (int32_t node = 0; node < graph.size(); ++node) {
    if (!has_position(mask.data(), node)) continue;
    numbers[node] = kept.size();
    kept.append(graph.height(node));
    if (node == graph.entry || graph.height(node) - 1 > kept.top_level()) kept.entry = numbers[node];
    for (int level = 0; level < graph.height(node); ++level) {
      choices.push_back({node, level, kept.edit_slots(numbers[node], level).data()});
    }
  }
  const size_t max_passed = 16 * static_cast<size_t>(graph.width(0));
  for_each_in_parallel(choices.size(), space, [&](size_t number, const NodeSpace& own) {
    const Choice& choice = choices[number];
    const std::span<int32_t> slots(choice.slots, graph.width(choice.level));
    std::vector<int32_t> candidates;
    std::vector<int32_t> passed{choice.node};
    for (size_t i = 0; i < passed.size() && i < max_passed && candidates.size() < 4 * slots.size(); ++i) {
      for (const int32_t other : graph.neighbours(passed[i], choice.level)) {
        (numbers[other] != Graph::kNoNode ? candidates : passed).push_back(other);
      }
    }
    choose_links(own, choice.node, std::move(candidates), slots);
    for (int32_t& link : slots) link = link != Graph::kNoNode ? numbers[link] : link;
  });
  return kept;
}

}  // namespace nearside
