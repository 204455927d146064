#pragma once

#include "core/indexes/list_engine.hpp"

namespace nearside {

/// What the indexes that train a quantizer have in common: CodesIndex and Ivf.
class CodedEngine : public ListEngine {
 public:
  /// A search of PQ codes skips those that differ from the query's own in this many bits or more; 0 for none.
  const Setting<uint32_t> polysemous_ht{0};

  /// With its trained values, once it has them.
  const Quantizer& encoder() const { return store_ ? store_->encoder() : settings_; }
  /// For the next training of a scalar quantizer.
  void set_range(RangeStat stat, float argument);

  bool trained() const override { return trained_; }
  const Quantizer* encoder_settings() const override { return &settings_; }
  bool set_parameter(std::string_view name, double value) const override;
  void restore(const Engine& snapshot) noexcept override;
  void clear() override;
  void reserve(int64_t count) override;
  void trim() override;

 protected:
  CodedEngine(const std::shared_ptr<Backend>& backend, const Quantizer& encoder, Metric metric);

  Footprint footprint_of(int64_t lists, int64_t count) const;
  void require_enough_to_train(int64_t count) const;
  /// Gives a new, empty store the room that was reserved before training.
  ListStore with_reserved_room(ListStore store) const;
  void install(const ListStore& store) noexcept;

  Quantizer settings_;

 private:
  CopiedAtomic<bool> trained_ = false;
  int64_t reserved_ = 0;
};

}  // namespace nearside
