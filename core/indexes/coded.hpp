#pragma once

#include <atomic>
#include "core/lists/list_store.hpp"
#include "core/serving/engine.hpp"

namespace nearside {

/// What the indexes that keep codes have in common: CodesIndex and Ivf.
class CodedEngine : public Engine {
 public:
  /// A search of PQ codes skips those that differ from the query's own in this many bits or more; 0 for none.
  mutable std::atomic<uint32_t> polysemous_ht = 0;

  /// With its trained values, once it has them.
  const Quantizer& encoder() const { return store_ ? store_->encoder() : settings_; }
  /// For the next training of a scalar quantizer.
  void set_range(RangeStat stat, float argument);
  /// Null until trained.
  const ListStore* store() const { return store_.get(); }

  const Quantizer* encoder_settings() const override { return &settings_; }
  bool set_parameter(std::string_view name, double value) const override;
  uint64_t version() const override { return version_; }
  void clear() override;
  void reserve(int64_t rows) override;
  void trim() override;

 protected:
  CodedEngine(std::shared_ptr<Backend> backend, const Quantizer& encoder, Metric metric);

  void require_enough_to_train(int64_t count) const;
  /// Takes a new, empty store, with the room that was reserved before training.
  void install(std::shared_ptr<ListStore> store);

  Quantizer settings_;
  std::shared_ptr<ListStore> store_;
  std::atomic<bool> trained_ = false;
  int64_t reserved_ = 0;
  uint64_t version_ = 0;
};

}  // namespace nearside
