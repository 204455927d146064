#pragma once

#include <optional>

#include "core/links/graph_operations.hpp"
#include "core/lists/list_store.hpp"

namespace nearside {

/// The vectors of a graph's nodes, which a device reads by key: float32 rows, or the codes of any quantizer.
///
/// Codes lie in one array, as does the int8 copy of float32 rows that a GPU walks. A write only appends to it. The rows
/// that it replaces, and those of dead keys, go when the array next moves. A RaBitQ code has a RabitqTail behind it.
class NodeStore final : public RowStore {
 public:
  struct Pinned {
    NodeVectors view = {};
    TileStore::Pinned tiles = {};
    std::shared_ptr<const void> offsets = nullptr;
  };

  /// The quantizer is trained.
  NodeStore(const std::shared_ptr<Backend>& backend, Metric metric, const Quantizer& encoder);
  /// Takes over a plain store that can be read by key.
  explicit NodeStore(const TileStore& rows);
  static Footprint footprint(Backend& backend, Metric metric, const Quantizer& encoder, int64_t rows);

  /// An empty store that encodes and decodes; null for float32 rows.
  const ListStore* coder() const { return coder_.get(); }
  /// Null for codes.
  const TileStore* tiles() const { return tiles_ ? &*tiles_ : nullptr; }
  int64_t keys() const { return keys_; }
  Pinned pin(bool outlives_call) const;
  /// Dense, as in Faiss's files.
  std::vector<uint8_t> read_codes(std::span<const int64_t> keys) const;
  /// Stores dense codes under the next keys.
  void append_codes(std::span<const uint8_t> codes) { write_codes(codes, {}); }

  void write(const RowSource& rows, std::span<const int64_t> keys, const CallOptions& options) override;
  void erase(std::span<const int64_t> keys) override;
  void compact_keys(const RowKeys& keys) override;
  bool wants_merge(MergeGoal goal) const override;
  bool merge(MergeGoal goal) override;
  void clear() override;
  void reserve(int64_t rows) override;

  void read(std::span<const int64_t> keys, float* out) const override;
  /// For codes, the queries, the results and the tables of their labels must be in host memory.
  void search(const Search& search) const override;
  StoreStatistics statistics() const override;

 private:
  static uint32_t stride_of(Backend& backend, const Quantizer& encoder);
  bool is_live(int64_t key) const { return key / 32 >= std::ssize(dead_) || (dead_[key / 32] >> key % 32 & 1) == 0; }
  std::unique_ptr<Buffer> allocate(int64_t rows) const;
  /// Moves the rows of `nodes`, in order, to a new array.
  void move_rows(std::span<const int32_t> nodes, int64_t capacity);
  /// Gives the next rows of the array to `count` keys, or with none to the next keys. Returns the first of those rows.
  int64_t take_rows(std::span<const int64_t> keys, int64_t count);
  void write_codes(std::span<const uint8_t> codes, std::span<const int64_t> keys);
  void write_int8(std::span<const int64_t> keys, int64_t count);
  /// Makes the int8 copy of every row anew, about the centre that the rows have now.
  void refit();
  void scan_codes(const Search& search, const RowMask& mask) const;

  std::shared_ptr<Backend> backend_;
  int dim_;
  Metric metric_;
  std::optional<TileStore> tiles_;
  std::shared_ptr<const ListStore> coder_;

  uint32_t stride_;  ///< Of the array; 0 if there is none.
  std::shared_ptr<Buffer> array_;
  int64_t capacity_ = 0;
  int64_t used_ = 0;
  int64_t keys_ = 0;
  Mirrored<uint32_t> offsets_;  ///< Empty while each key's row is the key.
  CowArray<uint32_t> dead_;
  int64_t dead_keys_ = 0;
  std::shared_ptr<Buffer> centre_;
  int64_t rows_until_refit_ = 0;
};

/// Order keys as node numbers.
inline std::vector<int32_t> nodes_of(std::span<const int64_t> keys) { return {keys.begin(), keys.end()}; }
/// `count` nodes from `first` on.
std::vector<int32_t> run_of_nodes(int64_t first, int64_t count);

}  // namespace nearside
