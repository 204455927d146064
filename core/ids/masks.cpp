#include "core/ids/masks.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace nearside {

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

uint32_t count_members(std::span<const uint32_t> mask) {
  uint32_t count = 0;
  for (uint32_t bits : mask) {  // In this form a compiler counts several words at once, whatever the processor.
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F;
    bits += bits >> 8;
    count += (bits + (bits >> 16)) & 0x3F;
  }
  return count;
}

std::vector<int64_t> members_of(std::span<const uint32_t> mask) {
  std::vector<int64_t> members;
  for (int64_t word = 0; word < std::ssize(mask); ++word) {
    for (uint32_t bits = mask[word]; bits != 0; bits &= bits - 1) members.push_back(32 * word + std::countr_zero(bits));
  }
  return members;
}

}  // namespace nearside
