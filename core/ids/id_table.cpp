#include "core/ids/id_table.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/rows.hpp"

namespace nearside {
namespace {

constexpr size_t kPrefetchDistance = 16;

/// Live and removed ids together fill at most five eighths of the slots.
size_t slot_count(size_t capacity) { return 2 * capacity + 1; }

/// The second bound keeps every serial below kEmpty.
size_t max_removed(size_t capacity, IdTable::Removals removals) {
  return removals == IdTable::Removals::never ? 0 : std::min<size_t>(capacity / 4, UINT32_MAX - kMaxRows);
}

}  // namespace

IdTable::IdTable(size_t capacity, Removals removals)
    : slot_count_(slot_count(capacity)), slots_(std::make_unique_for_overwrite<uint32_t[]>(slot_count_)) {
  removed_.reserve(max_removed(capacity, removals));
}

size_t IdTable::bytes(size_t capacity, Removals removals) {
  return sizeof(uint32_t) * (slot_count(capacity) + max_removed(capacity, removals));
}

int64_t IdTable::find(std::span<const int64_t> ids, int64_t id) const noexcept {
  if (blank_) return kNotFound;
  for (size_t slot = home(id); slots_[slot] != kEmpty; slot = next(slot)) {
    const int64_t position = position_of(slots_[slot]);
    if (position != kNotFound && ids[position] == id) return position;
  }
  return kNotFound;
}

void IdTable::append(std::span<const int64_t> ids, size_t first) noexcept {
  if (std::exchange(blank_, false)) std::fill_n(slots_.get(), slot_count_, kEmpty);
  for (size_t position = first; position < ids.size(); ++position) {
    if (position + kPrefetchDistance < ids.size()) __builtin_prefetch(&slots_[home(ids[position + kPrefetchDistance])]);
    insert(ids, position);
  }
}

void IdTable::remove(std::span<const int64_t> ids, std::span<const uint32_t> removed) noexcept {
  if (repeats_ || removed.size() > removed_.capacity() - removed_.size()) return rebuild(ids);
  // A merge from the back. Entry i of the old list has removed_[i] - i live serials before it.
  size_t old = removed_.size();
  removed_.resize(old + removed.size());
  for (size_t fresh = removed.size(); fresh > 0; --fresh) {
    const uint32_t position = removed[fresh - 1];
    for (; old > 0 && removed_[old - 1] - (old - 1) > position; --old) removed_[old - 1 + fresh] = removed_[old - 1];
    removed_[old + fresh - 1] = static_cast<uint32_t>(position + old);
  }
}

void IdTable::rebuild(std::span<const int64_t> ids) noexcept {
  blank_ = true;
  repeats_ = false;
  removed_.clear();
  append(ids, 0);
}

size_t IdTable::home(int64_t id) const noexcept {
  // Two rounds, so that ids which differ only in their high bits, or by a fixed step, spread like any others.
  uint64_t hash = static_cast<uint64_t>(id) * 0xD6E8FEB86659FD93U;
  hash = (hash ^ (hash >> 32)) * 0xD6E8FEB86659FD93U;
  return static_cast<size_t>((static_cast<__uint128_t>(hash) * slot_count_) >> 64);
}

int64_t IdTable::position_of(uint32_t serial) const noexcept {
  const auto later = std::ranges::lower_bound(removed_, serial);
  return later != removed_.end() && *later == serial ? kNotFound : serial - (later - removed_.begin());
}

void IdTable::insert(std::span<const int64_t> ids, size_t position) noexcept {
  const int64_t id = ids[position];
  uint32_t* target = nullptr;
  size_t slot = home(id);
  for (; slots_[slot] != kEmpty; slot = next(slot)) {
    const int64_t held = position_of(slots_[slot]);
    if (held != kNotFound && ids[held] == id) {
      target = &slots_[slot];
      repeats_ = true;
      break;
    }
    // Reusing a removed id's slot keeps the run short when one id comes and goes many times.
    if (held == kNotFound && target == nullptr) target = &slots_[slot];
  }
  *(target != nullptr ? target : &slots_[slot]) = static_cast<uint32_t>(position + removed_.size());
}

IdSet::IdSet(std::span<const int64_t> ids)
    : ids_(ids.begin(), ids.end()),
      table_(ids.size(), IdTable::Removals::never),
      sieve_bits_(std::countr_zero(std::bit_ceil(ids.size())) + 5),
      sieve_(std::bit_ceil(ids.size())) {
  table_.append(ids_, 0);
  for (const int64_t id : ids_) {
    const uint64_t bit = sieve_bit(id);
    sieve_[bit / 32] |= 1U << (bit % 32);
  }
}

}  // namespace nearside
