#pragma once

#include <atomic>
#include <vector>

#include "core/indexes/codes_index.hpp"

namespace nearside {

/// Keeps a bit for each of some projections of a vector, on the CPU, and ranks by Hamming distance. A vector's id is
/// its position.
class Lsh final : public Engine {
 public:
  struct Shape {
    int bits = 0;
    bool rotate = false;            ///< Whether the projections are random, or else the first dimensions.
    bool train_thresholds = false;  ///< Whether a bit compares with its median, or else with 0.
    std::vector<float> rotation;    ///< Drawn if it is needed and empty.
    std::vector<float> thresholds;
  };

  Lsh(std::shared_ptr<Backend> host, int dim, Shape shape);

  /// The thresholds need the lock.
  const Shape& shape() const { return shape_; }
  CodesIndex& codes() const { return *codes_; }

  Footprint footprint(int64_t rows) const override { return codes_->footprint(rows) + Footprint{0, charge_.bytes()}; }
  size_t code_bytes() const override { return codes_->code_bytes(); }
  bool trained() const override { return trained_; }
  IdView ids() const override { return codes_->ids(); }
  uint64_t version() const override { return codes_->version(); }

  void train(const RowSource& rows, const CallOptions& options) override;
  bool copy_training(const Engine& model) override;
  void add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask, IdPolicy policy) override { codes_->retain(mask, policy); }
  void clear() override { codes_->clear(); }
  void reserve(int64_t rows) override { codes_->reserve(rows); }
  void trim() override { codes_->trim(); }

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  void encode(const RowSource& rows, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  Records read_records(std::span<const int64_t> positions) const override { return codes_->read_records(positions); }
  void add_records(const Records& records, std::span<const int64_t> ids) override { codes_->add_records(records, ids); }
  void replace_records(const Records& records, std::span<const int64_t> positions) override {
    codes_->replace_records(records, positions);
  }
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

 private:
  RowSource projected(const RowSource& rows) const;
  std::vector<uint8_t> hash(const RowSource& rows, const CallOptions& options) const;
  void hash_row(const float* projections, uint8_t* code) const;
  /// From `count` rows of zeros and ones.
  void restore(std::span<const float> bits, float* out) const;

  Shape shape_;
  Charge charge_;
  std::unique_ptr<CodesIndex> codes_;
  std::atomic<bool> trained_;
};

}  // namespace nearside
