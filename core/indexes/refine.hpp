#pragma once

#include <memory>
#include <optional>

#include "core/rerank/rerank_rows.hpp"
#include "core/serving/wrapper.hpp"

namespace nearside {

inline constexpr float kMaxRerankFactor = 1e6F;

/// Takes several times k candidates from an inner index, and ranks them by copies of the vectors, in float32 or any
/// code. A vector's id is its position.
///
/// The inner index's transforms only help to find candidates, and the copies skip them. The exception is L2norm, which
/// says what is measured: over an index that ranks by cosine, the copies and the queries have unit length.
class RefineIndex final : public Wrapper {
 public:
  /// Where the copies lie. Only float32 ones can be on the inner index's device.
  enum class Home { device, host, file };

  /// `rows` is a plain store that can be read by key, on the inner index's back end or with `on_host` on its host, with
  /// a row for each of its vectors. `unit_length` asks for cosine over any index. For cosine, `rows` must have unit
  /// length.
  RefineIndex(const std::shared_ptr<Index>& inner, bool unit_length,
              const std::optional<TileStore>& rows = std::nullopt, bool on_host = false);
  /// `rows` are for the inner index's back end. Here `unit_length` alone says whether they rank by cosine.
  RefineIndex(const std::shared_ptr<Index>& inner, bool unit_length, const RerankRows& rows, Home home);

  float factor() const { return factor_.get(); }
  bool unit_length() const { return unit_length_; }
  /// Whether the copies are the float32 vectors. It needs no lock.
  bool is_flat() const { return shape_->is_flat(); }
  /// Null if the copies are in a TileStore.
  const RerankRows* coded() const { return coded_ ? &*coded_ : nullptr; }
  /// Null if they are not.
  const TileStore* tiles() const { return rows_ ? &*rows_ : nullptr; }
  /// Moves the copies. For a file, `folder` is where it is made.
  void move_to(Home home, const std::string& folder = {});
  /// Scans all the rows, which must not be coded(). The arrays are on the host, and the labels are keys.
  void search_exactly(const Search& search) const;

  Numbering numbering() const override { return Numbering::positions; }
  Footprint footprint(int64_t rows) const override;
  size_t code_bytes() const override { return inner_->code_bytes() + row_bytes(); }
  bool trained() const override { return trained_ && inner_->trained(); }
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
  StoreStatistics statistics() const override;

  void train(const RowSource& rows, const CallOptions& options) override;
  bool copy_training(const Engine& model) override;
  void write(const RowSource& rows, const Targets& targets, const CallOptions& options) override;
  void add_records(const Records& records, std::span<const int64_t> ids) override;
  void erase(std::span<const int64_t> keys, IdPolicy policy) override;
  void clear() override;
  void reserve(int64_t rows) override;
  void compact() override;
  bool wants_merge(MergeGoal goal) const override;
  bool merge(MergeGoal goal) override;
  void trim() override;

 private:
  size_t row_bytes() const { return shape_->encoder.format.bytes(); }
  size_t vector_bytes() const { return sizeof(float) * static_cast<size_t>(dim()); }
  /// Whether the copies are elsewhere than the inner index.
  bool apart() const { return (rows_ ? rows_->backend()->device() : Backend::kCpu) != backend()->device(); }
  RowSource scaled(const RowSource& rows) const { return unit_length_ ? rows.through({}) : rows; }
  /// An empty store on that back end or on its host.
  TileStore new_rows(const std::shared_ptr<Backend>& backend, bool on_host) const;
  /// The copies with these keys, on the host.
  Records own_records(std::span<const int64_t> keys) const;
  /// Writes the vectors that such copies stand for to host or device memory.
  void write_vectors(Records own, float* out) const;
  /// Appends the codes of the live rows to `to`.
  HostCodes live_codes(HostCodes to, const RowKeys& keys) const;
  void rerank_on_host(const Search& search, const int64_t* candidates, int64_t count) const;

  bool unit_length_;
  std::shared_ptr<const RerankCode> shape_;  ///< As it was at the start, so that it can be read with no lock.
  CopiedAtomic<Home> home_;
  CopiedAtomic<bool> trained_ = true;
  // One of these two is set.
  std::optional<TileStore> rows_;
  std::optional<RerankRows> coded_;
  Setting<float> factor_{1};
};

}  // namespace nearside
