#pragma once

#include "core/indexes/coded.hpp"

namespace nearside {

/// Codes with no lists, all of which a search scans: Faiss's IndexScalarQuantizer, IndexPQ, IndexRaBitQ and
/// IndexBinaryFlat. A vector's id is its position.
class CodesIndex final : public CodedEngine {
 public:
  /// The index is trained if the quantizer is.
  CodesIndex(const std::shared_ptr<Backend>& backend, Quantizer encoder, Metric metric = Metric::l2);

  Footprint footprint(int64_t count) const override { return footprint_of(1, count); }
  size_t code_bytes() const override { return settings_.format.bytes(); }
  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<CodesIndex>(*this); }

  void encode(const RowSource& source, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

  void train(const RowSource& source, const CallOptions& options) override;
  bool copy_training(const Engine& model) override;

 private:
  void search_rows(const Search& search) const override { store_->search_lists(search, 1, {}, polysemous_ht.get()); }
  void start_store(Quantizer encoder);
};

}  // namespace nearside
