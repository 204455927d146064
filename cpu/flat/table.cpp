#include "cpu/flat/table.hpp"

#include <algorithm>
#include <bit>

namespace nearside::cpu {
namespace {

/// A query is prepared once for each block, which wants many rows; a store's unused end wants few bytes.
constexpr uint32_t kMaxRows = 4096;
constexpr uint32_t kMaxValues = 1U << 22;

size_t doublings(int64_t rows) { return static_cast<size_t>(std::bit_width(static_cast<uint64_t>(rows / kStripRows))); }

}  // namespace

Layout::Layout(int dim)
    : dim_(dim),
      full_rows_(std::min(kMaxRows, std::bit_floor(kMaxValues / static_cast<uint32_t>(dim)))),
      small_blocks_(doublings(full_rows_)) {}

int64_t Layout::first(size_t block) const {
  if (block >= small_blocks_) return static_cast<int64_t>(block - small_blocks_ + 1) * full_rows_;
  return block == 0 ? 0 : int64_t{kStripRows} << (block - 1);
}

size_t Layout::block_of(int64_t position) const {
  return position < full_rows_ ? doublings(position) : small_blocks_ - 1 + static_cast<size_t>(position / full_rows_);
}

size_t Layout::bytes(size_t blocks) const {
  const size_t small = std::min(blocks, small_blocks_);
  size_t total = (blocks - small) * Block::bytes(dim_, capacity(small_blocks_));
  for (size_t block = 0; block < small; ++block) total += Block::bytes(dim_, capacity(block));
  return total;
}

}  // namespace nearside::cpu
