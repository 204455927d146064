#include "core/indexes/hnsw.hpp"

#include <algorithm>

#include "core/backend/host_charge.hpp"
#include "core/base/metrics.hpp"
#include "core/graph/building.hpp"
#include "core/graph/graph_search.hpp"
#include "core/graph/linking.hpp"
#include "core/quantize/kmeans.hpp"

namespace nearside {

std::shared_ptr<Backend> Hnsw::home_of(const Graph& graph, const std::shared_ptr<Backend>& backend) {
  return graph.max_width() <= 2 * backend->graphs().limits().max_degree ? backend : backend->host();
}

Hnsw::Hnsw(const std::shared_ptr<Backend>& backend, const Quantizer& encoder, Metric metric, const Graph& graph)
    : StoreEngine(home_of(graph, encoder.is_additive() ? backend->host() : backend), encoder.format.dim, metric),
      settings_(encoder),
      shape_(std::make_shared<const Graph>(graph.without_nodes())),
      graph_(*shape_) {
  require_screened(metric);
  require(dim() > 0, "d is 0");
  settings_.trained = std::vector<float>();
  if (encoder.is_trained()) start_store(encoder);
}

void Hnsw::start_store(const Quantizer& encoder) {
  vectors_.emplace(backend(), metric(), encoder);
  trained_ = true;
  if (reserved_ > 0) vectors_->reserve(reserved_);
  if (graph_.end() == 0) return;
  // The keys of rows that were removed before this training stay taken until they are compacted.
  vectors_->append_codes(std::vector<uint8_t>(graph_.end() * code_bytes()));
  vectors_->erase(run_of(0, graph_.end()));
}

template <typename Change>
void Hnsw::change_graph(const CallOptions& options, Change change) {
  // Some of the work is left queued, but the change waits for all of it.
  NodeStore::Pinned pinned = vectors_->pin(/*outlives_call=*/false);
  pinned.view.estimates = false;  // Links are chosen by the distances between decoded vectors.
  change(GraphContext{*backend(), pinned.view, options.stops(), ef_construction()});
  if (backend()->device() == Backend::kCpu) return;
  graph_.reserve(backend(), reserved_, /*ahead=*/true);
  if_memory_allows([&] { graph_.pin(/*outlives_call=*/false); });
}

void Hnsw::load(NodeStore vectors, Graph graph, bool base_only) {
  require(vectors.keys() == graph.end(), "the graph has ", graph.end(), " nodes, but ", vectors.keys(), " vectors");
  charge_for(graph.end());
  vectors_ = std::move(vectors);
  graph_ = std::move(graph);
  graph_.release();
  ids_.append(graph_.end(), {});
  change_graph({}, [&](const GraphContext& context) {
    if (base_only || graph_.entry == kNoNode) build_upper_levels(graph_, context);
  });
}

Footprint Hnsw::footprint(int64_t count) const {
  const Footprint stored = NodeStore::footprint(*backend(), metric(), settings_, count) +
                           RowIds::footprint(*backend(), count, /*stored=*/false, /*with_table=*/false);
  const size_t on_device = backend()->device() != Backend::kCpu ? shape_->device_bytes(count) : 0;
  return stored + Footprint{on_device, shape_->host_bytes(count)};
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
  trained_ = old.trained_;
  reserved_ = old.reserved_;
  merging_ = false;
  limit_charge(old.charged_nodes_);
}

void Hnsw::charge_for(int64_t nodes) {
  require(nodes <= INT32_MAX, "an HNSW index would hold ", nodes, " vectors; the limit is ", INT32_MAX);
  if (nodes <= charged_nodes_) return;
  const size_t growth = graph_.host_bytes(nodes - charged_nodes_);
  backend()->host()->require_possible(growth, Purpose::rows);
  Charge charge = charge_host(backend(), Purpose::rows, growth);
  if (charge_.value) charge.absorb(std::move(*charge_.value));
  charge_.value = std::move(charge);
  charged_nodes_ = nodes;
}

void Hnsw::limit_charge(int64_t nodes) noexcept {
  charged_nodes_ = std::min(charged_nodes_, nodes);
  if (charge_.value) charge_.value->shrink_to(graph_.host_bytes(charged_nodes_));
}

void Hnsw::reserve(int64_t count) {
  const int64_t nodes = count + ids_.keys().dead();
  charge_for(nodes);
  vectors_ ? StoreEngine::reserve(count) : ids_.reserve(count);
  graph_.reserve(backend(), nodes, /*ahead=*/false);
  reserved_ = std::max(reserved_, count);
}

void Hnsw::trim() {
  StoreEngine::trim();
  limit_charge(graph_.end());
  reserved_ = 0;
  if (!graph_.has_spare_room()) return;
  Graph tight = graph_;
  tight.release();
  if (if_memory_allows([&] {
        tight.reserve(backend(), 0, /*ahead=*/false);
        tight.pin(/*outlives_call=*/false);
      }))
    graph_ = tight;
}

void Hnsw::clear() {
  graph_ = graph_.without_nodes();
  StoreEngine::clear();
  limit_charge(0);
  reserved_ = 0;
}

void Hnsw::train(const RowSource& source, const CallOptions& options) {
  if (settings_.trained_size() == 0) return;
  require(source.count() >= settings_.min_rows(), "n is ", source.count(),
          ", too few to train the codes; give at least ", settings_.min_rows());
  Quantizer encoder = settings_;
  train_on_sample(encoder, *backend(), source, options);
  start_store(encoder);
}

bool Hnsw::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const Hnsw*>(&model);
  if (!is_coded() || like == nullptr || !like->settings_.has_shape_of(settings_) || like->metric() != metric())
    return false;
  start_store(like->encoder());
  return true;
}

void Hnsw::link(std::span<const int32_t> nodes, const CallOptions& options) {
  if (!merging_) change_graph(options, [&](const GraphContext& context) { link_nodes(graph_, context, nodes); });
}

void Hnsw::write(const RowSource& source, const Targets& targets, const CallOptions& options) {
  const int64_t end = vectors_->keys();
  charge_for(end + targets.appended);
  StoreEngine::write(source, targets, options);
  std::vector<int32_t> nodes = targets.keys.empty() ? run_of_nodes(end, source.count()) : nodes_of(targets.keys);
  if (targets.appended == source.count()) return link(nodes, options);
  change_graph(options, [&](const GraphContext& context) {
    std::vector<int32_t> replaced;
    std::ranges::copy_if(nodes, std::back_inserter(replaced), [&](int32_t node) { return node < end; });
    unlink_nodes(graph_, context, replaced);
    link_nodes(graph_, context, nodes);
  });
}

void Hnsw::add_records(const Records& records, std::span<const int64_t> ids) {
  if (!is_coded()) return Engine::add_records(records, ids);
  const int64_t end = vectors_->keys();
  charge_for(end + records.count());
  vectors_->append_codes(records.bytes);
  ids_.append(records.count(), ids);
  link(run_of_nodes(end, records.count()), {});
}

void Hnsw::merge_from(const Hnsw& other, const std::function<void()>& add_rows) {
  // A few rows are linked in less time than the pass over all nodes takes.
  constexpr int64_t kMinRows = 256;
  constexpr int64_t kLeastRatio = 8;
  const int64_t ratio = std::max(kLeastRatio, backend()->graphs().limits().links_per_build);
  merging_ = graph_.level_starts() == other.graph_.level_starts() &&
             other.size() >= std::max(kMinRows, size() / ratio) && (size() == 0 || size() >= kMinRows);
  add_rows();
  if (!std::exchange(merging_, false)) return;
  change_graph({}, [&](const GraphContext& context) {
    Graph theirs = other.graph_.compacted();
    theirs.thread_ring();
    graph_.thread_ring();
    if (graph_.size() == 0) return graph_.append(theirs);
    merge_graphs(graph_, theirs, context);
    link_unreached(graph_, context);
  });
}

void Hnsw::erase(std::span<const int64_t> keys, IdPolicy policy) {
  change_graph({}, [&](const GraphContext& context) { unlink_nodes(graph_, context, nodes_of(keys)); });
  StoreEngine::erase(keys, policy);
}

void Hnsw::compact() {
  if (ids_.keys().dead() == 0) return;
  graph_ = graph_.compacted();
  StoreEngine::compact();
  change_graph({}, [](const GraphContext& /*context*/) {});
}

void Hnsw::search_rows(const Search& search) const {
  search_graph(*backend(), graph_, *vectors_, ids_.keys(),
               search.params.ef_search > 0 ? search.params.ef_search : ef_search(), search);
}

void Hnsw::search_exactly(const Search& search) const { vectors_->search(search); }

void Hnsw::encode(const RowSource& source, uint8_t* codes) const {
  if (!is_coded()) return Engine::encode(source, codes);
  vectors_->coder()->encode(source, [&](int64_t first, const CodedRows& coded) {
    backend()->copy(codes + first * code_bytes(), coded.codes.data(), coded.codes.size(), {});
  });
}

void Hnsw::decode(const uint8_t* codes, int64_t count, float* out) const {
  if (!is_coded()) return Engine::decode(codes, count, out);
  for_each_chunk(count, code_bytes(), [&](int64_t first, int64_t length) {
    const std::vector<uint8_t> some = download(*backend(), codes + first * code_bytes(), length * code_bytes());
    vectors_->coder()->decode({std::vector<int64_t>(length), {}, some}, out + first * dim());
  });
}

Records Hnsw::read_records(std::span<const int64_t> keys) const {
  return is_coded() ? Records{code_bytes(), vectors_->read_codes(keys)} : Engine::read_records(keys);
}

std::unique_ptr<Engine> Hnsw::copy_to(const Destination& to) const {
  auto copy = std::make_unique<Hnsw>(to.backend, encoder(), metric(), graph_);
  copy->ef_construction_.set(ef_construction());
  copy->ef_search_.set(ef_search());
  if (to.empty || size() == 0) return copy;
  NodeStore vectors = *copy->vectors_;
  if (is_coded()) {
    vectors.reserve(size());
    for_each_chunk(size(), code_bytes() + sizeof(int64_t), [&](int64_t first, int64_t count) {
      vectors.append_codes(vectors_->read_codes(ids_.keys().keys_from(first, count)));
    });
  } else {
    TileStore tiles = *vectors.tiles();
    copy_rows(*vectors_, ids_.keys(), tiles, dim());
    vectors = NodeStore(tiles);
  }
  copy->load(std::move(vectors), graph_.compacted());
  return copy;
}

}  // namespace nearside
