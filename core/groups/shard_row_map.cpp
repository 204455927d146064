#include "core/groups/shard_row_map.hpp"

#include <algorithm>
#include <bit>

#include "core/backend/backend.hpp"
#include "core/ids/masks.hpp"

namespace nearside {

template <typename Visit>
void ShardRowMap::for_each_piece(Visit visit) const {
  for (Run run : runs_) {
    while (run.count > 0) {
      const int64_t count = std::min({32 - run.position % 32, 32 - run.row % 32, run.count});
      visit(run.position, run.row, count);
      run = {run.position + count, run.row + count, run.count - count};
    }
  }
}

int64_t ShardRowMap::position_of(int64_t row) const {
  const Run& run = *std::prev(std::ranges::upper_bound(runs_, row, {}, &Run::row));
  return run.position + (row - run.row);
}

std::optional<int64_t> ShardRowMap::row_at(int64_t position) const {
  const auto next = std::ranges::upper_bound(runs_, position, {}, &Run::position);
  if (next == runs_.begin()) return std::nullopt;
  const Run& run = *std::prev(next);
  return position < run.position + run.count ? std::optional(run.row + (position - run.position)) : std::nullopt;
}

std::vector<uint32_t> ShardRowMap::rows_among(const uint32_t* positions, int64_t rows) const {
  std::vector<uint32_t> words(mask_words(rows));
  for_each_piece([&](int64_t position, int64_t row, int64_t count) {
    const uint32_t bits = positions != nullptr ? positions[position / 32] >> position % 32 : ~0U;
    words[row / 32] |= (bits & low_bits(count)) << row % 32;
  });
  return words;
}

void ShardRowMap::clear_positions_in(std::span<uint32_t> mask) const {
  for_each_piece(
      [&](int64_t position, int64_t, int64_t count) { mask[position / 32] &= ~(low_bits(count) << position % 32); });
}

ShardRowMap ShardRowMap::retained(std::span<const RankedWord> mask) const {
  ShardRowMap kept;
  for_each_piece([&](int64_t position, int64_t row, int64_t count) {
    const RankedWord& word = mask[position / 32];
    int64_t next = word.rank + std::popcount(word.bits & low_bits(position % 32));
    for (uint32_t bits = word.bits >> position % 32 & low_bits(count); bits != 0;) {
      const int first = std::countr_zero(bits);
      const int length = std::countr_one(bits >> first);
      kept.make_room();
      kept.append(next, row + first, length);
      next += length;
      bits &= ~low_bits(first + length);
    }
  });
  return kept;
}

void ShardRowMap::make_room() {
  if (runs_.size() == runs_.capacity()) runs_.reserve(2 * runs_.size() + 1);
}

void ShardRowMap::append(int64_t position, int64_t row, int64_t count) noexcept {
  if (count == 0) return;
  live_ += count;
  Run* last = runs_.empty() ? nullptr : &runs_.back();
  if (last != nullptr && last->position + last->count == position && last->row + last->count == row) {
    last->count += count;
  } else {
    runs_.push_back({position, row, count});
  }
}

void ShardRowMap::close_gaps() noexcept {
  size_t kept = 0;
  int64_t row = 0;
  for (const Run run : runs_) {
    if (kept > 0 && runs_[kept - 1].position + runs_[kept - 1].count == run.position) {
      runs_[kept - 1].count += run.count;
    } else {
      runs_[kept++] = {run.position, row, run.count};
    }
    row += run.count;
  }
  runs_.resize(kept);
  runs_.shrink_to_fit();
}

}  // namespace nearside
