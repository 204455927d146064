#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/quantize/quantizer.hpp"
#include "core/quantize/transform.hpp"
#include "core/serving/index.hpp"

namespace nearside {

/// Passes vectors and queries through transforms on their way to an inner index.
class PreTransform final : public Engine {
 public:
  /// The transforms are in the order applied. With `lent` there is one, a copy of that; training then takes it
  /// afresh, and trains it too.
  PreTransform(std::vector<Transform> transforms, const std::shared_ptr<Index>& inner,
               std::shared_ptr<SharedTransform> lent = nullptr);

  const std::vector<Transform>& transforms() const { return chain_.transforms; }

  std::shared_ptr<Index> inner() const override { return inner_.index(); }
  Footprint footprint(int64_t rows) const override { return inner_->footprint(rows) + own_footprint_; }
  size_t code_bytes() const override { return inner_->code_bytes(); }
  bool trained() const override { return trained_ && inner_->trained(); }
  float metric_argument() const override { return inner_->metric_argument(); }
  bool ranks_by_cosine() const override { return normalizes_ || inner_->ranks_by_cosine(); }
  bool results_depend_on_k() const override { return inner_->results_depend_on_k(); }
  bool set_parameter(std::string_view name, double value) const override { return inner_->set_parameter(name, value); }
  Numbering numbering() const override { return inner_->numbering(); }
  IdView ids() const override { return inner_->ids(); }
  uint64_t version() const override { return inner_->version(); }

  void train(const RowSource& rows, const CallOptions& options) override;
  bool copy_training(const Engine& model) override;
  void add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask, IdPolicy policy) override { inner_->retain(mask, policy); }
  void clear() override { inner_->clear(); }
  void reserve(int64_t rows) override { inner_->reserve(rows); }
  void trim() override { inner_->trim(); }

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  void encode(const RowSource& rows, uint8_t* codes) const override { inner_->encode(chain_.applied_to(rows), codes); }
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  Records read_records(std::span<const int64_t> positions) const override { return inner_->read_records(positions); }
  void add_records(const Records& records, std::span<const int64_t> ids) override { inner_->add_records(records, ids); }
  void replace_records(const Records& records, std::span<const int64_t> positions) override {
    inner_->replace_records(records, positions);
  }
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

 private:
  struct Chain {
    std::vector<Transform> transforms;
    std::vector<ResidentTransform> resident;  ///< Those up to the first that is not trained.

    RowSource applied_to(RowSource rows) const;
  };

  /// Writes to `out` what the transforms would turn into the vectors that fetch(first, count, floats) gives.
  template <typename Fetch>
  void undo(int64_t count, float* out, Fetch fetch) const;

  Index::OwnedSubIndex inner_;
  Chain chain_;
  std::shared_ptr<SharedTransform> lent_;
  Footprint own_footprint_;
  Charge charge_;
  bool normalizes_ = false;
  std::atomic<bool> trained_ = false;
};

/// Refuses a transform in front of a code that holds only whole numbers, unless it keeps them whole.
void require_codable(const Transform& transform, const Quantizer& encoder);

}  // namespace nearside
