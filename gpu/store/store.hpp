#pragma once

#include <memory>

#include "core/backend/backend.hpp"
#include "gpu/store/tile_table.hpp"

namespace nearside::gpu {

/// A change first does all that can fail, in memory that no search reads, and only then touches the stored rows.
class Store final : public RowStore {
 public:
  Store(std::shared_ptr<Gpu> gpu, int dim, Metric metric);
  ~Store() override;

  static size_t bytes_for(int dim, int64_t rows);
  /// Valid until the next change.
  StoreView view() const;
  const Gpu& gpu() const { return *gpu_; }
  /// The memory that another process needs to search the rows; none if there are none.
  std::vector<std::span<std::byte>> pieces() const;
  /// Makes an empty store one of `rows` in such pieces. It must never be changed.
  void adopt(std::vector<DeviceMemory> pieces, int64_t rows);

  int64_t size() const override { return rows_; }
  void write(const Rows& rows, std::span<const int64_t> positions, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask) override;
  void truncate(int64_t size) noexcept override;
  void clear() override;
  void reserve(int64_t rows) override;
  void trim() override;
  void read(int64_t first, int64_t count, float* out) const override;
  void gather(std::span<const int64_t> positions, float* out) const override;
  void search(const Search& search) const override;
  void rerank(const Search& search, const int64_t* candidates, int64_t count) const override;

 private:
  class Room;

  void copy_out(int64_t first_row, std::span<const int64_t> positions, int64_t total, float* out) const;

  std::shared_ptr<Gpu> gpu_;
  Geometry geometry_;
  Metric metric_;
  TileTable table_;
  DeviceMemory centering_;
  int64_t rows_ = 0;
  int64_t rows_until_refit_ = 0;  ///< The centering follows the data: it is fitted again once as many rows are new.
  Poison poison_;
};

inline StoreView view_of(const RowStore& store) { return static_cast<const Store&>(store).view(); }

}  // namespace nearside::gpu
