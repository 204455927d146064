// Gives the nodes of a level links back to those that chose them. Kernels include this file too.
#pragma once

#include "core/links/graph_view.hpp"

namespace nearside {

/// Each node keeps its first `kept` links and offers itself to their targets. A target gives its other slots to the
/// offers that ranked it highest. All pointers are in the back end's memory.
struct ReverseLinks {
  static constexpr uint64_t kNoOffer = UINT64_MAX;

  const int32_t* nodes = nullptr;  ///< Ascending. Null if they are 0, 1, 2, ...
  int64_t count = 0;
  int32_t* links = nullptr;  ///< `slots` for each of the nodes, best first, padded with kNoNode.
  int slots = 0;
  int kept = 0;
  uint64_t* offers = nullptr;  ///< Scratch: `slots - kept` for each node, at first kNoOffer.

  /// The first pass, for each node and each rank below `kept`. `exchange_min(address, value)` is atomic, and returns
  /// the old value. A target's offers end up sorted, whatever the order of the calls.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
  template <typename ExchangeMin>
  NEARSIDE_ANYWHERE void offer(int64_t row, int rank, ExchangeMin exchange_min) const {
    const int32_t target = links[row * slots + rank];
    if (target == kNoNode) return;
    const int32_t source = nodes != nullptr ? nodes[row] : static_cast<int32_t>(row);
    const int64_t other = row_of(target);
    bool mutual = false;
    for (int i = 0; i < kept; ++i) mutual |= links[other * slots + i] == source;
    uint64_t value = mutual ? kNoOffer : static_cast<uint64_t>(rank) << 32 | static_cast<uint32_t>(source);
    for (int i = 0; i < slots - kept && value != kNoOffer; ++i) {
      const uint64_t old = exchange_min(&offers[other * (slots - kept) + i], value);
      value = old > value ? old : value;
    }
  }

  /// The second pass, for each node.
  NEARSIDE_ANYWHERE void accept(int64_t row) const {
    int32_t* own = links + row * slots;
    const uint64_t* offered = offers + row * (slots - kept);
    int taken = 0;
    while (taken < slots - kept && offered[taken] != kNoOffer) ++taken;
    int end = 0;
    for (int i = 0; i < slots && end < slots - taken && own[i] != kNoNode; ++i) {
      bool repeated = false;
      for (int j = 0; i >= kept && j < taken; ++j) repeated |= static_cast<int32_t>(offered[j]) == own[i];
      if (!repeated) own[end++] = own[i];
    }
    for (int j = 0; end < slots; ++j) own[end++] = j < taken ? static_cast<int32_t>(offered[j]) : kNoNode;
  }

 private:
  NEARSIDE_ANYWHERE int64_t row_of(int32_t node) const {
    if (nodes == nullptr) return node;
    int64_t low = 0;
    for (int64_t high = count - 1; low < high;) {
      const int64_t middle = (low + high) / 2;
      nodes[middle] < node ? low = middle + 1 : high = middle;
    }
    return low;
  }
};

}  // namespace nearside
