#pragma once

#include <atomic>
#include <vector>

#include "core/engine.hpp"
#include "core/graph_walk.hpp"

namespace nearside {

/// Float32 vectors in a hierarchical navigable small-world graph, on the CPU. A vector's id is its position.
class Hnsw final : public Engine {
 public:
  Hnsw(std::shared_ptr<Backend> host, int dim, Metric metric, Graph graph, std::vector<float> vectors = {});

  const Graph& graph() const { return graph_; }
  /// How many candidates a walk keeps: Faiss's efConstruction and efSearch.
  int build_width() const { return build_width_; }
  int search_width() const { return search_width_; }

  Footprint footprint(int64_t rows) const override { return {0, rows * node_bytes_}; }
  size_t code_bytes() const override { return sizeof(float) * static_cast<size_t>(dim()); }
  bool steered_by_k() const override { return true; }
  bool adjust(std::string_view name, double value) const override;
  IdView ids() const override { return {graph_.size(), nullptr}; }
  uint64_t version() const override { return version_; }

  void add(const Source& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const Source& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask, Survivors survivors) override;
  /// Replaces all vectors, with a graph that is built beside the old one.
  void assign(const Source& rows, const CallOptions& options);
  void clear() override;
  void reserve(int64_t rows) override;
  void trim() override;

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

 private:
  class Linking;

  NodeSpace space(const CallOptions& options = {}) const {
    return {backend()->dense(), metric(), dim(), vectors_.data(), options};
  }
  /// Puts the rows at `positions`, which are old or the next ones, and links them.
  void write(const Source& rows, std::span<const int64_t> positions, const CallOptions& options);
  void shrink_to(size_t bytes);

  Graph graph_;
  std::vector<float> vectors_;
  size_t node_bytes_ = 0;  ///< On average.
  Charge charge_;
  mutable std::atomic<int> build_width_ = 40;
  mutable std::atomic<int> search_width_ = 16;
  uint64_t version_ = 0;
};

}  // namespace nearside
