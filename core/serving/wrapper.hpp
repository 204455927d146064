#pragma once

#include "core/serving/transaction.hpp"

namespace nearside {

/// An engine around another index, with which it shares its lock and its keys. It passes on all that it does not
/// override.
class Wrapper : public Engine {
 public:
  int device() const override { return inner_->device(); }
  Numbering numbering() const override { return inner_->numbering(); }
  float metric_argument() const override { return inner_->metric_argument(); }
  std::shared_ptr<Index> inner() const final { return inner_.index(); }
  const Engine* inner_engine() const final { return inner_.operator->(); }
  size_t code_bytes() const override { return inner_->code_bytes(); }
  bool trained() const override { return inner_->trained(); }
  bool results_depend_on_k() const override { return inner_->results_depend_on_k(); }
  bool set_parameter(std::string_view name, double value) const override { return inner_->set_parameter(name, value); }
  bool ranks_by_cosine() const override { return inner_->ranks_by_cosine(); }
  bool finds_ids() const override { return inner_->finds_ids(); }
  uint64_t id_reloads() const override { return inner_->id_reloads(); }

  const RowIds& ids() const override { return inner_->ids(); }
  const RowKeys& row_keys() const override { return inner_->row_keys(); }
  void read(std::span<const int64_t> keys, float* out) const override { inner_->read(keys, out); }
  void encode(const RowSource& rows, uint8_t* codes) const override { inner_->encode(rows, codes); }
  void decode(const uint8_t* codes, int64_t count, float* out) const override { inner_->decode(codes, count, out); }
  Records read_records(std::span<const int64_t> keys) const override { return inner_->read_records(keys); }
  StoreStatistics statistics() const override { return inner_->statistics(); }

  void unmap() override { inner_->unmap(); }
  void train(const RowSource& rows, const CallOptions& options) override { inner_->train(rows, options); }
  bool copy_training(const Engine& model) override {
    return typeid(model) == typeid(*this) && inner_->copy_training(*model.inner_engine());
  }
  void add_records(const Records& records, std::span<const int64_t> ids) override { inner_->add_records(records, ids); }
  void erase(std::span<const int64_t> keys, IdPolicy policy) override { inner_->erase(keys, policy); }
  void clear() override { inner_->clear(); }
  void reserve(int64_t rows) override { inner_->reserve(rows); }
  void compact() override { inner_->compact(); }
  bool wants_merge(MergeGoal goal) const override { return inner_->wants_merge(goal); }
  bool merge(MergeGoal goal) override { return inner_->merge(goal); }
  void trim() override { inner_->trim(); }

 protected:
  /// See SubIndex for `size`.
  Wrapper(const std::shared_ptr<Index>& inner, int dim, std::optional<int64_t> size)
      : Engine(inner->backend(), dim, inner->metric()), inner_(inner, size) {}

  SubIndex inner_;
};

}  // namespace nearside
