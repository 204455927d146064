#include "core/groups/shard_row_map.hpp"

#include <algorithm>

namespace nearside {

ShardRowMap::Run ShardRowMap::run_at(uint32_t Run::*field, int64_t value) const {
  Run found{};
  for (size_t low = 0, high = runs_.size(); low < high;) {
    const size_t middle = (low + high) / 2;
    if (const Run run = runs_[middle]; run.*field <= value) {
      found = run;
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return found;
}

std::optional<int64_t> ShardRowMap::find(int64_t group_key) const {
  const Run run = run_at(&Run::key, group_key);
  return group_key - run.key < run.count ? std::optional(run.slot + (group_key - run.key)) : std::nullopt;
}

int64_t ShardRowMap::member_key(int64_t slot, const RowKeys& own) const {
  return slots_are_keys(own) ? slot : own.key_at(slots_.position_of(slot));
}

int64_t ShardRowMap::group_key(int64_t member_key, const RowKeys& own) const {
  const int64_t slot = slots_are_keys(own) ? member_key : slots_.key_at(own.position_of(member_key));
  const Run run = run_at(&Run::slot, slot);
  return run.key + (slot - run.slot);
}

std::vector<int64_t> ShardRowMap::group_keys() const {
  std::vector<int64_t> keys = slots_.keys_from(0, live());
  for (int64_t& key : keys) key = group_key(key, slots_);
  return keys;
}

std::vector<uint32_t> ShardRowMap::member_mask(const uint32_t* group_mask, const RowKeys& own) const {
  std::vector<uint32_t> words(mask_words(slots_.end()));
  for (size_t i = 0; i < runs_.size(); ++i) {
    // Each piece lies within one word of both masks.
    for (auto [slot, key, left] = runs_[i]; left > 0;) {
      const uint32_t count = std::min({32 - key % 32, 32 - slot % 32, left});
      words[slot / 32] |= (group_mask[key / 32] >> key % 32 & low_bits(count)) << slot % 32;
      slot += count;
      key += count;
      left -= count;
    }
  }
  if (slots_are_keys(own)) return words;
  return own.mask_of_keys(slots_.dead() > 0 ? slots_.mask_of_positions(words.data()) : std::move(words));
}

void ShardRowMap::append(int64_t first_group_key, int64_t count) {
  if (count == 0) return;
  const Run next{static_cast<uint32_t>(slots_.end()), static_cast<uint32_t>(first_group_key),
                 static_cast<uint32_t>(count)};
  slots_.append(count);
  if (const Run last = run_at(&Run::slot, next.slot); last.count > 0 && last.key + last.count == next.key) {
    runs_.edit(runs_.size() - 1).count += next.count;
  } else {
    runs_.push_back(next);
  }
}

ShardRowMap ShardRowMap::compacted(const RowKeys& before) const {
  ShardRowMap dense;
  for (size_t i = 0; i < runs_.size(); ++i) {
    const int64_t end = i + 1 < runs_.size() ? slots_.position_of(runs_[i + 1].slot) : live();
    dense.append(before.position_of(runs_[i].key), end - dense.live());
  }
  return dense;
}

}  // namespace nearside
