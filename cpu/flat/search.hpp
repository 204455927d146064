// Cuts a search to the threads and the memory there are.
#pragma once

#include "core/backend/operations.hpp"
#include "cpu/base/memory.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

struct SearchShape {
  int64_t queries;
  int64_t rows;
  int dim;
  int64_t k;
};

struct Plan {
  int threads;
  int64_t tile;  ///< How many queries pass over the rows together.
  bool by_rows;  ///< Whether the threads share out the rows for one tile, or else the tiles.
  size_t keys;   ///< Results that a thread holds for each query, outside the caller's labels.
  size_t bytes;  ///< Scratch for each thread.

  size_t total_bytes() const { return bytes * static_cast<size_t>(threads); }
};

/// A plan for at most `width` threads. It needs more than `room` bytes only if it is one thread with one query.
Plan plan_search(const SearchShape& shape, int width, size_t room);

void search_tiles(const Kernels& kernels, const StoreView& store, const Search& search, ScratchGate& gate,
                  Accounts& accounts);

}  // namespace nearside::cpu
