// The sizes of a search, and the scratch through which it passes between host and device.
#pragma once

#include <array>

#include "core/base/bump_allocator.hpp"
#include "gpu/device/layout.hpp"
#include "gpu/select/key_space.hpp"

namespace nearside::gpu {

struct SearchShape {
  Geometry geometry;
  uint32_t rows = 0;
  int64_t queries = 0;
  uint32_t k = 1;  ///< No more than the rows, if there are any.

  // What passes through scratch on its way from or to the host, for each query.
  size_t staged_query_bytes = 0;
  size_t staged_result_bytes = 0;
  bool mask_table = false;       ///< Each query has a mask of its own.
  size_t staged_masks = 0;       ///< The different masks that are in host memory.
  size_t staged_mask_words = 0;  ///< Of each.
  size_t slot_mask_words = 0;
  size_t slot_masks = 0;  ///< The different masks whose keys must be turned into slots.

  uint32_t cells = 1;
  bool unscreened = false;

  uint32_t tiles() const { return ceil_div(rows, kTileRows); }
};

/// The scratch through which a search's queries, masks and results pass.
struct Staging {
  /// What is copied while the batch before or after runs.
  struct Set {
    std::byte* queries = nullptr;
    std::byte* results = nullptr;           ///< The labels of the batch, then its distances.
    const uint32_t** mask_table = nullptr;  ///< Each query's mask, and then those of keys that are to be turned.
    uint32_t* masks = nullptr;
    uint32_t* slot_masks = nullptr;
  };

  Staging() = default;
  Staging(BumpAllocator& arena, const SearchShape& shape, uint32_t first, uint32_t later);

  uint32_t first_batch = 0;
  uint32_t batch = 0;
  uint32_t piece = 0;  ///< Queries of a batch that are copied at a time.
  std::array<Set, 2> sets;
};

/// Gives the keys of `blocks` blocks their scratch, if they need any.
KeySpace take_keys(BumpAllocator& arena, KeySpace keys, size_t blocks);

}  // namespace nearside::gpu
