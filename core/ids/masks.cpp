#include "core/ids/masks.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace nearside {

bool IdView::operator==(const IdView& other) const {
  const auto at = [](const IdView& view, int64_t i) { return view.values != nullptr ? view.values[i] : i; };
  for (int64_t i = 0; count == other.count && values != other.values && i < count; ++i) {
    if (at(*this, i) != at(other, i)) return false;
  }
  return count == other.count;
}

std::vector<int64_t> run_of(int64_t first, int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::vector<RankedWord> rank_words(std::span<const uint32_t> mask) {
  std::vector<RankedWord> ranked;
  ranked.reserve(mask.size());
  uint32_t kept = 0;
  for (const uint32_t bits : mask) ranked.push_back({bits, std::exchange(kept, kept + std::popcount(bits))});
  return ranked;
}

void clear_from(std::span<uint32_t> mask, int64_t position) {
  const auto last = mask.begin() + position / 32;
  if (last == mask.end()) return;
  *last &= low_bits(position % 32);
  std::fill(last + 1, mask.end(), 0);
}

void invert(std::span<uint32_t> mask, int64_t size) {
  for (uint32_t& word : mask) word = ~word;
  clear_from(mask, size);
}

std::vector<uint32_t> left_out(std::span<const uint32_t> mask, int64_t size) {
  std::vector<uint32_t> positions;
  for (int64_t first = 0; first < size; first += 32) {
    for (uint32_t bits = ~mask[first / 32]; bits != 0; bits &= bits - 1) {
      const int64_t position = first + std::countr_zero(bits);
      if (position < size) positions.push_back(static_cast<uint32_t>(position));
    }
  }
  return positions;
}

}  // namespace nearside
