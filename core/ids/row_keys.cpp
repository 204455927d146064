#include "core/ids/row_keys.hpp"

namespace nearside {

int64_t RowKeys::key_at(int64_t position) const {
  if (dead_ == 0) return position;
  size_t word = 0;
  for (size_t step = tree_.size() / 2; step > 0; step /= 2) {
    const int64_t live = static_cast<int64_t>(32 * step) - tree_[word + step - 1].sum;
    if (live > position) continue;
    position -= live;
    word += step;
  }
  uint32_t live = ~tree_[word].bits;
  for (; position > 0; --position) live &= live - 1;
  return static_cast<int64_t>(32 * word) + std::countr_zero(live);
}

std::vector<int64_t> RowKeys::keys_from(int64_t first, int64_t count) const {
  if (dead_ == 0 || count == 0) return run_of(first, count);
  std::vector<int64_t> keys;
  keys.reserve(count);
  const int64_t start = key_at(first);
  for (int64_t word = start / 32; std::ssize(keys) < count; ++word) {
    uint32_t live = ~tree_[word].bits & (word == start / 32 ? ~low_bits(start % 32) : ~0U);
    for (; live != 0 && std::ssize(keys) < count; live &= live - 1) keys.push_back(32 * word + std::countr_zero(live));
  }
  return keys;
}

std::vector<uint32_t> RowKeys::live_mask() const {
  std::vector<DeadWord> words(mask_words(end_));
  tree_.read(0, words);
  std::vector<uint32_t> mask(words.size());
  std::ranges::transform(words, mask.begin(), [](const DeadWord& word) { return ~word.bits; });
  clear_from(mask, end_);
  return mask;
}

std::vector<uint32_t> RowKeys::mask_of_keys(std::vector<uint32_t> positions) const {
  if (dead_ == 0) return positions;
  positions.resize(positions.size() + 2);
  std::vector<uint32_t> mask = live_mask();
  size_t position = 0;
  for (uint32_t& word : mask) {
    uint64_t bits = (positions[position / 32] | uint64_t{positions[position / 32 + 1]} << 32) >> position % 32;
    position += std::popcount(word);
    // Opens a gap at each dead key, lowest first.
    for (uint32_t dead = ~word; dead != 0; dead &= dead - 1) bits += bits & ~uint64_t{(dead & -dead) - 1};
    word &= static_cast<uint32_t>(bits);
  }
  return mask;
}

std::vector<uint32_t> RowKeys::mask_of_positions(const uint32_t* keys) const {
  std::vector<uint32_t> mask(mask_words(size()) + 2);
  size_t position = 0;
  for (const uint32_t live : live_mask()) {
    uint32_t bits = *keys++ & live;
    // Closes the gap at each dead key, highest first.
    for (uint32_t dead = ~live; dead != 0; dead ^= std::bit_floor(dead))
      bits -= (bits & ~(std::bit_floor(dead) - 1)) / 2;
    const uint64_t shifted = uint64_t{bits} << position % 32;
    mask[position / 32] |= static_cast<uint32_t>(shifted);
    mask[position / 32 + 1] |= static_cast<uint32_t>(shifted >> 32);
    position += std::popcount(live);
  }
  mask.resize(mask.size() - 2);
  return mask;
}

void RowKeys::reserve(const std::shared_ptr<Backend>& backend, int64_t keys, bool eager) {
  if (keys > 0) tree_.reserve(backend, words_for(keys), Purpose::ids, /*ahead=*/false, eager);
}

void RowKeys::append(int64_t count) {
  // The index compacts its keys and tries again after a shortage.
  if (count > kMaxKeys - end_) fail(Status::out_of_memory, "the keys of removed rows could not be given back");
  end_ += count;
  while (tree_.size() < mask_words(end_)) {
    tree_.resize(std::max<size_t>(2 * tree_.size(), 1));
    if (dead_ > 0) tree_.edit(tree_.size() - 1).sum = static_cast<uint32_t>(dead_);
  }
}

void RowKeys::erase(std::span<const int64_t> keys) {
  for (size_t first = 0, next = 0; first < keys.size(); first = next) {
    const auto word = static_cast<size_t>(keys[first] / 32);
    uint32_t& bits = tree_.edit(word).bits;
    for (; next < keys.size() && keys[next] / 32 == keys[first] / 32; ++next) bits |= 1U << keys[next] % 32;
    for (size_t end = word + 1; end <= tree_.size(); end += end & -end)
      tree_.edit(end - 1).sum += static_cast<uint32_t>(next - first);
  }
  dead_ += std::ssize(keys);
}

void RowKeys::compact() {
  const int64_t live = size();
  end_ = dead_ = 0;
  static_cast<CowArray<DeadWord>&>(tree_) = CowArray<DeadWord>();
  append(live);
}

}  // namespace nearside
