#pragma once

#include <algorithm>

#include "gpu/device/layout.hpp"

namespace nearside::gpu {

/// Where the blocks of a kernel collect their best keys: in shared memory if they fit, else in scratch.
struct KeySpace {
  uint32_t k = 0;
  size_t capacity = 0;     ///< Keys of one list.
  uint32_t lists = 1;      ///< Lists of one block.
  Key* scratch = nullptr;  ///< scratch_keys() for each block.

  /// For a block that adds up to `burst` keys to a list between two chances to prune it.
  static KeySpace of(uint32_t k, uint32_t burst, uint32_t lists = 1) {
    return {k, size_t{k} + std::max(k, 128U) + burst, lists};
  }
  NEARSIDE_ANYWHERE bool in_shared() const { return capacity * lists * sizeof(Key) <= size_t{36} * 1024; }
  size_t shared_bytes() const { return in_shared() ? capacity * lists * sizeof(Key) : 0; }
  size_t scratch_keys() const { return in_shared() ? 0 : capacity * lists; }
};

/// Where blocks that each searched a slice of the rows hand their keys to the last of them to finish.
struct MergeBuffer {
  Key* keys = nullptr;           ///< slices * k for each query.
  uint32_t* counters = nullptr;  ///< kCounters for each query, zero at the start.

  static constexpr uint32_t kCounters = 2;
};

}  // namespace nearside::gpu
