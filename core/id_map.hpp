#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/engine.hpp"
#include "core/id_list.hpp"
#include "core/index.hpp"

namespace nearside {

/// Gives the positions of an inner index the caller's ids, which may repeat.
class IdMap final : public Engine {
 public:
  enum class Variant {
    plain,
    searchable,  ///< Can find the position of an id: Faiss's IDMap2.
  };

  /// `inner` must hold one vector for each of `ids`.
  IdMap(const std::shared_ptr<Index>& inner, Variant variant, std::span<const int64_t> ids = {});

  Variant variant() const { return variant_; }
  /// The live ids, which last until the next change, reserve() or trim().
  std::span<int64_t> lend_ids() const { return list_->values(); }
  /// Takes up what was written through lend_ids().
  void reload_ids() noexcept;

  std::shared_ptr<Index> inner() const override { return inner_.index(); }
  Footprint footprint(int64_t rows) const override;
  IdView ids() const override { return {std::ssize(list_->values()), list_->values().data()}; }
  uint64_t version() const override { return inner_->version() + reloads_; }

  void add(const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask) override;
  void clear() override;
  void reserve(int64_t rows) override;
  void trim() override;

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  void reconstruct_run(int64_t first, int64_t count, float* out) const override;
  void encode(const Rows& rows, std::byte* codes) const override { inner_->encode(rows, codes); }
  std::unique_ptr<Engine> copy_to(std::shared_ptr<Backend> backend) const override;

 private:
  bool searchable() const { return variant_ == Variant::searchable; }
  std::unique_ptr<IdList> make_list(int64_t capacity, std::span<const int64_t> ids) const;
  /// Moves the ids, and `added` after them, to a list of `capacity` if and only if change_rows() succeeds.
  template <typename ChangeRows>
  void grow(int64_t capacity, std::span<const int64_t> added, ChangeRows change_rows);
  /// Appends `ids` if and only if write_rows() succeeds.
  template <typename WriteRows>
  void append(std::span<const int64_t> ids, WriteRows write_rows);
  /// The last position of each of the distinct `ids`, or kNotFound.
  std::vector<int64_t> locate(std::span<const int64_t> ids) const;

  Variant variant_;
  Index::Enclosure inner_;
  std::unique_ptr<IdList> list_;
  uint64_t reloads_ = 0;
};

}  // namespace nearside
