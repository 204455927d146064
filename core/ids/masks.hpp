// The positions of an index: their ids, and sets of them as the words of a RowMask.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/backend/labels.hpp"
#include "core/base/error.hpp"

namespace nearside {

class Backend;

/// The ids that a selector is tested on.
struct IdView {
  int64_t count = 0;
  const int64_t* values = nullptr;  ///< Null for the ids 0, 1, 2, ...
  Backend* backend = nullptr;
  const int64_t* resident = nullptr;  ///< The same values in that back end's memory, if it is a GPU.
};

/// Refuses to let an index of `size` rows grow by `added` past kMaxRows.
inline void require_room(int64_t size, int64_t added) {
  require(added <= kMaxRows - size, "adding ", added, " vectors to ", size, " would pass the limit of ", kMaxRows);
}

/// `count` numbers from `first` on.
std::vector<int64_t> run_of(int64_t first, int64_t count);

inline bool has_position(const uint32_t* mask, int64_t position) {
  const auto at = static_cast<uint64_t>(position);
  return (mask[at / 32] >> at % 32 & 1) != 0;
}
/// The bits of a word below `count`, which is at most 32.
constexpr uint32_t low_bits(int64_t count) { return static_cast<uint32_t>((uint64_t{1} << count) - 1); }

/// Takes out the positions from `position` on.
void clear_from(std::span<uint32_t> mask, int64_t position);
/// Turns a mask of `size` positions into that of the other positions.
void invert(std::span<uint32_t> mask, int64_t size);
uint32_t count_members(std::span<const uint32_t> mask);

/// The members of a mask, ascending.
std::vector<int64_t> members_of(std::span<const uint32_t> mask);
std::vector<RankedWord> rank_words(std::span<const uint32_t> mask);

}  // namespace nearside
