#include "cpu/flat/tile_order.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "cpu/base/memory.hpp"

namespace nearside::cpu {
namespace {

/// A block has at most about this many rows and values, so that threads share the work evenly and soon see a deadline.
constexpr int kBlockRows = 2048;
constexpr int kBlockValues = 1 << 22;
/// In sorted data nearly every row of a block may beat the limit, so a block is a small share of the rows.
constexpr uint32_t kMinBlocks = 128;

/// An even number, since a scanner takes tiles in pairs.
uint32_t tiles_in_block(const StoreView& store) {
  const auto most = static_cast<uint32_t>(std::min(kBlockRows, kBlockValues / std::max(store.geometry.dim, 1)));
  return 2 * ceil_div(std::clamp(store.rows / kMinBlocks, 1U, most), 2 * kTileRows);
}

}  // namespace

size_t TileOrder::bytes(const StoreView& store) {
  return store.cells > 1 ? round_up(sizeof(uint32_t) * store.tile_count(), kCacheLine) : 0;
}

TileOrder::TileOrder(const StoreView& store, uint32_t* memory)
    : count_(store.tile_count()),
      block_tiles_(tiles_in_block(store)),
      blocks_(ceil_div(count_, block_tiles_)),
      step_(blocks_ * 618 / 1000) {
  while (std::gcd(step_, blocks_) != 1) ++step_;
  if (store.cells == 1) return;
  std::array<uint32_t, kMaxCells> next{};  // First each cell's tiles, and then its next place.
  for (uint32_t tile = 0; tile < count_; ++tile) ++next[store.cell_of(tile)];
  for (uint32_t cell = 0; cell < store.cells; ++cell) occupied_[cell] = next[cell] > 0;
  if (memory == nullptr) return;
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0U);
  for (size_t block = 0; block < blocks_; ++block) {
    for (auto [tile, end] = places(block); tile < end; ++tile) memory[next[store.cell_of(tile)]++] = tile;
  }
  tiles_ = memory;
  step_ = 1;
}

std::pair<uint32_t, uint32_t> TileOrder::places(size_t block) const {
  const auto first = static_cast<uint32_t>(block * step_ % blocks_) * block_tiles_;
  return {first, std::min(first + block_tiles_, count_)};
}

}  // namespace nearside::cpu
