#pragma once

#include <vector>

#include "gpu/device/gpu.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

/// The memory of a store: tiles in extents that never move, and a table on the device that finds each tile.
class TileTable {
 public:
  /// More tiles, which the table gets only at commit(). It must outlive the lease that uses them.
  class Growth {
   public:
    /// Makes room for `rows` in all. With `ahead`, takes a little more if it can, so that small adds seldom allocate.
    Growth(TileTable& table, int64_t rows, bool ahead);

    /// Uploads the new entries, and returns the table that has them.
    const Tile* publish(Lease& lease);
    void commit() noexcept;

   private:
    void allocate(size_t tiles, size_t entries);

    TileTable& table_;
    std::vector<DeviceMemory> extents_;
    DeviceMemory entries_;  ///< Empty if the table's own have room.
  };

  TileTable(const Gpu& gpu, const Geometry& geometry) : gpu_(gpu), geometry_(geometry) {}

  /// What a new table takes to hold exactly `rows`.
  static size_t bytes_for(const Geometry& geometry, int64_t rows);

  const Tile* tiles() const { return reinterpret_cast<const Tile*>(entries_.data()); }
  std::span<const DeviceMemory> extents() const { return extents_; }
  /// Fills an empty table with another's extents. Refuses ones that do not hold `rows`.
  void adopt(std::vector<DeviceMemory> extents, int64_t rows);
  /// Frees the extents that hold none of the first `rows`.
  void shrink_to(int64_t rows) noexcept;

 private:
  size_t tiles_in(const DeviceMemory& extent) const;
  void list(const DeviceMemory& extent, std::vector<Tile>& tiles) const;

  const Gpu& gpu_;
  Geometry geometry_;
  std::vector<DeviceMemory> extents_;
  size_t capacity_ = 0;  ///< Tiles in the extents.
  DeviceMemory entries_;
};

}  // namespace nearside::gpu
