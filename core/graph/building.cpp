#include "core/graph/building.hpp"

#include "core/graph/neighbours.hpp"
#include "core/graph/node_store.hpp"
#include "core/quantize/kmeans.hpp"

namespace nearside {
namespace {

/// The links of the ascending nodes of one level, in the back end's memory.
class LevelLinks {
 public:
  LevelLinks(const GraphContext& context, std::span<const int32_t> nodes, int slots)
      : context_(context),
        nodes_(nodes),
        slots_(slots),
        links_(context.backend.make_buffer(sizeof(int32_t) * nodes.size() * slots, Purpose::scratch)) {}

  void choose_among_neighbours(int wanted) {
    const int k =
        static_cast<int>(std::min<int64_t>(std::min(wanted, context_.limits().max_candidates), std::ssize(nodes_)));
    for_each_neighbours(context_, nodes_, k, /*exact=*/false, [&](const NeighbourChunk& chunk) {
      context_.operations().choose_links(
          context_.vectors, {chunk.nodes, chunk.labels, k, links_->as<int32_t>(), slots_, chunk.names, chunk.rows},
          context_.options);
    });
  }

  /// Takes the links that the nodes have in a graph. Those in `copies` get none.
  void load(const Graph& graph, int level, const std::vector<bool>& copies) {
    std::vector<int32_t> rows;
    for_each_chunk(std::ssize(nodes_), sizeof(int32_t) * slots_, [&](int64_t first, int64_t count) {
      rows.resize(count * slots_);
      for_each_node(count, [&](int64_t i, std::vector<int32_t>& links) {
        if (!copies[nodes_[first + i]]) graph.append_links(nodes_[first + i], level, links);
        links.resize(slots_, kNoNode);
        std::ranges::copy(links, &rows[i * slots_]);
      });
      links_->write(sizeof(int32_t) * first * slots_, std::as_bytes(std::span(rows)));
    });
  }

  /// The nodes with these indexes walk a graph, and choose among their links and what they find.
  void revise_by_walks(const Graph& graph, int level, std::span<const int32_t> rows) {
    const int k =
        std::min(ceil_div(std::max(slots_, context_.ef_construction), 2), context_.limits().max_candidates - slots_);
    const int dim = context_.dim();
    const Chunks chunks = chunks_of(context_.backend, std::ssize(rows), sizeof(float) * dim + sizeof(int64_t) * k);
    const Temporary<float> queries(context_.backend, chunks.size() * dim);
    const Temporary<int64_t> found(context_.backend, chunks.size() * k);
    std::vector<int32_t> nodes;
    chunks.for_each([&](int64_t first, int64_t count) {
      context_.options.check_deadline();
      const auto some = rows.subspan(first, count);
      nodes.resize(count);
      std::ranges::transform(some, nodes.begin(), [&](int32_t row) { return nodes_[row]; });
      GraphOperations& operations = context_.operations();
      operations.gather(context_.vectors, nodes, queries.data());
      operations.walk(graph, context_.vectors,
                      {.level = level, .width = static_cast<uint32_t>(k), .takes_copies = false},
                      {.queries = Rows::dense(queries.data(), count, dim),
                       .k = k,
                       .labels = found.data(),
                       .options = context_.options});
      operations.choose_links(context_.vectors,
                              {nodes, found.data(), k, links_->as<int32_t>(), slots_, {}, some, /*revises=*/true},
                              context_.options);
    });
  }

  void add_reverse_links() {
    Backend& backend = context_.backend;
    const int kept = ceil_div(slots_, 2);
    if (kept == slots_) return;
    const std::unique_ptr<Buffer> names = is_run() ? nullptr : resident_copy(backend, nodes_, Purpose::scratch);
    const std::unique_ptr<Buffer> offers =
        backend.make_buffer(sizeof(uint64_t) * nodes_.size() * (slots_ - kept), Purpose::scratch);
    context_.operations().add_reverse_links({names ? names->as<int32_t>() : nullptr, std::ssize(nodes_),
                                             links_->as<int32_t>(), slots_, kept, offers->as<uint64_t>()},
                                            context_.options);
  }

  /// A node with no links keeps those that it has in the graph.
  void store(Graph& graph, int level) const {
    std::vector<int32_t> links;
    for_each_chunk(std::ssize(nodes_), sizeof(int32_t) * slots_, [&](int64_t first, int64_t count) {
      context_.options.check_deadline();
      links.resize(count * slots_);
      context_.backend.copy(links.data(), links_->as<int32_t>() + first * slots_, sizeof(int32_t) * links.size(), {});
      const auto some = nodes_.subspan(first, count);
      for (int64_t i = 0; level > 0 && i < count; ++i) {
        if (links[i * slots_] != kNoNode) graph.set_links(some[i], level, used_part(links, i, slots_));
      }
      if (level > 0) return;
      graph.edit_base(some.front(), some.back() + 1, [&](int32_t node, std::span<int32_t> slots) {
        const int64_t i = is_run() ? node - first : std::ranges::lower_bound(some, node) - some.begin();
        if (some[i] == node && links[i * slots_] != kNoNode) std::copy_n(&links[i * slots_], slots_, slots.begin() + 1);
      });
    });
  }

 private:
  bool is_run() const { return nodes_.back() == std::ssize(nodes_) - 1; }

  const GraphContext& context_;
  std::span<const int32_t> nodes_;
  int slots_;
  std::unique_ptr<Buffer> links_;
};

std::vector<int32_t> nodes_above(const Graph& graph, std::span<const int32_t> nodes, int level) {
  std::vector<int32_t> above;
  std::ranges::copy_if(nodes, std::back_inserter(above), [&](int32_t node) { return graph.height(node) > level + 1; });
  return above;
}

/// Builds the levels from `lowest` up, and sets the entry node. Returns the nodes of each level above 0.
std::vector<std::vector<int32_t>> build_levels(Graph& graph, std::span<const int32_t> nodes, int lowest,
                                               const GraphContext& context) {
  std::vector<std::vector<int32_t>> upper;
  for (int level = 0; !nodes.empty(); ++level) {
    graph.entry = nodes.front();
    if (level >= lowest && nodes.size() > 1) {
      LevelLinks links(context, nodes, graph.max_links(level));
      links.choose_among_neighbours(std::max(2 * graph.width(0), context.ef_construction));
      links.add_reverse_links();
      links.store(graph, level);
    }
    nodes = upper.emplace_back(nodes_above(graph, nodes, level));
  }
  return upper;
}

/// Neighbours alone never lead out of a cluster. So a node's best links of one level replace its worst of the next.
void pass_links_down(Graph& graph, std::span<const std::vector<int32_t>> upper) {
  for (int level = static_cast<int>(upper.size()) - 1; level >= 0; --level) {
    const std::vector<int32_t>& nodes = upper[level];
    const auto slots = static_cast<size_t>(graph.max_links(level));
    std::vector<std::vector<int32_t>> lists(nodes.size());
    for_each_node(std::ssize(nodes), [&](int64_t i) {
      std::vector<int32_t>& own = lists[i] = graph.links(nodes[i], level);
      std::vector<int32_t> far = graph.links(nodes[i], level + 1);
      std::erase_if(far, [&](int32_t link) { return has_node(own, link); });
      far.resize(std::min(far.size(), slots / 4));
      own.resize(std::min(own.size(), slots - far.size()));
      own.insert(own.end(), far.begin(), far.end());
    });
    graph.edit_links(nodes, level, [&](int64_t i, std::vector<int32_t>& links) { links = std::move(lists[i]); });
  }
}

/// `copies` are sorted pairs of a node among `distinct` and a later one that equals it.
void make_ring(Graph& graph, std::span<const int32_t> distinct, std::span<const std::pair<int32_t, int32_t>> copies) {
  std::vector<int32_t> earlier(distinct.size());
  for_each_node(std::ssize(distinct), [&](int64_t i) {
    const auto links = graph.slots(distinct[i], 0).subspan(1);
    const auto link = std::ranges::find_if(links, [&](int32_t other) { return other < distinct[i]; });
    earlier[i] = link != links.end() ? *link : kNoNode;
  });
  RingBuilder ring(graph.end());
  size_t next_copy = 0;
  for (size_t i = 0; i < distinct.size(); ++i) {
    const size_t first_copy = next_copy;
    while (next_copy < copies.size() && copies[next_copy].first == distinct[i]) ++next_copy;
    int32_t following = earlier[i];
    for (size_t copy = next_copy; copy-- > first_copy;)
      ring.insert_before(copies[copy].second, std::exchange(following, copies[copy].second));
    ring.insert_before(distinct[i], following);
  }
  graph.set_ring(ring.previous());
}

/// The nodes below `border` look for neighbours from the second entry node, and the others from the first. Those in
/// `copies` take no part.
void merge_level(Graph& graph, Graph before, std::span<const int32_t> nodes, int level, int32_t border,
                 std::array<int32_t, 2> entries, const std::vector<bool>& copies, const GraphContext& context) {
  if (nodes.front() >= border || nodes.back() < border) return;
  LevelLinks links(context, nodes, graph.max_links(level));
  links.load(before, level, copies);
  for (const bool second : {false, true}) {
    std::vector<int32_t> rows;
    for (int32_t row = 0; row < std::ssize(nodes); ++row) {
      if ((nodes[row] >= border) == second && !copies[nodes[row]]) rows.push_back(row);
    }
    before.entry = entries[second ? 0 : 1];
    if (level <= before.top_level()) links.revise_by_walks(before, level, rows);
  }
  links.add_reverse_links();
  links.store(graph, level);
}

}  // namespace

uint8_t draw_height(const Graph& graph, Random& random) {
  uint8_t height = 1;
  while (height < graph.max_height() && random.below(graph.degree()) == 0) ++height;
  return height;
}

Graph build_graph(const Graph& shape, int32_t end, std::span<const int32_t> nodes, const GraphContext& context) {
  const std::vector<int32_t> first = context.first_copies(nodes);
  std::vector<int32_t> distinct;
  distinct.reserve(nodes.size());
  std::vector<std::pair<int32_t, int32_t>> copies;
  std::vector<uint8_t> heights(end, 1);
  Random random(kDefaultSeed);
  for (int32_t i = 0; i < std::ssize(nodes); ++i) {
    if (first[i] != i) {
      copies.emplace_back(nodes[first[i]], nodes[i]);
      continue;
    }
    distinct.push_back(nodes[i]);
    heights[nodes[i]] = draw_height(shape, random);
  }
  std::ranges::sort(copies);

  Graph graph = shape.without_nodes();
  graph.take_room_of(shape);
  graph.append(heights);
  const std::vector<std::vector<int32_t>> upper = build_levels(graph, distinct, 0, context);
  make_ring(graph, distinct, copies);
  pass_links_down(graph, upper);
  for (const auto& [original, copy] : copies) graph.set_links(copy, 0, graph.links(original, 0));
  return graph;
}

void build_upper_levels(Graph& graph, const GraphContext& context) {
  if (graph.end() == 0) return;
  Random random(kDefaultSeed);
  std::vector<uint8_t> heights(graph.end());
  std::ranges::generate(heights, [&] { return draw_height(graph, random); });
  graph.reset_upper_levels(heights);
  build_levels(graph, run_of_nodes(0, graph.end()), 1, context);
}

void merge_graphs(Graph& graph, const Graph& other, const GraphContext& context) {
  const int32_t shift = graph.end();
  const std::array entries = {graph.entry, shift + other.entry};
  graph.append(other);
  graph.entry = entries[graph.height(entries[1]) > graph.height(entries[0]) ? 1 : 0];
  graph.reserve(context.backend.shared_from_this(), 0, /*ahead=*/false);
  // The two places where the rings meet would let a walk cross over, which only widens what it finds.
  const Graph before = graph;

  std::vector<int32_t> nodes = graph.live_nodes();
  const std::vector<int32_t> first = context.first_copies(nodes);
  std::vector<bool> copies(graph.end());
  for (int32_t i = 0; i < std::ssize(nodes); ++i) {
    // The first copy in each graph is the one that its links lead to.
    copies[nodes[i]] =
        first[i] != i && first[std::ranges::lower_bound(nodes, graph.previous(nodes[i])) - nodes.begin()] == first[i];
  }
  std::vector<std::vector<int32_t>> upper;
  for (int level = 0; !nodes.empty(); ++level) {
    merge_level(graph, before, nodes, level, shift, entries, copies, context);
    nodes = upper.emplace_back(nodes_above(graph, nodes, level));
  }
  pass_links_down(graph, upper);
}

}  // namespace nearside
