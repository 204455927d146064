// From the order key of a row to the label that a search returns. Kernels include this file too.
#pragma once

#include "core/base/rows.hpp"

namespace nearside {

NEARSIDE_ANYWHERE inline uint32_t count_ones(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

/// A word of a mask, with the number of bits that are set in the words before it.
struct RankedWord {
  uint32_t bits;
  uint32_t rank;
};

/// The number of keys below `key` that are in a mask.
NEARSIDE_ANYWHERE inline uint32_t rank_in(const RankedWord* mask, uint32_t key) {
  return mask[key / 32].rank + count_ones(mask[key / 32].bits & ((1U << key % 32) - 1));
}

/// 32 keys, a bit for each dead one, and a node of a Fenwick tree that counts the dead keys of the words before it.
struct alignas(8) DeadWord {
  uint32_t bits;
  uint32_t sum;
};

/// The number of live keys below `key`. `tree` is anything that gives DeadWords by index.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <typename Tree>
NEARSIDE_ANYWHERE uint32_t live_before(const Tree& tree, uint32_t key) {
  uint32_t dead = count_ones(tree[key / 32].bits & ((1U << key % 32) - 1));
  for (uint32_t end = key / 32; end > 0; end &= end - 1) dead += tree[end - 1].sum;
  return key - dead;
}

/// In the back end's memory. With neither set, the label is the key.
struct KeyLabels {
  const int64_t* ids = nullptr;    ///< The label of each key.
  const DeadWord* dead = nullptr;  ///< If set, the label is the key's rank among the live ones.

  NEARSIDE_ANYWHERE int64_t operator()(uint32_t key) const {
    return ids != nullptr ? ids[key] : dead != nullptr ? live_before(dead, key) : key;
  }
};

}  // namespace nearside
