// The tests of ids that a device can run. Kernels include this file too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/rows.hpp"

namespace nearside {

/// A hash table of indexes into an array of ids, with at least one empty slot.
struct IdSlots {
  static constexpr uint32_t kEmpty = UINT32_MAX;

  const int64_t* ids = nullptr;
  const uint32_t* slots = nullptr;
  size_t size = 0;

  NEARSIDE_ANYWHERE size_t home(int64_t id) const {
    // Two rounds, so that ids which differ only in their high bits, or by a fixed step, spread like any others.
    uint64_t hash = static_cast<uint64_t>(id) * 0xD6E8FEB86659FD93U;
    hash = (hash ^ (hash >> 32)) * 0xD6E8FEB86659FD93U;
    return static_cast<size_t>((static_cast<__uint128_t>(hash) * size) >> 64);
  }
  /// The slot that has the id, or the empty one where it would go.
  NEARSIDE_ANYWHERE size_t slot_of(int64_t id) const {
    size_t slot = home(id);
    while (slots[slot] != kEmpty && ids[slots[slot]] != id) slot = slot + 1 == size ? 0 : slot + 1;
    return slot;
  }
};

/// The ids that are in a range, in a bitmap or in a list.
struct IdTest {
  int64_t begin = 0;
  int64_t end = 0;
  const uint8_t* bitmap = nullptr;
  size_t bitmap_bytes = 0;
  IdSlots list = {};
  size_t listed = 0;

  size_t bytes() const { return bitmap_bytes + sizeof(int64_t) * listed + sizeof(uint32_t) * list.size; }

  NEARSIDE_ANYWHERE bool passes(int64_t id) const {
    if (list.size > 0) return list.slots[list.slot_of(id)] != IdSlots::kEmpty;
    const auto bit = static_cast<uint64_t>(id);  // A negative id is past every bitmap.
    return bitmap != nullptr ? bit / 8 < bitmap_bytes && (bitmap[bit / 8] >> bit % 8 & 1) != 0
                             : begin <= id && id < end;
  }
};

}  // namespace nearside
