// Decides how a search runs. Host arithmetic alone: no choice here can change a result.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/device/card.hpp"
#include "gpu/screen/screen.hpp"
#include "gpu/select/key_space.hpp"
#include "gpu/select/staging.hpp"

namespace nearside::gpu {

enum class Path {
  few,     ///< gpu/flat/few.hpp
  tensor,  ///< gpu/screen/screen.hpp and refine.hpp, then exact.hpp for the slow queries
  minima,  ///< gpu/exact/minima.hpp
  exact,   ///< gpu/exact/exact.hpp
};

struct SearchPlan {
  Path path = Path::exact;
  uint32_t batch = 1;            ///< The most queries that run together.
  uint32_t first_batch = 1;      ///< Smaller if compute can then start while the rest are copied.
  uint32_t max_survivors = 0;    ///< Past this many, scanning all rows is quicker than fetching these.
  uint32_t quick_survivors = 0;  ///< As in Refine.
  KeySpace rescore_keys;
  bool in_place = false;  ///< Whether kernels read the queries where the caller has them, so that they need no copy.

  uint32_t scan_blocks = 0;
  uint32_t refine_blocks = 0;
  uint32_t cached_tiles = 0;

  ScreenShape screen;
  Samples samples;
  uint32_t sample_rank = 0;
  uint32_t candidate_capacity = 0;

  // For a store with cells, as in CellSearch.
  uint32_t min_sampled_tiles = 0;
  uint32_t max_cell_stride = 0;
  uint32_t wanted_items = 0;

  uint32_t tiled_blocks = 0;
  uint32_t tiled_items = 0;
  uint32_t exact_blocks = 0;
  uint32_t exact_slices = 0;
  KeySpace exact_keys;
};

/// The quickest plan whose workspace fits `room` bytes, or if none does the smallest.
SearchPlan plan_search(const SearchShape& shape, const Card& card, size_t room);
/// The plan for one path where memory is plentiful.
SearchPlan plan_path(const SearchShape& shape, const Card& card, Path path);

ScreenShape plan_screen(const Card& card, int width, int64_t queries, bool cells);
/// The blocks that share `tiles` tiles for the same queries, in a screen of `queries` queries.
uint32_t plan_slices(const Card& card, const ScreenShape& screen, uint32_t queries, uint32_t tiles);
uint32_t plan_refine_threads(const Card& card, uint32_t queries, uint32_t k, bool rough = false);

/// The least rank r such that, if each tile is sampled with chance 1 / stride, the r-th best sampled tile is among
/// the k - 1 best of all for about one query in a million.
uint32_t plan_sample_rank(uint32_t k, uint32_t stride);

}  // namespace nearside::gpu
