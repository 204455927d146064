#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "core/backend/row_source.hpp"
#include "core/serving/index.hpp"
#include "core/serving/reservation.hpp"

namespace nearside {

inline constexpr float kMaxRerankFactor = 1e6F;

/// Takes several times k candidates from an inner index, and ranks them by float32 copies of the vectors. A vector's
/// id is its position.
///
/// The inner index's transforms only help to find candidates, and the copies skip them. The exception is L2norm, which
/// says what is measured: over an index that ranks by cosine, the copies and the queries have unit length.
class RefineIndex final : public Engine {
 public:
  /// `rows` are on the inner index's back end or with `on_host` on its host, one for each of its vectors. Null means
  /// none. `unit_length` asks for cosine over any index. For cosine, `rows` must have unit length.
  RefineIndex(const std::shared_ptr<Index>& inner, bool unit_length, std::unique_ptr<RowStore> rows = nullptr,
              bool on_host = false);

  float factor() const { return factor_; }
  bool unit_length() const { return unit_length_; }
  const RowStore& rows() const { return *rows_; }
  /// Moves the float32 rows to host memory, or back to the inner index's device.
  void keep_on_host(bool on_host);
  /// Scans all the float32 rows. The arrays are on the host.
  void search_exactly(const Search& search) const;

  std::shared_ptr<Index> inner() const override { return inner_.index(); }
  Footprint footprint(int64_t rows) const override;
  size_t code_bytes() const override { return inner_->code_bytes() + row_bytes(); }
  bool trained() const override { return inner_->trained(); }
  bool ranks_by_cosine() const override { return unit_length_; }
  bool results_depend_on_k() const override { return true; }
  bool set_parameter(std::string_view name, double value) const override;
  IdView ids() const override { return inner_->ids(); }
  uint64_t version() const override { return inner_->version(); }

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
  void encode(const RowSource& rows, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  Records read_records(std::span<const int64_t> positions) const override;
  void add_records(const Records& records, std::span<const int64_t> ids) override;
  void replace_records(const Records& records, std::span<const int64_t> positions) override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

 private:
  size_t row_bytes() const { return sizeof(float) * static_cast<size_t>(dim()); }
  std::shared_ptr<Backend> home() const { return on_host_ ? backend()->host() : backend(); }
  bool apart() const { return home()->device() != backend()->device(); }
  RowSource scaled(const RowSource& rows) const { return unit_length_ ? rows.through({}) : rows; }
  /// Each writes the float32 rows as they are, and takes them back if the inner index then fails.
  void append(const RowSource& rows, const CallOptions& options, const std::function<void()>& change_inner);
  void replace(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options,
               const std::function<void()>& change_inner);
  void rerank_on_host(const Search& search, std::span<const int64_t> candidates, int64_t count) const;

  Index::OwnedSubIndex inner_;
  bool unit_length_;
  std::atomic<bool> on_host_;
  std::unique_ptr<RowStore> rows_;
  Reservation reservation_;
  mutable std::atomic<float> factor_ = 1;
  Poison poison_;
};

}  // namespace nearside
