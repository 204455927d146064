#pragma once

#include "core/indexes/coded.hpp"

namespace nearside {

/// Codes with no lists, all of which a search scans: Faiss's IndexScalarQuantizer, IndexPQ and IndexBinaryFlat. A
/// vector's id is its position.
class CodesIndex final : public CodedEngine {
 public:
  /// The index is trained if the quantizer is.
  CodesIndex(std::shared_ptr<Backend> backend, Quantizer encoder, Metric metric = Metric::l2);

  /// Fills an empty index, as ListStore::append_coded does.
  void load(int64_t expected, const std::function<CodedRows()>& next) { store_->append_coded(expected, next); }

  Footprint footprint(int64_t rows) const override;
  size_t code_bytes() const override { return settings_.format.bytes(); }
  bool trained() const override { return trained_; }
  IdView ids() const override { return {store_ ? store_->size() : 0, nullptr}; }

  void train(const RowSource& rows, const CallOptions& options) override;
  bool copy_training(const Engine& model) override;
  void add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask, IdPolicy policy) override;

  void search(const Search& search) const override { store_->search(search, 1, {}, polysemous_ht); }
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  void encode(const RowSource& rows, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  Records read_records(std::span<const int64_t> positions) const override {
    return {code_bytes(), store_->codes_at(positions)};
  }
  void add_records(const Records& records, std::span<const int64_t> ids) override;
  void replace_records(const Records& records, std::span<const int64_t> positions) override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;
};

}  // namespace nearside
