#pragma once

#include "core/graph/graph_context.hpp"
#include "core/graph/node_store.hpp"
#include "core/serving/store_engine.hpp"

namespace nearside {

/// The M of the graph that stands for an NSG with `links` a node. Throws unless those are from 3 to 512.
inline int degree_of_nsg(int64_t links) {
  require(links >= 3 && links <= 512, "NSG's R is ", links, "; it must be from 3 to 512");
  return static_cast<int>(ceil_div(links, 2));
}

/// Float32 vectors or codes in a hierarchical navigable small-world graph. A vector's id is its position, and its node
/// is its key.
class Hnsw final : public StoreEngine {
 public:
  /// `backend`, or its host if the graph has too many slots for it.
  static std::shared_ptr<Backend> home_of(const Graph& graph, const std::shared_ptr<Backend>& backend);

  /// An empty index, which is trained if the quantizer is. It goes to home_of().
  Hnsw(const std::shared_ptr<Backend>& backend, const Quantizer& encoder, Metric metric, const Graph& graph);
  /// Fills an empty index. `vectors` is on its back end, with a row for each node of a compact graph. With `base_only`,
  /// or with no entry node, it makes the upper levels itself.
  void load(NodeStore vectors, Graph graph, bool base_only = false);

  const Graph& graph() const { return graph_; }
  /// With its trained values, once it has them.
  const Quantizer& encoder() const { return is_coded() && vectors_ ? vectors_->coder()->encoder() : settings_; }
  bool is_coded() const { return !settings_.is_float32(); }
  /// How many candidates a walk keeps: Faiss's efConstruction and efSearch.
  int ef_construction() const { return ef_construction_.get(); }
  int ef_search() const { return ef_search_.get(); }

  /// Calls add_rows(), which adds the records of `other` to this index in order, through whatever wraps it. They then
  /// keep the links that they have there, and only those between the two graphs are made.
  void merge_from(const Hnsw& other, const std::function<void()>& add_rows);

  Footprint footprint(int64_t count) const override;
  size_t code_bytes() const override { return settings_.format.bytes(); }
  bool trained() const override { return trained_; }
  const Quantizer* encoder_settings() const override { return is_coded() ? &settings_ : nullptr; }
  bool results_depend_on_k() const override { return true; }
  bool set_parameter(std::string_view name, double value) const override;
  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<Hnsw>(*this); }
  void restore(const Engine& snapshot) noexcept override;

  /// Scores every row.
  void search_exactly(const Search& search) const;
  void encode(const RowSource& source, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  Records read_records(std::span<const int64_t> keys) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;
  bool copies_exactly() const override { return !is_coded(); }

  void train(const RowSource& source, const CallOptions& options) override;
  bool copy_training(const Engine& model) override;
  void write(const RowSource& source, const Targets& targets, const CallOptions& options) override;
  void add_records(const Records& records, std::span<const int64_t> ids) override;
  void erase(std::span<const int64_t> keys, IdPolicy policy) override;
  void clear() override;
  void reserve(int64_t count) override;
  void compact() override;
  void trim() override;

 private:
  const RowStore* rows() const override { return vectors_ ? &*vectors_ : nullptr; }
  void search_rows(const Search& search) const override;
  void start_store(const Quantizer& encoder);
  /// Calls change(const GraphContext&), and then brings the graph's copy on the device up to date.
  template <typename Change>
  void change_graph(const CallOptions& options, Change change);
  void link(std::span<const int32_t> nodes, const CallOptions& options);
  /// Makes the charge for the graph cover at least, or at most, so many nodes.
  void charge_for(int64_t nodes);
  void limit_charge(int64_t nodes) noexcept;

  Quantizer settings_;
  std::shared_ptr<const Graph> shape_;  ///< With no nodes, for the members that hold no lock.
  Graph graph_;
  std::optional<NodeStore> vectors_;
  CopiedAtomic<bool> trained_ = false;
  int64_t reserved_ = 0;
  bool merging_ = false;
  int64_t charged_nodes_ = 0;
  Unshared<Charge> charge_;
  Setting<int> ef_construction_{40};
  Setting<int> ef_search_{16};
};

}  // namespace nearside
