#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "core/engine.hpp"

namespace nearside {

/// Every vector in one RowStore, searched exactly. A vector's id is its position.
class Flat final : public Engine {
 public:
  enum class Variant {
    plain,
    named_for_metric,  ///< The same as plain, but for Faiss's FlatL2 and FlatIP casts.
    unit_length,       ///< Scales vectors and queries as they come in.
  };

  /// `dim` may be 0, for an index that never gets a vector.
  Flat(std::shared_ptr<Backend> backend, int dim, Metric metric, Variant variant);

  Variant variant() const { return variant_; }
  /// A host copy of the rows, which lasts until the next change or trim().
  std::span<float> lend_rows() const;

  Footprint footprint(int64_t rows) const override;
  IdView ids() const override { return {store_->size(), nullptr}; }
  uint64_t version() const override { return version_; }

  void add(const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask) override;
  void clear() override;
  void reserve(int64_t rows) override { store_->reserve(rows); }
  void trim() override;

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  void reconstruct_run(int64_t first, int64_t count, float* out) const override;
  void encode(const Rows& rows, std::byte* codes) const override;
  std::unique_ptr<Engine> copy_to(std::shared_ptr<Backend> backend) const override;

 private:
  struct Loan {
    Charge charge;
    std::unique_ptr<float[]> rows;
  };

  Rows incoming(Rows rows) const;
  size_t row_bytes() const { return sizeof(float) * static_cast<size_t>(store_dim()); }
  int store_dim() const { return dim() > 0 ? dim() : 1; }
  void require_stored(int64_t id) const;
  void changed(bool ids_too) noexcept;

  Variant variant_;
  std::unique_ptr<RowStore> store_;
  uint64_t version_ = 0;
  mutable std::mutex loan_mutex_;
  mutable std::optional<Loan> loan_;
};

}  // namespace nearside
