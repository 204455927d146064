#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "core/serving/engine.hpp"

namespace nearside {

/// Every vector in one RowStore, searched exactly. A vector's id is its position.
class Flat final : public Engine {
 public:
  enum class Variant {
    plain,
    named_for_metric,  ///< The same as plain, but for Faiss's FlatL2 and FlatIP casts.
  };

  /// `dim` may be 0, for an index that never gets a vector. It starts with `rows`, if there are any.
  Flat(std::shared_ptr<Backend> backend, int dim, Metric metric, Variant variant, float metric_argument = 0,
       std::shared_ptr<RowStore> rows = nullptr);

  Variant variant() const { return variant_; }
  /// Float32, or float16 in a copy that was asked for so.
  Element element() const { return element_; }
  /// A host copy of the rows, which lasts until the next change or trim().
  std::span<float> lend_rows() const;
  /// The rows as they are now, for good: the next change is made to a copy.
  std::shared_ptr<const RowStore> share_rows() const override;
  bool reproduces(const RowStore& store) const override { return store_.get() == &store; }
  /// Replaces the rows with those of a store of this back end, which others may go on reading.
  void adopt_rows(std::shared_ptr<RowStore> store) noexcept;

  float metric_argument() const override { return metric_argument_; }
  Footprint footprint(int64_t rows) const override;
  size_t code_bytes() const override { return size_of(element_) * static_cast<size_t>(dim()); }
  void set_centroids(const std::shared_ptr<RowStore>& rows, const Backend& home, const CallOptions& options) override;
  IdView ids() const override { return {store_->size(), nullptr}; }
  uint64_t version() const override { return version_; }

  void add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask, IdPolicy policy) override;
  void clear() override;
  void reserve(int64_t rows) override { own_store().reserve(rows); }
  void trim() override;

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  void reconstruct_run(int64_t first, int64_t count, float* out) const override;
  void encode(const RowSource& rows, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

 private:
  struct Loan {
    Charge charge;
    std::unique_ptr<float[]> rows;
  };

  int store_dim() const { return dim() > 0 ? dim() : 1; }
  RowStore& own_store();
  void changed() noexcept;

  Variant variant_;
  float metric_argument_;
  std::shared_ptr<RowStore> store_;
  Element element_;
  mutable std::atomic<bool> shared_ = false;
  uint64_t version_ = 0;
  mutable std::mutex loan_mutex_;
  mutable std::optional<Loan> loan_;
};

}  // namespace nearside
