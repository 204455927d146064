#pragma once

#include "core/quantize/quantizer.hpp"
#include "core/serving/store_engine.hpp"

namespace nearside {

/// The coarse quantizer of the inverted multi-index. Its vectors are all pairs of a codeword for the first half of the
/// dimensions and one for the second, so a search computes only the distances to the codewords. A pair's id is its PQ
/// code. It runs on the CPU, by L2, and takes no vectors but those of its training.
class MultiIndex final : public StoreEngine {
 public:
  static constexpr int kMaxBits = 12;

  /// `halves` is a PQ with two subspaces. The index is trained if that is.
  MultiIndex(const std::shared_ptr<Backend>& backend, const Quantizer& halves);

  /// With its trained values, once it has them.
  const Quantizer& halves() const { return *halves_; }
  // These need no lock.
  const CodeFormat& format() const { return format_; }
  int64_t pairs() const { return int64_t{1} << 2 * format_.bits; }
  /// Trains codebooks on the points, and returns all their pairs, for set_centroids().
  TileStore learn_centroids(const Dense& points, Random& random, const CallOptions& options) const;

  Footprint footprint(int64_t /*rows*/) const override { return {0, sizeof(float) * dim() << format_.bits}; }
  size_t code_bytes() const override { return sizeof(float) * dim(); }
  bool trained() const override { return trained_; }
  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<MultiIndex>(*this); }
  void restore(const Engine& snapshot) noexcept override;

  void read(std::span<const int64_t> keys, float* out) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;
  bool copies_exactly() const override { return true; }
  /// The rows must be all pairs of some codebooks, in order.
  void set_centroids(const TileStore& centroids, const CallOptions& options) override;

  void write(const RowSource& source, const Targets& targets, const CallOptions& options) override;
  void erase(std::span<const int64_t> keys, IdPolicy policy) override;
  void clear() override;
  void reserve(int64_t /*count*/) override {}

 private:
  const RowStore* rows() const override { return nullptr; }
  void search_rows(const Search& search) const override;
  void install(Quantizer halves);
  /// The distances of one half of a query to its codewords, with their numbers; the first `count` in order.
  std::vector<Key> rank_codewords(const float* query, int half, size_t count) const;
  std::vector<Key> nearest_pairs(const float* query, int64_t k, const uint32_t* mask) const;

  CodeFormat format_;
  std::shared_ptr<const Quantizer> halves_;
  CopiedAtomic<bool> trained_ = false;
};

}  // namespace nearside
