#include "core/indexes/hnsw.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "core/backend/host_charge.hpp"
#include "core/backend/host_results.hpp"
#include "core/backend/row_source.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "core/ids/masks.hpp"

namespace nearside {
namespace {

constexpr size_t kMaxLinkedAtOnce = 1'024;

/// Appending a node takes some tens of nanoseconds.
constexpr int32_t kNodesPerCheck = 16'384;

/// Calls task(i, NodeSpace) for each number below `count`, and checks the deadline before each.
template <typename Task>
void for_each_in_parallel(size_t count, const NodeSpace& space, const Task& task) {
  parallel_for(static_cast<int64_t>(count), [&](int64_t i) {
    const DefaultFloatMode mode;
    space.options.check_deadline();
    task(static_cast<size_t>(i), NodeSpace(space));
  });
}

}  // namespace

/// Links nodes a batch at a time. Each batch finds its neighbours in the graph as it was before, so the result does
/// not depend on the threads. What it changes in older nodes can be undone.
class Hnsw::Linking {
 public:
  Linking(Hnsw& owner, int32_t old_size)
      : graph_(owner.graph_), width_(owner.ef_construction_), old_size_(old_size), old_entry_(graph_.entry) {}

  void link(const NodeSpace& space, std::span<const int32_t> batch) {
    std::vector<std::vector<std::vector<int32_t>>> found(batch.size());
    for_each_in_parallel(graph_.entry != Graph::kNoNode ? batch.size() : 0, space,
                         [&](size_t i, const NodeSpace& own) { found[i] = find_neighbours(own, batch[i]); });
    std::map<Place, std::vector<int32_t>> offers;
    for (size_t i = 0; i < batch.size(); ++i) {
      space.options.check_deadline();
      for (int level = 0; level < std::ssize(found[i]); ++level) {
        for (const int32_t other : found[i][level]) {
          offers[{batch[i], level}].push_back(other);
          offers[{other, level}].push_back(batch[i]);
        }
      }
      if (graph_.heights[batch[i]] - 1 > graph_.top_level()) graph_.entry = batch[i];
    }
    const std::vector<std::pair<Place, std::vector<int32_t>>> changes(offers.begin(), offers.end());
    for (const auto& change : changes) remember(change.first);
    for_each_in_parallel(changes.size(), space, [&](size_t i, const NodeSpace& own) {
      const auto [node, level] = changes[i].first;
      std::vector<int32_t> candidates = changes[i].second;
      std::ranges::copy(graph_.neighbours(node, level), std::back_inserter(candidates));
      choose_links(own, node, std::move(candidates), graph_.slots(node, level));
    });
  }

  void undo() noexcept {
    for (const auto& [place, links] : saved_) std::ranges::copy(links, graph_.slots(place.first, place.second).begin());
    graph_.entry = old_entry_;
    graph_.truncate(old_size_);
  }

 private:
  using Place = std::pair<int32_t, int>;  ///< A node and a level.

  std::vector<std::vector<int32_t>> find_neighbours(const NodeSpace& space, int32_t node) const {
    const int top = std::min(graph_.heights[node] - 1, graph_.top_level());
    std::vector<std::vector<int32_t>> levels(top + 1);
    std::vector<Key> nearest = descend(graph_, space, space.vector(node), top);
    for (int level = top; level >= 0; --level) {
      nearest = walk_level(graph_, space, space.vector(node), nearest, level, width_);
      std::vector<int32_t> candidates(nearest.size());
      std::ranges::transform(nearest, candidates.begin(), position_of);
      levels[level].resize(graph_.level_starts[level + 1] - graph_.level_starts[level]);
      choose_links(space, node, std::move(candidates), levels[level]);
      std::erase(levels[level], Graph::kNoNode);
    }
    return levels;
  }

  void remember(const Place& place) {
    const std::span<const int32_t> links = graph_.slots(place.first, place.second);
    if (place.first < old_size_) saved_.try_emplace(place, links.begin(), links.end());
  }

  Graph& graph_;
  size_t width_;
  int32_t old_size_;
  int32_t old_entry_;
  std::map<Place, std::vector<int32_t>> saved_;
};

Hnsw::Hnsw(std::shared_ptr<Backend> host, int dim, Metric metric, Graph graph, std::unique_ptr<RowStore> rows)
    : Engine(std::move(host), dim, metric), graph_(std::move(graph)), rows_(std::move(rows)) {
  require_screened(metric);
  require(dim > 0, "d is 0");
  graph_.check();
  if (!rows_) rows_ = backend()->make_store(dim, metric);
  require(rows_->size() == graph_.size(), "the graph has ", graph_.size(), " nodes, but ", rows_->size(), " vectors");
  node_bytes_ = sizeof(int32_t) * (graph_.level_starts[1] + 3) + sizeof(uint64_t);
  charge_ = charge_host(backend(), Purpose::rows, size() * node_bytes_);
}

bool Hnsw::set_parameter(std::string_view name, double value) const {
  if (name != "efSearch" && name != "efConstruction") return false;
  require(value >= 1, name, " is ", value, "; it must be at least 1");
  (name == "efSearch" ? ef_search_ : ef_construction_) = static_cast<int>(std::min<double>(value, INT32_MAX));
  return true;
}

void Hnsw::reserve(int64_t rows) {
  require(rows <= INT32_MAX, "an HNSW index would hold ", rows, " vectors; the limit is ", INT32_MAX);
  if (rows * node_bytes_ <= charge_.bytes()) return;
  const size_t growth = rows * node_bytes_ - charge_.bytes();
  backend()->require_possible(growth, Purpose::rows);
  Charge charge = charge_host(backend(), Purpose::rows, growth);
  rows_->reserve(rows);
  graph_.links.reserve(rows * (graph_.level_starts[1] + 2));
  charge_.absorb(std::move(charge));
}

void Hnsw::trim() { shrink_to(size() * node_bytes_); }

void Hnsw::shrink_to(size_t bytes) {
  rows_->trim();
  graph_.links.shrink_to_fit();
  charge_.shrink_to(bytes);
}

void Hnsw::set_centroids(const std::shared_ptr<RowStore>& rows, const Backend& home, const CallOptions& options) {
  const std::unique_ptr<Engine> copy = copy_to({.backend = backend(), .empty = true});
  auto& fresh = static_cast<Hnsw&>(*copy);
  fresh.Engine::set_centroids(rows, home, options);
  graph_ = std::move(fresh.graph_);
  rows_ = std::move(fresh.rows_);
  charge_ = std::move(fresh.charge_);
  ++version_;
}

void Hnsw::clear() {
  graph_.entry = Graph::kNoNode;
  graph_.truncate(0);
  rows_->clear();
  trim();
  ++version_;
}

void Hnsw::add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  refuse_ids(ids);
  write(rows, run_of(size(), rows.count()), options);
}

void Hnsw::upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  require_positions_or_next(ids);
  write(rows, ids, options);
}

void Hnsw::write(const RowSource& rows, std::span<const int64_t> positions, const CallOptions& options) {
  const int32_t before = graph_.size();
  const int64_t after = std::max<int64_t>(before, std::ranges::max(positions) + 1);
  std::vector<int64_t> replaced;
  std::ranges::copy_if(positions, std::back_inserter(replaced), [&](int64_t position) { return position < before; });
  std::vector<float> old(replaced.size() * dim());
  rows_->gather(replaced, old.data());
  Linking linking(*this, before);
  const size_t held = charge_.bytes();
  if (after * node_bytes_ > held) {
    // Room to spare leaves half of what the budget has left, so it never costs an add that would fit.
    const size_t row_bytes = node_bytes_ + 2 * code_bytes() + 64;
    const auto affordable = before + static_cast<int64_t>(backend()->accounts().room(Pool::host) / 2 / row_bytes);
    reserve(std::max(after, std::min<int64_t>({int64_t{before} + before / 4, affordable, INT32_MAX})));
  }
  try {
    write_rows(*backend(), rows, *backend(), *rows_, replaced.empty() ? std::span<const int64_t>() : positions,
               options);
    Random random(before);
    while (graph_.size() < after) {
      if (graph_.size() % kNodesPerCheck == 0) options.check_deadline();
      int height = 1;
      while (height < graph_.max_height() && random.below(graph_.degree()) == 0) ++height;
      graph_.append(height);
    }
    // Nodes of one batch cannot find each other, so a batch is a small and random part of the graph.
    std::vector<int32_t> order(positions.begin(), positions.end());
    for (int64_t i = std::ssize(order) - 1; i > 0; --i) std::swap(order[i], order[random.below(i + 1)]);
    options.check_deadline();
    // Most nodes have one level, and need no sorting.
    const auto lowest = std::ranges::stable_partition(order, [&](int32_t node) { return graph_.heights[node] > 1; });
    std::ranges::stable_sort(order.begin(), lowest.begin(), std::greater(),
                             [&](int32_t node) { return graph_.heights[node]; });
    for (size_t done = 0, count = 0; done < order.size(); done += count) {
      count = std::min({1 + done / 32, kMaxLinkedAtOnce, order.size() - done});
      linking.link(space(options), std::span(order).subspan(done, count));
    }
  } catch (...) {
    linking.undo();
    rows_->truncate(before);
    if (!replaced.empty()) rows_->write(Rows::dense(old.data(), std::ssize(replaced), dim()), replaced, {});
    if (charge_.bytes() > held) shrink_to(held);
    throw;
  }
  ++version_;
}

/// A node that loses a neighbour chooses again, among its others and the nearest that it reached through lost ones.
void Hnsw::retain(std::span<const uint32_t> mask, IdPolicy /*policy*/) {
  Graph kept;
  kept.level_starts = graph_.level_starts;
  std::vector<int32_t> numbers(graph_.size(), Graph::kNoNode);
  for (int32_t node = 0; node < graph_.size(); ++node) {
    if (!has_position(mask.data(), node)) continue;
    numbers[node] = kept.size();
    kept.append(graph_.heights[node]);
    if (node == graph_.entry || graph_.heights[node] - 1 > kept.top_level()) kept.entry = numbers[node];
  }
  const NodeSpace nodes = space();
  const size_t max_passed = 16 * static_cast<size_t>(graph_.level_starts[1]);
  for_each_in_parallel(numbers.size(), nodes, [&](size_t number, const NodeSpace& own) {
    const auto node = static_cast<int32_t>(number);
    for (int level = 0; numbers[node] != Graph::kNoNode && level < graph_.heights[node]; ++level) {
      const std::span<int32_t> slots = kept.slots(numbers[node], level);
      std::vector<int32_t> candidates;
      std::vector<int32_t> passed{node};
      for (size_t i = 0; i < passed.size() && i < max_passed && candidates.size() < 4 * slots.size(); ++i) {
        for (const int32_t other : graph_.neighbours(passed[i], level)) {
          (numbers[other] != Graph::kNoNode ? candidates : passed).push_back(other);
        }
      }
      choose_links(own, node, std::move(candidates), slots);
      for (int32_t& link : slots) link = link != Graph::kNoNode ? numbers[link] : link;
    }
  });
  rows_->retain(mask);
  graph_ = std::move(kept);

  ++version_;
}

void Hnsw::search(const Search& search) const {
  const int64_t asked = search.params.ef_search > 0 ? search.params.ef_search : ef_search_.load();
  const auto width = static_cast<size_t>(std::max(asked, search.k));
  RowSource(search.queries)
      .for_each(*backend(), 0, RowSource::NotFinite::pass, search.options, [&](int64_t first, const Dense& chunk) {
        for_each_in_parallel(chunk.count, space(search.options), [&](size_t i, const NodeSpace& nodes) {
          const int64_t number = first + static_cast<int64_t>(i);
          const float* query = chunk.data + i * dim();
          std::vector<Key> best;
          if (size() > 0 && std::isfinite(*query)) {
            best =
                walk_level(graph_, nodes, query, descend(graph_, nodes, query, 0), 0, width, host_mask(search, number));
          }
          write_results(search, metric(), number, best);
        });
      });
}

void Hnsw::reconstruct(std::span<const int64_t> ids, float* out) const {
  for (const int64_t id : ids) require_position(id);
  rows_->gather(ids, out);
}

std::unique_ptr<Engine> Hnsw::copy_to(const Destination& to) const {
  Graph bare;
  bare.level_starts = graph_.level_starts;
  auto copy = to.empty ? std::make_unique<Hnsw>(to.backend->host(), dim(), metric(), std::move(bare))
                       : std::make_unique<Hnsw>(to.backend->host(), dim(), metric(), graph_,
                                                copy_store(*rows_, *to.backend->host(), dim(), metric()));
  copy->ef_construction_ = ef_construction();
  copy->ef_search_ = ef_search();
  return copy;
}

}  // namespace nearside
