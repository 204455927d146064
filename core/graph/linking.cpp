#include "core/graph/linking.hpp"

#include <numeric>

#include "core/graph/building.hpp"

namespace nearside {
namespace {

/// The fewest new nodes for which a graph is built anew.
constexpr int64_t kMinBuilt = 1'024;
/// In a batch of up to this many nodes, each is a candidate of all. In a larger one they cannot find each other, so it
/// is a small and random part of those that are new.
constexpr int64_t kSmallBatch = 32;
constexpr int64_t kLinkedPerBatched = 16;

using Offer = std::pair<int32_t, int32_t>;  ///< A node, and one that it may link to.

void shuffle(std::span<int32_t> items, Random& random) {
  for (int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[random.below(i + 1)]);
}

template <typename Visit>
void for_each_batch(std::span<const int32_t> nodes, int64_t max_batch, Visit visit) {
  for (int64_t done = 0, count = 0; done < std::ssize(nodes); done += count) {
    count = std::min({std::max(kSmallBatch, done / kLinkedPerBatched), max_batch, std::ssize(nodes) - done});
    visit(nodes.subspan(done, count));
  }
}

class Linker {
 public:
  Linker(Graph& graph, const GraphContext& context) : graph_(graph), context_(context) {}

  /// No two of the nodes are equal. Live ones keep their place on the ring, and their links are candidates.
  void link(std::span<const int32_t> batch) {
    // From the bottom up, so that a walk never descends to a node that has no links there yet.
    std::vector<int32_t> nodes(batch.begin(), batch.end());
    for (int level = 0; !nodes.empty(); ++level) {
      link_on_level(nodes, level);
      std::erase_if(nodes, [&](int32_t node) { return graph_.height(node) <= level + 1; });
    }
    for (const int32_t node : batch) {
      if (graph_.height(node) - 1 > graph_.top_level()) graph_.entry = node;
    }
  }

  /// Each node takes the links that it is offered, and chooses if they do not fit.
  void accept(std::vector<Offer> offers, int level) {
    std::ranges::sort(offers);
    std::vector<int32_t> nodes;
    std::vector<size_t> starts;
    for (size_t i = 0; i < offers.size(); ++i) {
      if (i > 0 && offers[i].first == offers[i - 1].first) continue;
      nodes.push_back(offers[i].first);
      starts.push_back(i);
    }
    starts.push_back(offers.size());
    const auto slots = static_cast<size_t>(graph_.max_links(level));
    std::vector<std::vector<int32_t>> lists(nodes.size());
    for_each_node(std::ssize(nodes), [&](int64_t i) {
      lists[i] = graph_.links(nodes[i], level);
      for (size_t at = starts[i]; at < starts[i + 1] && lists[i].size() < 2 * slots; ++at) {
        if (!has_node(lists[i], offers[at].second)) lists[i].push_back(offers[at].second);
      }
    });
    size_t full = 0;
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (lists[i].size() <= slots) {
        graph_.set_links(nodes[i], level, lists[i]);
        continue;
      }
      lists[full].swap(lists[i]);
      nodes[full++] = nodes[i];
    }
    // It leaves some slots free, so that the next few offers need no choice.
    choose_again(std::span(nodes).first(full), level, static_cast<int>(slots - slots / 16),
                 [&](int64_t i) { return lists[i]; });
  }

  /// A link that stays keeps its slot, so that little of the device's copy changes.
  void choose_again(std::span<const int32_t> nodes, int level, int slots,
                    const std::function<std::vector<int32_t>(int64_t)>& candidates_of) {
    const std::vector<int32_t> chosen = context_.choose(nodes, slots, candidates_of);
    std::vector<std::vector<int32_t>> lists(nodes.size());
    for_each_node(std::ssize(nodes), [&](int64_t i) {
      const std::span<const int32_t> wanted = used_part(chosen, i, slots);
      const std::vector<int32_t> old = graph_.links(nodes[i], level);
      auto next = wanted.begin();
      const auto add_next_new = [&] {
        while (next != wanted.end() && has_node(old, *next)) ++next;
        if (next != wanted.end()) lists[i].push_back(*next++);
      };
      lists[i].reserve(wanted.size());
      for (const int32_t link : old)
        has_node(wanted, link) && !has_node(lists[i], link) ? lists[i].push_back(link) : add_next_new();
      while (next != wanted.end()) add_next_new();
    });
    for (size_t i = 0; i < nodes.size(); ++i) graph_.set_links(nodes[i], level, lists[i]);
  }

 private:
  void link_on_level(std::span<const int32_t> nodes, int level) {
    const int64_t count = std::ssize(nodes);
    const int slots = graph_.max_links(level);
    const int width = static_cast<int>(
        std::min<int64_t>({context_.ef_construction, context_.limits().max_candidates / 2, graph_.size() + 1}));
    const std::vector<int64_t> found = context_.find(graph_, nodes, level, width);
    const int64_t mates = count <= kSmallBatch || level > graph_.top_level() ? std::min(count, kSmallBatch) : 0;
    const std::vector<int32_t> chosen = context_.choose(nodes, slots, [&](int64_t i) {
      const std::span<const int64_t> walked = used_part(found, i, width);
      std::vector<int32_t> candidates(walked.begin(), walked.end());
      for (int64_t mate = 1; mate < mates; ++mate) candidates.push_back(nodes[(i + mate) % count]);
      std::ranges::copy(graph_.links(nodes[i], level), std::back_inserter(candidates));
      return candidates;
    });

    const std::vector<int32_t> twins = find_twins(nodes, chosen, slots);
    std::vector<Offer> offers;
    for (int64_t i = 0; i < count; ++i) {
      const std::span<const int32_t> links = used_part(chosen, i, slots);
      graph_.set_links(nodes[i], level, links);
      if (!graph_.is_live(nodes[i])) graph_.insert(nodes[i], twins[i] != kNoNode ? twins[i] : place_on_ring(links));
      latest_ = twins[i] != kNoNode ? latest_ : nodes[i];
      for (size_t rank = 0; twins[i] == kNoNode && rank < std::min<size_t>(links.size(), slots - slots / 4); ++rank)
        offers.emplace_back(links[rank], nodes[i]);
    }
    accept(std::move(offers), level);
  }

  /// For each node, one of its links that is equal to it, or kNoNode. Under L2 only the first can be.
  std::vector<int32_t> find_twins(std::span<const int32_t> nodes, const std::vector<int32_t>& links, int slots) const {
    const int depth = context_.vectors.store.metric == Metric::l2 ? 1 : slots;
    std::vector<int32_t> compared;
    for (int64_t i = 0; i < std::ssize(nodes); ++i) {
      compared.push_back(nodes[i]);
      for (const int32_t link : std::span(links).subspan(i * slots, depth))
        compared.push_back(link != kNoNode ? link : nodes[i]);
    }
    const std::vector<uint64_t> prints = context_.operations().fingerprints(context_.vectors, compared);
    std::vector<int32_t> twins(nodes.size(), kNoNode);
    for (size_t i = 0; i < compared.size(); ++i) {
      const size_t own = i / (depth + 1) * (depth + 1);
      if (compared[i] != compared[own] && prints[i] == prints[own]) twins[i / (depth + 1)] = compared[i];
    }
    return twins;
  }

  /// The node behind which a new one goes: see RingBuilder.
  int32_t place_on_ring(std::span<const int32_t> links) const {
    const auto live = std::ranges::find_if(links, [&](int32_t link) { return graph_.is_live(link); });
    const int32_t following = live != links.end() ? *live : graph_.entry != kNoNode ? graph_.entry : latest_;
    return following != kNoNode ? graph_.previous(following) : kNoNode;
  }

  Graph& graph_;
  const GraphContext& context_;
  int32_t latest_ = kNoNode;  ///< On the ring.
};

void link_in_batches(Graph& graph, const GraphContext& context, std::span<const int32_t> nodes) {
  const std::vector<int32_t> first = context.first_copies(nodes);
  // The size alone would give the same heights over and over, if rows come as fast as they go.
  Random random(context.operations().fingerprints(context.vectors, nodes.first(1))[0] + graph.size());
  std::vector<uint8_t> heights(std::max(std::ranges::max(nodes) + 1 - graph.end(), 0), 1);
  std::vector<int32_t> distinct;
  for (int32_t i = 0; i < std::ssize(nodes); ++i) {
    if (first[i] != i) continue;
    distinct.push_back(nodes[i]);
    if (nodes[i] >= graph.end()) heights[nodes[i] - graph.end()] = draw_height(graph, random);
  }
  graph.append(heights);
  shuffle(distinct, random);
  // Most nodes have one level, and need no sorting.
  const auto lowest =
      std::stable_partition(distinct.begin(), distinct.end(), [&](int32_t node) { return graph.height(node) > 1; });
  std::ranges::stable_sort(distinct.begin(), lowest, std::greater(), [&](int32_t node) { return graph.height(node); });
  Linker linker(graph, context);
  for_each_batch(distinct, context.limits().max_batch, [&](std::span<const int32_t> batch) { linker.link(batch); });
  for (auto i = static_cast<int32_t>(nodes.size()); i-- > 0;) {
    if (first[i] == i) continue;
    graph.insert(nodes[i], nodes[first[i]]);
    graph.set_links(nodes[i], 0, graph.links(nodes[first[i]], 0));
  }
}

/// Builds a graph of the live nodes and as many of the ascending `nodes` as memory allows, and returns how many.
int64_t build_with(Graph& graph, const GraphContext& context, std::span<const int32_t> nodes) {
  const int64_t ratio = context.limits().links_per_build;
  for (int64_t count = std::ssize(nodes); count >= kMinBuilt && count * ratio >= graph.size() + count; count /= 2) {
    std::vector<int32_t> all;
    all.reserve(graph.size() + count);
    std::ranges::merge(graph.live_nodes(), nodes.first(count), std::back_inserter(all));
    const auto build = [&] { graph = build_graph(graph, std::max(graph.end(), all.back() + 1), all, context); };
    if (!if_memory_allows(build)) continue;
    link_unreached(graph, context);
    return count;
  }
  return 0;
}

/// The node that has links on the highest level.
int32_t best_entry(const Graph& graph) {
  int32_t best = kNoNode;
  int best_level = -1;
  for (const int32_t node : graph.live_nodes()) {
    int level = graph.height(node) - 1;
    while (level > std::max(best_level, 0) && graph.links(node, level).empty()) --level;
    if (level > best_level) std::tie(best, best_level) = std::pair(node, level);
  }
  return best;
}

/// The live nodes that link to one of the `lost` on a level. Unless those are many, only two steps from them are
/// looked at, since most links have a counterpart. The others stay, and count as absent.
std::vector<int32_t> find_sources(const Graph& graph, std::span<const int32_t> lost, int level) {
  const int64_t slots = graph.max_links(level);
  std::vector<int32_t> near;
  if (std::ssize(lost) * slots * slots >= graph.size()) {
    near = graph.live_nodes();
    std::erase_if(near, [&](int32_t node) { return graph.height(node) <= level; });
  } else {
    for (const int32_t node : lost) {
      for (const int32_t link : graph.links(node, level)) {
        near.push_back(link);
        std::ranges::copy(graph.links(link, level), std::back_inserter(near));
      }
    }
    std::ranges::sort(near);
    near.erase(std::unique(near.begin(), near.end()), near.end());
  }
  for_each_node(std::ssize(near), [&](int64_t i) {
    const auto is_lost = [&](int32_t link) {
      return link >= 0 && (lost.size() < 8 || !graph.is_live(link)) && std::ranges::binary_search(lost, link);
    };
    if (std::ranges::none_of(graph.slots(near[i], level), is_lost)) near[i] = kNoNode;
  });
  // A row behind its equal has few links that lead to it, and takes that one's place.
  for (const int32_t node : lost.first(level == 0 ? lost.size() : 0)) near.push_back(graph.next(node));
  std::erase(near, kNoNode);
  std::ranges::sort(near);
  near.erase(std::unique(near.begin(), near.end()), near.end());
  return near;
}

/// The node's live links, and then those that it reaches through lost ones.
std::vector<int32_t> links_around(const Graph& graph, int32_t node, int level, std::span<const int32_t> lost) {
  const auto slots = static_cast<size_t>(graph.max_links(level));
  std::vector<int32_t> found;
  std::vector<int32_t> passed{node};
  for (size_t i = 0; i < passed.size() && i <= slots && found.size() < 2 * slots; ++i) {
    for (const int32_t link : graph.slots(passed[i], level).last(i == 0 ? slots : graph.width(level))) {
      if (link < 0) break;
      if (graph.is_live(link)) {
        found.push_back(link);
      } else if (std::ranges::binary_search(lost, link) && !has_node(passed, link)) {
        passed.push_back(link);
      }
    }
  }
  return found;
}

}  // namespace

void link_nodes(Graph& graph, const GraphContext& context, std::span<const int32_t> nodes) {
  graph.thread_ring();
  std::vector<int32_t> sorted(nodes.begin(), nodes.end());
  if (!std::ranges::is_sorted(sorted)) std::ranges::sort(sorted);
  const int64_t built = build_with(graph, context, sorted);
  if (built < std::ssize(sorted)) link_in_batches(graph, context, std::span(sorted).subspan(built));
}

void unlink_nodes(Graph& graph, const GraphContext& context, std::span<const int32_t> nodes) {
  graph.thread_ring();
  std::vector<int32_t> lost(nodes.begin(), nodes.end());
  std::ranges::sort(lost);
  graph.erase(lost);
  if (!graph.is_live(graph.entry)) graph.entry = best_entry(graph);
  // The repair would have nearly every node choose again, among worse candidates than a build has.
  const bool most = graph.size() >= kMinBuilt && std::ssize(lost) * context.limits().links_per_build >= graph.size();
  if (most && if_memory_allows([&] { graph = build_graph(graph, graph.end(), graph.live_nodes(), context); }))
    return link_unreached(graph, context);

  Linker linker(graph, context);
  std::vector<int32_t> stranded;
  for (int level = 0; !lost.empty(); ++level) {
    const std::vector<int32_t> sources = graph.size() > 0 ? find_sources(graph, lost, level) : std::vector<int32_t>();
    const int slots = graph.max_links(level);
    linker.choose_again(sources, level, slots, [&](int64_t i) { return links_around(graph, sources[i], level, lost); });
    const auto few = static_cast<size_t>(std::min(slots / 4, graph.size() - 1));
    std::ranges::copy_if(sources, std::back_inserter(stranded),
                         [&](int32_t node) { return graph.links(node, level).size() < few; });
    for (const int32_t node : lost) graph.set_links(node, level, {});
    std::erase_if(lost, [&](int32_t node) { return graph.height(node) <= level + 1; });
  }
  std::ranges::sort(stranded);
  stranded.erase(std::unique(stranded.begin(), stranded.end()), stranded.end());
  for_each_batch(stranded, context.limits().max_batch, [&](std::span<const int32_t> batch) { linker.link(batch); });
}

void link_unreached(Graph& graph, const GraphContext& context) {
  constexpr int kWidth = 16;
  constexpr int64_t kDescents = 3;     // Of 1, 2 and 4 nodes, which end in different places. Faiss's is the first.
  constexpr int kEnds = 2;             // Of a walk that went astray, the nodes that are offered a link.
  constexpr int64_t kTolerance = 256;  // It stops once no more than one walk in this many goes astray.
  constexpr int64_t kMinSample = 1'024;
  const int64_t size = graph.size();
  const std::vector<int32_t> live = graph.size() < graph.end() ? graph.live_nodes() : std::vector<int32_t>();
  int64_t step = size * 0x9E3779B9 >> 32;  // Multiples of the golden ratio are spread evenly.
  while (std::gcd(step, size) != 1) ++step;
  Linker linker(graph, context);
  for (int64_t done = 0, count = 0; done < size; done += count) {
    count =
        std::min(std::clamp(done / 4, kMinSample, std::max(kMinSample, 16 * context.limits().max_batch)), size - done);
    std::vector<int32_t> nodes(count);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = (done + i) * step % size;
      nodes[i] = live.empty() ? static_cast<int32_t>(place) : live[place];
    }
    std::vector<int64_t> found;
    for (int64_t part = 0; part < kDescents; ++part) {
      const int64_t first = count * part / kDescents;
      const auto some = std::span(nodes).subspan(first, count * (part + 1) / kDescents - first);
      std::ranges::copy(context.find(graph, some, 0, kWidth, 1U << part), std::back_inserter(found));
    }
    std::vector<Offer> offers;
    int64_t astray = 0;
    for (int64_t i = 0; i < count; ++i) {
      const std::span<const int64_t> ends = used_part(found, i, kWidth);
      const std::vector<int32_t> links = graph.links(nodes[i], 0);
      const auto nearest = std::span(links).first(ceil_div(links.size(), 2));
      if (std::ranges::any_of(ends, [&](int64_t end) { return end == nodes[i] || has_node(nearest, end); })) continue;
      ++astray;
      for (const int64_t end : ends.first(std::min<size_t>(kEnds, ends.size()))) offers.emplace_back(end, nodes[i]);
    }
    linker.accept(std::move(offers), 0);
    if (astray * kTolerance <= count) return;
  }
}

}  // namespace nearside
