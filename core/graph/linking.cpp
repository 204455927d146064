#include "core/graph/linking.hpp"

#include <numeric>

#include "core/backend/backend_memory.hpp"
#include "core/base/parallel.hpp"
#include "core/base/shuffle.hpp"
#include "core/graph/building.hpp"
#include "core/graph/neighbours.hpp"

namespace nearside {
namespace {

/// The fewest new nodes for which a graph is built anew.
constexpr int64_t kMinBuilt = 1'024;
/// In a batch of up to this many nodes, each is a candidate of all. In a larger one they search each other exactly.
constexpr int64_t kSmallBatch = 96;
/// A batch makes the new nodes at most this many times as many. Those before it are a sample, whose links are long.
constexpr int64_t kGrowth = 8;

using Offer = std::pair<int32_t, int32_t>;  ///< A node, and one that it may link to.

/// Each thread sorts the offers to its own share of the nodes below `end`.
void sort_offers(std::vector<Offer>& offers, int32_t end) {
  constexpr int64_t kOffersPerThread = 8'192;
  const int64_t shares = std::clamp<int64_t>(std::ssize(offers) / kOffersPerThread, 1, parallel_width());
  std::vector<std::vector<Offer>> parts(shares);
  parallel_for(shares, [&](int64_t share) {
    const int64_t first = end * share / shares;
    const auto count = static_cast<uint64_t>(end * (share + 1) / shares - first);
    std::ranges::copy_if(offers, std::back_inserter(parts[share]),
                         [&](const Offer& offer) { return static_cast<uint64_t>(offer.first - first) < count; });
    std::ranges::sort(parts[share]);
  });
  auto out = offers.begin();
  for (const std::vector<Offer>& part : parts) out = std::ranges::copy(part, out).out;
}

/// Makes `links` the nodes of `wanted`, which it uses up. A link that stays keeps its slot, so that little of the
/// device's copy changes.
void replace_links(std::vector<int32_t>& links, std::span<int32_t> wanted) {
  for (int32_t& link : links) {
    const auto same = std::ranges::find(wanted, link);
    (same != wanted.end() ? *same : link) = kNoNode;
  }
  size_t free = 0;
  for (const int32_t link : wanted) {
    if (link == kNoNode) continue;
    while (free < links.size() && links[free] != kNoNode) ++free;
    free < links.size() ? void(links[free] = link) : links.push_back(link);
  }
  std::erase(links, kNoNode);
}

class Linker {
 public:
  Linker(Graph& graph, const GraphContext& context) : graph_(graph), context_(context) {}

  /// No two of the nodes are equal. Live ones keep their place on the ring, and their links are candidates.
  void link(std::span<const int32_t> nodes) {
    const int64_t max_batch = context_.limits().max_batch;
    for (int64_t done = 0, end = 0; done < std::ssize(nodes); done = end) {
      for (end = std::ssize(nodes); end > std::max(kSmallBatch, kGrowth * done);) end = ceil_div(end, kGrowth);
      end = std::min(end, done + max_batch);
      if (link_batch(nodes.subspan(done, end - done))) continue;
      for (; done < end; done += kSmallBatch) link_batch(nodes.subspan(done, std::min(kSmallBatch, end - done)));
    }
  }

  /// Each node takes the links that it is offered, and chooses if they do not fit.
  void accept(std::vector<Offer> offers, int level) {
    sort_offers(offers, graph_.end());
    std::vector<int32_t> nodes;
    std::vector<size_t> starts;
    for (size_t i = 0; i < offers.size(); ++i) {
      if (i > 0 && offers[i].first == offers[i - 1].first) continue;
      nodes.push_back(offers[i].first);
      starts.push_back(i);
    }
    const int slots = graph_.max_links(level);
    const auto add_offers = [&](int64_t i, std::vector<int32_t>& links) {
      for (size_t at = starts[i];
           at < offers.size() && offers[at].first == nodes[i] && std::ssize(links) < 2 * int64_t{slots}; ++at) {
        if (!has_node(links, offers[at].second)) links.push_back(offers[at].second);
      }
    };
    std::vector<int> sizes(nodes.size());
    graph_.edit_links(nodes, level, [&](int64_t i, std::vector<int32_t>& links) {
      const size_t own = links.size();
      add_offers(i, links);
      sizes[i] = static_cast<int>(links.size());
      if (sizes[i] > slots) links.resize(own);
    });
    size_t full = 0;
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (sizes[i] <= slots) continue;
      starts[full] = starts[i];
      nodes[full++] = nodes[i];
    }
    if (full == 0) return;
    // It leaves some slots free, so that the next few offers need no choice.
    choose_again(std::span(nodes).first(full), level, slots - slots / 16, std::ranges::max(sizes),
                 [&](int64_t i, std::vector<int32_t>& candidates) {
                   graph_.append_links(nodes[i], level, candidates);
                   add_offers(i, candidates);
                 });
  }

  /// Gives the ascending `nodes` the links of GraphContext::choose().
  void choose_again(std::span<const int32_t> nodes, int level, int slots, int most,
                    const GraphContext::Candidates& candidates_of) {
    std::vector<int32_t> chosen = context_.choose(nodes, slots, most, candidates_of);
    graph_.edit_links(nodes, level, [&](int64_t i, std::vector<int32_t>& links) {
      replace_links(links, std::span(chosen).subspan(i * slots, slots));
    });
  }

 private:
  /// The ascending nodes of a batch on one level.
  struct Level {
    std::vector<int32_t> nodes;
    std::vector<int32_t> mates;  ///< The width() nearest of them to each; empty if they are few.
  };

  int width() const { return std::min(context_.ef_construction, context_.limits().max_candidates / 2); }

  /// False, with nothing changed, if memory is too short for the nodes to search each other.
  bool link_batch(std::span<const int32_t> batch) {
    std::vector<Level> levels;
    std::vector<int32_t> nodes(batch.begin(), batch.end());
    std::ranges::sort(nodes);
    while (!nodes.empty()) {
      Level& level = levels.emplace_back(Level{nodes, {}});
      if (std::ssize(nodes) > kSmallBatch && !if_memory_allows([&] { find_mates(level); })) return false;
      std::erase_if(nodes, [&](int32_t node) { return graph_.height(node) <= std::ssize(levels); });
    }
    // From the bottom up, so that a walk never descends to a node that has no links there yet.
    for (size_t level = 0; level < levels.size(); ++level) link_on_level(levels[level], static_cast<int>(level));
    if (std::ssize(levels) - 1 > graph_.top_level()) graph_.entry = levels.back().nodes.front();
    return true;
  }

  void find_mates(Level& level) const {
    const int64_t k = std::min<int64_t>(width(), std::ssize(level.nodes));
    level.mates.assign(level.nodes.size() * k, kNoNode);
    for_each_neighbours(context_, level.nodes, k, /*exact=*/true, [&](const NeighbourChunk& chunk) {
      const std::vector<int64_t> found = download(context_.backend, chunk.labels, chunk.rows.size() * k);
      for_each_node(std::ssize(chunk.rows), [&](int64_t i) {
        std::ranges::transform(used_part(found, i, static_cast<int>(k)), &level.mates[chunk.rows[i] * k],
                               [&](int64_t row) { return level.nodes[row]; });
      });
    });
  }

  void link_on_level(const Level& batch, int level) {
    const std::vector<int32_t>& nodes = batch.nodes;
    const int64_t count = std::ssize(nodes);
    const int slots = graph_.max_links(level);
    const int walked = std::min(width(), graph_.size() + 1);
    const auto mates = static_cast<int>(batch.mates.empty() ? count : std::ssize(batch.mates) / count);
    const std::vector<int64_t> found = context_.find(graph_, nodes, level, walked);
    const int most = walked + mates + (graph_.is_live(nodes[0]) ? slots : 0);
    const std::vector<int32_t> chosen =
        context_.choose(nodes, slots, most, [&](int64_t i, std::vector<int32_t>& candidates) {
          std::ranges::copy(used_part(found, i, walked), std::back_inserter(candidates));
          std::ranges::copy(batch.mates.empty() ? std::span(nodes) : used_part(batch.mates, i, mates),
                            std::back_inserter(candidates));
          graph_.append_links(nodes[i], level, candidates);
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
  shuffle(std::span(distinct), random);
  // Most nodes have one level, and need no sorting.
  const auto lowest =
      std::stable_partition(distinct.begin(), distinct.end(), [&](int32_t node) { return graph.height(node) > 1; });
  std::ranges::stable_sort(distinct.begin(), lowest, std::greater(), [&](int32_t node) { return graph.height(node); });
  Linker(graph, context).link(distinct);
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
  } else {
    for (const int32_t node : lost) {
      for (const int32_t link : graph.links(node, level)) {
        near.push_back(link);
        graph.append_links(link, level, near);
      }
    }
  }
  for_each_node(std::ssize(near), [&](int64_t i) {
    const auto is_lost = [&](int32_t link) {
      return link >= 0 && (lost.size() < 8 || !graph.is_live(link)) && std::ranges::binary_search(lost, link);
    };
    if (graph.height(near[i]) <= level || std::ranges::none_of(graph.slots(near[i], level), is_lost)) near[i] = kNoNode;
  });
  std::erase(near, kNoNode);
  // A row behind its equal has few links that lead to it, and takes that one's place.
  for (const int32_t node : lost.first(level == 0 ? lost.size() : 0)) near.push_back(graph.next(node));
  const auto unsorted = std::ranges::is_sorted_until(near);
  std::sort(unsorted, near.end());
  std::ranges::inplace_merge(near, unsorted);
  near.erase(std::unique(near.begin(), near.end()), near.end());
  return near;
}

/// Lists the node's live links, and then those that it reaches through lost ones.
void links_around(const Graph& graph, int32_t node, int level, std::span<const int32_t> lost,
                  std::vector<int32_t>& found) {
  const auto slots = static_cast<size_t>(graph.max_links(level));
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
    std::vector<int32_t> sources = graph.size() > 0 ? find_sources(graph, lost, level) : std::vector<int32_t>();
    const int slots = graph.max_links(level);
    linker.choose_again(
        sources, level, slots, 2 * graph.width(level),
        [&](int64_t i, std::vector<int32_t>& candidates) { links_around(graph, sources[i], level, lost, candidates); });
    const int few = std::min(slots / 4, graph.size() - 1);
    for_each_node(std::ssize(sources), [&](int64_t i, std::vector<int32_t>& links) {
      graph.append_links(sources[i], level, links);
      if (std::ssize(links) >= few) sources[i] = kNoNode;
    });
    std::ranges::remove_copy(sources, std::back_inserter(stranded), kNoNode);
    for (const int32_t node : lost) graph.set_links(node, level, {});
    std::erase_if(lost, [&](int32_t node) { return graph.height(node) <= level + 1; });
  }
  std::ranges::sort(stranded);
  stranded.erase(std::unique(stranded.begin(), stranded.end()), stranded.end());
  linker.link(stranded);
}

void link_unreached(Graph& graph, const GraphContext& context) {
  constexpr int kWidth = 16;
  constexpr int64_t kDescents = 3;     // Of 1, 2 and 4 nodes, which end in different places. Faiss's is the first.
  constexpr int kEnds = 2;             // Of a walk that went astray, the nodes that are offered a link.
  constexpr int64_t kTolerance = 256;  // It stops once no more than one walk in this many goes astray.
  constexpr int64_t kMinSample = 1'024;
  constexpr int64_t kMaxSample = 65'536;
  const int64_t size = graph.size();
  const std::vector<int32_t> live = graph.size() < graph.end() ? graph.live_nodes() : std::vector<int32_t>();
  int64_t step = size * 0x9E3779B9 >> 32;  // Multiples of the golden ratio are spread evenly.
  while (std::gcd(step, size) != 1) ++step;
  Linker linker(graph, context);
  for (int64_t done = 0, count = 0; done < size; done += count) {
    count = std::min(std::clamp(done / 4, kMinSample, kMaxSample), size - done);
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
