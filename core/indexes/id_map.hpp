#pragma once

#include <memory>
#include <span>

#include "core/mapped/mapped_ids.hpp"
#include "core/serving/wrapper.hpp"

namespace nearside {

/// Gives the rows of an inner index the caller's ids, which may repeat.
class IdMap final : public Wrapper {
 public:
  enum class Variant {
    plain,
    searchable,  ///< Can reconstruct a vector by its id: Faiss's IDMap2.
  };

  /// `inner` must hold one vector for each of `ids`.
  IdMap(const std::shared_ptr<Index>& inner, Variant variant, std::span<const int64_t> ids = {});
  /// The same with ids that stay where they lie, until the first change.
  IdMap(const std::shared_ptr<Index>& inner, Variant variant, std::shared_ptr<const MappedIds> mapped);

  Variant variant() const { return variant_; }
  /// The ids of an index with no dead keys. They last until the next change, reserve() or trim().
  std::span<int64_t> lend_ids() const { return {ids().values(), static_cast<size_t>(size())}; }
  /// Takes up what was written through lend_ids().
  void reload_ids();

  Footprint footprint(int64_t rows) const override;
  Numbering numbering() const override { return Numbering::ids; }
  bool finds_ids() const override { return variant_ == Variant::searchable; }
  uint64_t id_reloads() const override { return reloads_; }
  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<IdMap>(*this); }
  void restore(const Engine& snapshot) noexcept override;

  const RowIds& ids() const override { return mapped_ ? mapped_->loaded() : ids_; }
  const RowKeys& row_keys() const override { return ids_.keys(); }
  void search(const Search& search) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

  void unmap() override;
  void write(const RowSource& rows, const Targets& targets, const CallOptions& options) override;
  void add_records(const Records& records, std::span<const int64_t> ids) override;
  void erase(std::span<const int64_t> keys, IdPolicy policy) override;
  void clear() override;
  void reserve(int64_t rows) override;
  void compact() override;
  void trim() override;

 private:
  void unmap_ids();

  Variant variant_;
  RowIds ids_;
  std::shared_ptr<const MappedIds> mapped_;  ///< While it is set, `ids_` has only the keys.
  CopiedAtomic<uint64_t> reloads_ = 0;
};

/// Refuses an index that is or wraps an IDMap, since its ids could not be its positions.
std::shared_ptr<Index> without_id_map(const std::shared_ptr<Index>& index);

}  // namespace nearside
