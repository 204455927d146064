#pragma once

#include <memory>
#include <vector>

#include "core/quantize/quantizer.hpp"
#include "core/quantize/transform.hpp"
#include "core/serving/wrapper.hpp"

namespace nearside {

/// Passes vectors and queries through transforms on their way to an inner index.
class PreTransform final : public Wrapper {
 public:
  /// The transforms are in the order applied. With `lent` there is one, a copy of that; training then takes it
  /// afresh, and trains it too.
  PreTransform(std::vector<Transform> transforms, const std::shared_ptr<Index>& inner,
               std::shared_ptr<SharedTransform> lent = nullptr);

  const std::vector<Transform>& transforms() const { return chain_->transforms; }
  RowSource applied_to(const RowSource& rows) const { return chain_->applied_to(rows); }

  Footprint footprint(int64_t rows) const override { return inner_->footprint(rows) + own_footprint_; }
  bool trained() const override { return trained_ && inner_->trained(); }
  bool ranks_by_cosine() const override { return normalizes_ || inner_->ranks_by_cosine(); }
  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<PreTransform>(*this); }
  void restore(const Engine& snapshot) noexcept override;

  void search(const Search& search) const override;
  void read(std::span<const int64_t> keys, float* out) const override;
  void encode(const RowSource& rows, uint8_t* codes) const override { inner_->encode(chain_->applied_to(rows), codes); }
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

  void train(const RowSource& rows, const CallOptions& options) override;
  bool copy_training(const Engine& model) override;
  void write(const RowSource& rows, const Targets& targets, const CallOptions& options) override {
    inner_->write(chain_->applied_to(rows), targets, options);
  }

 private:
  struct Chain {
    std::vector<Transform> transforms;
    std::vector<ResidentTransform> resident;  ///< Those up to the first that is not trained.

    RowSource applied_to(RowSource rows) const;
  };

  /// Writes to `out` what the transforms would turn into the vectors that fetch(first, count, floats) gives.
  template <typename Fetch>
  void undo(int64_t count, float* out, Fetch fetch) const;

  /// Charges for the trained values, unless it has already.
  void charge_once();

  std::shared_ptr<const Chain> chain_;
  std::shared_ptr<SharedTransform> lent_;
  Footprint own_footprint_;
  std::shared_ptr<const Charge> charge_;
  bool normalizes_ = false;
  CopiedAtomic<bool> trained_ = false;
};

/// Refuses a transform in front of a code that holds only whole numbers, unless it keeps them whole.
void require_codable(const Transform& transform, const Quantizer& encoder);

}  // namespace nearside
