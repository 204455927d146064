#pragma once

#include <atomic>
#include <vector>

#include "core/graph/graph_walk.hpp"
#include "core/serving/engine.hpp"

namespace nearside {

/// Float32 vectors in a hierarchical navigable small-world graph, on the CPU. A vector's id is its position.
class Hnsw final : public Engine {
 public:
  Hnsw(std::shared_ptr<Backend> host, int dim, Metric metric, Graph graph, std::unique_ptr<RowStore> rows = nullptr);

  const Graph& graph() const { return graph_; }
  /// How many candidates a walk keeps: Faiss's efConstruction and efSearch.
  int ef_construction() const { return ef_construction_; }
  int ef_search() const { return ef_search_; }

  Footprint footprint(int64_t rows) const override {
    return {0, rows * node_bytes_ + backend()->store_bytes(dim(), rows)};
  }
  size_t code_bytes() const override { return sizeof(float) * static_cast<size_t>(dim()); }
  bool results_depend_on_k() const override { return true; }
  bool set_parameter(std::string_view name, double value) const override;
  IdView ids() const override { return {graph_.size(), nullptr}; }
  uint64_t version() const override { return version_; }

  void add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask, IdPolicy policy) override;
  bool reproduces(const RowStore& /*centroids*/) const override { return true; }
  /// Builds a new graph beside the old one, since one that has lost its first nodes is worse.
  void set_centroids(const std::shared_ptr<RowStore>& rows, const Backend& home, const CallOptions& options) override;
  void clear() override;
  void reserve(int64_t rows) override;
  void trim() override;

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

 private:
  class Linking;

  NodeSpace space(const CallOptions& options = {}) const {
    return {backend()->host_math(), metric(), dim(), *rows_, options};
  }
  /// Puts the rows at `positions`, which are old or the next ones, and links them.
  void write(const RowSource& rows, std::span<const int64_t> positions, const CallOptions& options);
  void shrink_to(size_t bytes);

  Graph graph_;
  std::unique_ptr<RowStore> rows_;
  size_t node_bytes_ = 0;  ///< Of a node's links, on average.
  Charge charge_;
  mutable std::atomic<int> ef_construction_ = 40;
  mutable std::atomic<int> ef_search_ = 16;
  uint64_t version_ = 0;
};

}  // namespace nearside
