#pragma once

#include <memory>
#include <span>

#include "core/ids/id_column.hpp"
#include "core/serving/index.hpp"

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
  std::span<int64_t> lend_ids() const { return column_.values(); }
  /// Takes up what was written through lend_ids().
  void reload_ids() noexcept;

  std::shared_ptr<Index> inner() const override { return inner_.index(); }
  Footprint footprint(int64_t rows) const override;
  size_t code_bytes() const override { return inner_->code_bytes(); }
  bool trained() const override { return inner_->trained(); }
  float metric_argument() const override { return inner_->metric_argument(); }
  bool results_depend_on_k() const override { return inner_->results_depend_on_k(); }
  bool set_parameter(std::string_view name, double value) const override { return inner_->set_parameter(name, value); }
  Numbering numbering() const override { return Numbering::ids; }
  IdView ids() const override { return column_.view(); }
  uint64_t version() const override { return inner_->version() + reloads_; }

  void train(const RowSource& rows, const CallOptions& options) override { inner_->train(rows, options); }
  bool copy_training(const Engine& model) override;
  void add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask, IdPolicy policy) override;
  void clear() override;
  void reserve(int64_t rows) override;
  void trim() override;

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  void encode(const RowSource& rows, uint8_t* codes) const override { inner_->encode(rows, codes); }
  void decode(const uint8_t* codes, int64_t count, float* out) const override { inner_->decode(codes, count, out); }
  Records read_records(std::span<const int64_t> positions) const override { return inner_->read_records(positions); }
  void add_records(const Records& records, std::span<const int64_t> ids) override;
  void replace_records(const Records& records, std::span<const int64_t> positions) override {
    inner_->replace_records(records, positions);
  }
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

 private:
  Variant variant_;
  Index::OwnedSubIndex inner_;
  IdColumn column_;
  uint64_t reloads_ = 0;
};

/// Refuses an index that is or wraps an IDMap, since its ids could not be its positions.
std::shared_ptr<Index> without_id_map(const std::shared_ptr<Index>& index);

}  // namespace nearside
