#include "core/indexes/hnsw.hpp"

#include <algorithm>

#include "core/backend/host_charge.hpp"
#include "core/backend/host_results.hpp"
#include "core/base/metrics.hpp"
#include "core/graph/linking.hpp"

namespace nearside {
namespace {

TileStore no_vectors(const std::shared_ptr<Backend>& host, int dim, Metric metric) {
  require_screened(metric);
  require(dim > 0, "d is 0");
  return {host, dim, metric, /*read_by_key=*/true};
}

}  // namespace

Hnsw::Hnsw(const TileStore& vectors, Graph graph)
    : StoreEngine(vectors.backend(), vectors.dim(), vectors.metric()),
      graph_(std::move(graph)),
      vectors_(vectors),
      node_bytes_(sizeof(int32_t) * (graph_.width(0) + 3) + sizeof(uint64_t)) {
  require_screened(metric());
  require(vectors.size() == graph_.size(), "the graph has ", graph_.size(), " nodes, but ", vectors.size(), " vectors");
  charge_for(graph_.size());
  ids_.append(graph_.size(), {});
}

Hnsw::Hnsw(const std::shared_ptr<Backend>& host, int dim, Metric metric, Graph graph)
    : Hnsw(no_vectors(host, dim, metric), std::move(graph)) {}

Footprint Hnsw::footprint(int64_t count) const {
  const Footprint stored = TileStore::footprint(*backend(), dim(), count, /*read_by_key=*/true) +
                           RowIds::footprint(*backend(), count, /*stored=*/false, /*with_table=*/false);
  return {0, count * node_bytes_ + stored.backend + stored.host};
}

bool Hnsw::set_parameter(std::string_view name, double value) const {
  if (name != "efSearch" && name != "efConstruction") return false;
  require(value >= 1, name, " is ", value, "; it must be at least 1");
  (name == "efSearch" ? ef_search_ : ef_construction_).set(static_cast<int>(std::min<double>(value, INT32_MAX)));
  return true;
}

void Hnsw::restore(const Engine& snapshot) noexcept {
  const auto& old = static_cast<const Hnsw&>(snapshot);
  graph_ = old.graph_;
  vectors_ = old.vectors_;
  ids_ = old.ids_;
  limit_charge(old.charged_nodes_);
}

void Hnsw::charge_for(int64_t nodes) {
  require(nodes <= INT32_MAX, "an HNSW index would hold ", nodes, " vectors; the limit is ", INT32_MAX);
  if (nodes <= charged_nodes_) return;
  const size_t growth = (nodes - charged_nodes_) * node_bytes_;
  backend()->require_possible(growth, Purpose::rows);
  Charge charge = charge_host(backend(), Purpose::rows, growth);
  if (charge_.value) charge.absorb(std::move(*charge_.value));
  charge_.value = std::move(charge);
  charged_nodes_ = nodes;
}

void Hnsw::limit_charge(int64_t nodes) noexcept {
  charged_nodes_ = std::min(charged_nodes_, nodes);
  if (charge_.value) charge_.value->shrink_to(charged_nodes_ * node_bytes_);
}

void Hnsw::reserve(int64_t count) {
  charge_for(count);
  StoreEngine::reserve(count);
}

void Hnsw::trim() {
  StoreEngine::trim();
  limit_charge(size());
}

void Hnsw::clear() {
  graph_ = graph_.without_nodes();
  StoreEngine::clear();
  limit_charge(0);
}

void Hnsw::write(const RowSource& source, const Targets& targets, const CallOptions& options) {
  const std::vector<int64_t> next = run_of(size(), targets.keys.empty() ? source.count() : 0);
  charge_for(size() + targets.appended);
  StoreEngine::write(source, targets, options);
  const TileStore::Pinned pinned = vectors_.pin(/*outlives_call=*/false, /*by_key=*/true);
  link_nodes(graph_, space(pinned, options), targets.keys.empty() ? next : targets.keys, ef_construction());
}

void Hnsw::compact() {
  if (ids_.keys().dead() == 0) return;
  graph_ =
      keep_nodes(graph_, space(vectors_.pin(/*outlives_call=*/false, /*by_key=*/true), {}), ids_.keys().live_mask());
  StoreEngine::compact();
}

void Hnsw::search_rows(const Search& search) const {
  const int64_t asked = search.params.ef_search > 0 ? search.params.ef_search : ef_search();
  const auto width = static_cast<size_t>(std::max(asked, search.k));
  const TileStore::Pinned pinned = vectors_.pin(/*outlives_call=*/false, /*by_key=*/true);
  RowSource(search.queries)
      .for_each(*backend(), 0, RowSource::NotFinite::pass, search.options, [&](int64_t first, const Dense& chunk) {
        for_each_in_parallel(chunk.count, space(pinned, search.options), [&](size_t i, const NodeSpace& nodes) {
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

std::unique_ptr<Engine> Hnsw::copy_to(const Destination& to) const {
  TileStore vectors = no_vectors(to.backend->host(), dim(), metric());
  if (!to.empty) copy_rows(vectors_, ids_.keys(), vectors, dim());
  auto copy = std::make_unique<Hnsw>(vectors, to.empty ? graph_.without_nodes() : graph_);
  copy->ef_construction_.set(ef_construction());
  copy->ef_search_.set(ef_search());
  return copy;
}

}  // namespace nearside
