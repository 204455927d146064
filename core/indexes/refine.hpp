#pragma once

#include <memory>
#include <optional>

#include "core/serving/wrapper.hpp"

namespace nearside {

inline constexpr float kMaxRerankFactor = 1e6F;

/// Takes several times k candidates from an inner index, and ranks them by float32 copies of the vectors. A vector's
/// id is its position.
///
/// The inner index's transforms only help to find candidates, and the copies skip them. The exception is L2norm, which
/// says what is measured: over an index that ranks by cosine, the copies and the queries have unit length.
class RefineIndex final : public Wrapper {
 public:
  /// `rows` is a plain store that can be read by key, on the inner index's back end or with `on_host` on its host, with
  /// a row for each of its vectors. `unit_length` asks for cosine over any index. For cosine, `rows` must have unit
  /// length.
  RefineIndex(const std::shared_ptr<Index>& inner, bool unit_length,
              const std::optional<TileStore>& rows = std::nullopt, bool on_host = false);

  float factor() const { return factor_.get(); }
  bool unit_length() const { return unit_length_; }
  /// Moves the float32 rows to host memory, or back to the inner index's device.
  void keep_on_host(bool on_host);
  /// Scans all the float32 rows. The arrays are on the host, and the labels are keys.
  void search_exactly(const Search& search) const;

  Numbering numbering() const override { return Numbering::positions; }
  Footprint footprint(int64_t rows) const override;
  size_t code_bytes() const override { return inner_->code_bytes() + row_bytes(); }
  bool ranks_by_cosine() const override { return unit_length_; }
  bool results_depend_on_k() const override { return true; }
  bool set_parameter(std::string_view name, double value) const override;
  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<RefineIndex>(*this); }
  void restore(const Engine& snapshot) noexcept override;

  void search(const Search& search) const override;
  void read(std::span<const int64_t> keys, float* out) const override;
  void encode(const RowSource& rows, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  Records read_records(std::span<const int64_t> keys) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;
  StoreStatistics statistics() const override { return inner_->statistics() + rows_.statistics(); }

  void write(const RowSource& rows, const Targets& targets, const CallOptions& options) override;
  void add_records(const Records& records, std::span<const int64_t> ids) override;
  void erase(std::span<const int64_t> keys, IdPolicy policy) override;
  void clear() override;
  void reserve(int64_t rows) override;
  void compact() override;
  bool wants_merge(MergeGoal goal) const override { return rows_.wants_merge(goal) || inner_->wants_merge(goal); }
  bool merge(MergeGoal goal) override;

 private:
  size_t row_bytes() const { return sizeof(float) * static_cast<size_t>(dim()); }
  bool apart() const { return rows_.backend()->device() != backend()->device(); }
  RowSource scaled(const RowSource& rows) const { return unit_length_ ? rows.through({}) : rows; }
  /// An empty store on that back end or on its host.
  TileStore new_rows(const std::shared_ptr<Backend>& backend, bool on_host) const;
  void rerank_on_host(const Search& search, const int64_t* candidates, int64_t count) const;

  bool unit_length_;
  CopiedAtomic<bool> on_host_;
  TileStore rows_;
  Setting<float> factor_{1};
};

}  // namespace nearside
