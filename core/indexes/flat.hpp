#pragma once

#include <memory>
#include <span>
#include <variant>

#include "core/lists/list_store.hpp"
#include "core/mapped/mapped_rows.hpp"
#include "core/serving/store_engine.hpp"

namespace nearside {

/// Every vector in one store, searched exactly. A vector's id is its position.
class Flat final : public StoreEngine {
 public:
  enum class Variant {
    plain,
    named_for_metric,  ///< The same as plain, but for Faiss's FlatL2 and FlatIP casts.
  };

  /// `dim` may be 0, for an index that never gets a vector. `element` is float32 or float16.
  Flat(const std::shared_ptr<Backend>& backend, int dim, Metric metric, Variant variant, float metric_argument = 0,
       Element element = Element::f32);
  /// Takes over a plain store, which nothing else may then change.
  explicit Flat(const TileStore& store, Variant variant = Variant::plain, float metric_argument = 0);

  /// Searches the rows where they lie, until the first change.
  void map_rows(MappedRows::Layout layout);
  void unmap() override;
  void read(std::span<const int64_t> keys, float* out) const override;

  Variant variant() const { return variant_; }
  Element element() const { return element_; }
  /// Null for float16.
  const TileStore* tiles() const { return std::get_if<TileStore>(&store_); }
  /// A host copy of the live rows, which lasts until the next change or trim().
  std::span<float> lend_rows() const;

  float metric_argument() const override { return metric_argument_; }
  Footprint footprint(int64_t count) const override;
  size_t code_bytes() const override { return size_of(element_) * static_cast<size_t>(dim()); }
  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<Flat>(*this); }
  void restore(const Engine& snapshot) noexcept override;

  void encode(const RowSource& source, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

  const TileStore* plain_rows() const override {
    return !mapped_ && tiles() != nullptr && tiles()->is_plain() ? tiles() : nullptr;
  }
  bool copies_exactly() const override { return element_ == Element::f32; }
  /// It shares the memory of `centroids`, as the second constructor does.
  void set_centroids(const TileStore& centroids, const CallOptions& options) override;

  void write(const RowSource& source, const Targets& targets, const CallOptions& options) override;
  void erase(std::span<const int64_t> keys, IdPolicy policy) override;
  void clear() override;
  void trim() override;

 private:
  /// Float16 rows are the codes of one list, whose scan multiplies on tensor cores.
  using Store = std::variant<TileStore, ListStore>;
  struct Loan {
    Charge charge;
    std::unique_ptr<float[]> rows;
  };

  int store_dim() const { return dim() > 0 ? dim() : 1; }
  Store empty_store() const;
  const RowStore* rows() const override;
  void search_rows(const Search& search) const override;

  Variant variant_;
  float metric_argument_;
  Element element_;
  Store store_;
  std::shared_ptr<const MappedRows> mapped_;  ///< While it is set, the store is empty.
  Unshared<Loan> loan_;
};

}  // namespace nearside
