#pragma once

#include "core/graph/graph_walk.hpp"
#include "core/serving/store_engine.hpp"

namespace nearside {

/// Float32 vectors in a hierarchical navigable small-world graph, on the CPU. A vector's id is its position, and so is
/// its key: a removal repairs and renumbers the whole graph.
class Hnsw final : public StoreEngine {
 public:
  /// `vectors` is a plain store on the CPU that can be read by key, with a row for each node.
  Hnsw(const TileStore& vectors, Graph graph);
  /// An empty index.
  Hnsw(const std::shared_ptr<Backend>& host, int dim, Metric metric, Graph graph);

  const Graph& graph() const { return graph_; }
  /// How many candidates a walk keeps: Faiss's efConstruction and efSearch.
  int ef_construction() const { return ef_construction_.get(); }
  int ef_search() const { return ef_search_.get(); }

  Footprint footprint(int64_t count) const override;
  size_t code_bytes() const override { return sizeof(float) * static_cast<size_t>(dim()); }
  bool results_depend_on_k() const override { return true; }
  bool set_parameter(std::string_view name, double value) const override;
  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<Hnsw>(*this); }
  void restore(const Engine& snapshot) noexcept override;

  std::unique_ptr<Engine> copy_to(const Destination& to) const override;
  bool copies_exactly() const override { return true; }

  void write(const RowSource& source, const Targets& targets, const CallOptions& options) override;
  void clear() override;
  void reserve(int64_t count) override;
  void compact() override;
  bool needs_dense_keys() const override { return true; }
  void trim() override;

 private:
  const RowStore* rows() const override { return &vectors_; }
  void search_rows(const Search& search) const override;
  NodeSpace space(const TileStore::Pinned& pinned, const CallOptions& options) const {
    return {backend()->host_math(), pinned.view, options};
  }
  /// Makes the charge for the graph cover at least, or at most, so many nodes.
  void charge_for(int64_t nodes);
  void limit_charge(int64_t nodes) noexcept;

  Graph graph_;
  TileStore vectors_;
  size_t node_bytes_;  ///< Of a node's links, on average.
  int64_t charged_nodes_ = 0;
  Unshared<Charge> charge_;
  Setting<int> ef_construction_{40};
  Setting<int> ef_search_{16};
};

}  // namespace nearside
