#include "gpu/store/tile_table.hpp"

#include <algorithm>
#include <bit>

namespace nearside::gpu {
namespace {

constexpr size_t kExtentBytes = size_t{256} << 20;  // So that trim can give back the end of a large store.
constexpr size_t kAheadBytes = size_t{32} << 20;
constexpr size_t kEntryStep = 256 / sizeof(Tile);

size_t tiles_for(int64_t rows) { return static_cast<size_t>(ceil_div(rows, kTileRows)); }
size_t code_bytes(const Geometry& geometry) { return tile_code_bytes(geometry) + kTrailerSpace; }
size_t tile_bytes(const Geometry& geometry) { return code_bytes(geometry) + kTileRows * geometry.row_bytes(); }

}  // namespace

TileTable::Growth::Growth(TileTable& table, int64_t rows, bool ahead) : table_(table) {
  const size_t needed = tiles_for(rows);
  if (needed <= table.capacity_) return;
  if (ahead) {
    const size_t spare =
        std::min({table.capacity_ / 8, kAheadBytes / tile_bytes(table.geometry_),
                  table.gpu_.resources->accounts()->room(Pool::device) / 8 / tile_bytes(table.geometry_)});
    const size_t tiles = std::max(needed, table.capacity_ + spare);
    try {
      allocate(tiles, table.capacity_ == 0 ? tiles : std::bit_ceil(tiles));
      return;
    } catch (const Error& error) {
      if (tiles == needed || (error.status() != Status::out_of_memory && error.status() != Status::over_budget)) throw;
      extents_.clear();
    }
  }
  allocate(needed, needed);
}

void TileTable::Growth::allocate(size_t tiles, size_t entries) {
  const size_t each = tile_bytes(table_.geometry_);
  table_.gpu_.resources->require_possible(table_.gpu_.device, (tiles - table_.capacity_) * each, Purpose::rows);
  const size_t most = std::max<size_t>(kExtentBytes / each, 1);
  for (size_t have = table_.capacity_; have < tiles; have += most) {
    extents_.push_back(table_.gpu_.allocate(std::min(most, tiles - have) * each, Purpose::rows));
  }
  if (tiles * sizeof(Tile) > table_.entries_.size()) {
    entries_ = table_.gpu_.allocate(round_up(entries, kEntryStep) * sizeof(Tile), Purpose::rows);
  }
  table_.extents_.reserve(std::bit_ceil(table_.extents_.size() + extents_.size()));
}

const Tile* TileTable::Growth::publish(Lease& lease) {
  const bool moved = entries_.size() > 0;
  auto* entries = reinterpret_cast<Tile*>((moved ? entries_ : table_.entries_).data());
  std::vector<Tile> tiles;
  if (moved) {
    for (const DeviceMemory& extent : table_.extents_) table_.list(extent, tiles);
  }
  for (const DeviceMemory& extent : extents_) table_.list(extent, tiles);
  upload(lease, entries + (moved ? 0 : table_.capacity_), tiles);
  return entries;
}

void TileTable::Growth::commit() noexcept {
  for (DeviceMemory& extent : extents_) {
    table_.capacity_ += table_.tiles_in(extent);
    table_.extents_.push_back(std::move(extent));
  }
  extents_.clear();
  if (entries_.size() > 0) std::swap(table_.entries_, entries_);
}

size_t TileTable::bytes_for(const Geometry& geometry, int64_t rows) {
  return tiles_for(rows) * tile_bytes(geometry) + round_up(tiles_for(rows), kEntryStep) * sizeof(Tile);
}

void TileTable::adopt(std::vector<DeviceMemory> extents, int64_t rows) {
  std::vector<Tile> tiles;
  for (const DeviceMemory& extent : extents) list(extent, tiles);
  require(tiles.size() >= tiles_for(rows), "the memory holds ", tiles.size() * kTileRows, " vectors, not ", rows);
  DeviceMemory entries = gpu_.allocate(round_up(tiles.size(), kEntryStep) * sizeof(Tile), Purpose::rows);
  Lease lease = gpu_.lease();
  upload(lease, reinterpret_cast<Tile*>(entries.data()), tiles);
  lease.finish();
  extents_ = std::move(extents);
  capacity_ = tiles.size();
  entries_ = std::move(entries);
}

void TileTable::shrink_to(int64_t rows) noexcept {
  while (!extents_.empty() && capacity_ - tiles_in(extents_.back()) >= tiles_for(rows)) {
    capacity_ -= tiles_in(extents_.back());
    extents_.pop_back();
  }
  if (extents_.empty()) entries_ = {};
}

size_t TileTable::tiles_in(const DeviceMemory& extent) const { return extent.size() / tile_bytes(geometry_); }

/// An extent has all its codes first, so that a screen touches few pages.
void TileTable::list(const DeviceMemory& extent, std::vector<Tile>& tiles) const {
  const size_t count = tiles_in(extent);
  auto* codes = reinterpret_cast<int8_t*>(extent.data());
  auto* rows = reinterpret_cast<float*>(codes + count * code_bytes(geometry_));
  for (size_t i = 0; i < count; ++i) {
    tiles.push_back({codes + i * code_bytes(geometry_), rows + i * kTileRows * geometry_.pitch});
  }
}

}  // namespace nearside::gpu
