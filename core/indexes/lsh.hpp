#pragma once

#include <memory>
#include <vector>

#include "core/indexes/list_engine.hpp"

namespace nearside {

/// Keeps a bit for each of some projections of a vector, on the CPU, and ranks by Hamming distance. A vector's id is
/// its position.
class Lsh final : public ListEngine {
 public:
  struct Shape {
    int bits = 0;
    bool rotate = false;            ///< Whether the projections are random, or else the first dimensions.
    bool train_thresholds = false;  ///< Whether a bit compares with its median, or else with 0.
    std::vector<float> rotation;    ///< Drawn if it is needed and empty.
    std::vector<float> thresholds;
  };

  Lsh(const std::shared_ptr<Backend>& host, int dim, Shape shape);

  /// It needs no lock, and lacks the thresholds.
  const Shape& shape() const { return projection_->shape; }
  /// Empty until they are trained.
  const std::vector<float>& thresholds() const { return *thresholds_; }

  Footprint footprint(int64_t count) const override;
  size_t code_bytes() const override { return ceil_div(static_cast<size_t>(shape().bits), 8); }
  bool trained() const override { return trained_; }
  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<Lsh>(*this); }
  void restore(const Engine& snapshot) noexcept override;

  void read(std::span<const int64_t> keys, float* out) const override;
  void encode(const RowSource& source, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

  void train(const RowSource& source, const CallOptions& options) override;
  bool copy_training(const Engine& model) override;
  void write(const RowSource& source, const Targets& targets, const CallOptions& options) override;

 private:
  struct Projection {
    Charge charge;
    Shape shape;
  };

  void search_rows(const Search& search) const override;
  RowSource projected(const RowSource& source) const;
  float threshold(int bit) const { return shape().train_thresholds ? thresholds()[bit] : 0; }
  std::vector<uint8_t> hash(const RowSource& source, const CallOptions& options) const;
  void hash_row(const float* projections, uint8_t* code) const;

  std::shared_ptr<const Projection> projection_;
  std::shared_ptr<const std::vector<float>> thresholds_;
  CopiedAtomic<bool> trained_;
};

}  // namespace nearside
