// The blocks of a store. They double in size from one strip up to a limit, so a small store is small and none moves.
#pragma once

#include <vector>

#include "cpu/flat/block.hpp"

namespace nearside::cpu {

/// Which positions each block holds.
class Layout {
 public:
  explicit Layout(int dim);

  int64_t first(size_t block) const;
  int capacity(size_t block) const { return static_cast<int>(first(block + 1) - first(block)); }
  size_t block_of(int64_t position) const;
  size_t blocks_for(int64_t rows) const { return rows == 0 ? 0 : block_of(rows - 1) + 1; }
  /// What the first `blocks` blocks take.
  size_t bytes(size_t blocks) const;

 private:
  int dim_;
  int64_t full_rows_;    ///< The capacity of a block of full size, and of all the smaller ones together.
  size_t small_blocks_;  ///< How many of those there are.
};

struct Table {
  explicit Table(const Space& of) : space(of), layout(of.dim) {}

  const float* row(int64_t position) const {
    const size_t block = layout.block_of(position);
    return blocks[block].row(static_cast<int>(position - layout.first(block)));
  }

  Space space;
  Layout layout;
  std::vector<Block> blocks;  ///< Full ones, then at most one that is partly full, then empty ones.
  int64_t size = 0;
};

}  // namespace nearside::cpu
