// Finding an id in an array of ids.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/backend/id_test.hpp"
#include "core/base/prefetch.hpp"

namespace nearside {

inline constexpr int64_t kNotFound = -1;

/// A hash table from an id to its last index in an array, which the caller keeps and passes to each call. All memory is
/// taken at construction.
class IdTable {
 public:
  /// For an array of at most `capacity` ids.
  explicit IdTable(size_t capacity) : slots_(2 * capacity + 1, kEmpty) {}
  static size_t bytes(size_t capacity) { return sizeof(uint32_t) * (2 * capacity + 1); }

  IdSlots over(const int64_t* ids) const noexcept { return {ids, slots_.data(), slots_.size()}; }

  int64_t find(const int64_t* ids, int64_t id) const noexcept {
    const uint32_t index = slots_[over(ids).slot_of(id)];
    return index != kEmpty ? index : kNotFound;
  }

  /// For a loop that is about to look up these ids in turn. Each misses the cache twice: at its slot, and at the id
  /// that the slot names. Some go on to the next slot.
  void fetch_ahead(const int64_t* ids, std::span<const int64_t> coming) const noexcept {
    constexpr size_t kAhead = 12;
    if (coming.size() <= 2 * kAhead) return;
    prefetch_line(&slots_[over(ids).home(coming[2 * kAhead])]);
    const size_t home = over(ids).home(coming[kAhead]);
    for (size_t slot = home; slot < std::min(home + 2, slots_.size()) && slots_[slot] != kEmpty; ++slot)
      prefetch_line(ids + slots_[slot]);
  }

  /// Takes in the ids from `first` up to `end`. Calls repeated(index, earlier index) for each that was there already.
  template <typename Repeated>
  void insert(const int64_t* ids, int64_t first, int64_t end, Repeated repeated) {
    for (int64_t i = first; i < end; ++i) {
      fetch_ahead(ids, {ids + i, ids + end});
      const uint32_t earlier = std::exchange(slots_[over(ids).slot_of(ids[i])], static_cast<uint32_t>(i));
      if (earlier != kEmpty) repeated(i, earlier);
    }
  }

 private:
  static constexpr uint32_t kEmpty = IdSlots::kEmpty;

  std::vector<uint32_t> slots_;
};

/// A fixed list of ids, made for asking about many that are not in it.
class IdSet {
 public:
  explicit IdSet(std::span<const int64_t> ids);

  std::span<const int64_t> ids() const { return ids_; }
  IdTest test() const { return {.list = table_.over(ids_.data()), .listed = ids_.size()}; }
  /// The sieve has 2 to this power bits.
  int sieve_bits() const { return sieve_bits_; }
  /// True for every member, and for about one other id in 32.
  bool may_contain(int64_t id) const noexcept {
    const uint64_t bit = sieve_bit(id);
    return ((sieve_[bit / 32] >> (bit % 32)) & 1) != 0;
  }
  /// The last place of `id` in the list, or kNotFound.
  int64_t find(int64_t id) const noexcept { return may_contain(id) ? table_.find(ids_.data(), id) : kNotFound; }

 private:
  uint64_t sieve_bit(int64_t id) const noexcept {
    return (static_cast<uint64_t>(id) * 0x9E3779B97F4A7C15U) >> (64 - sieve_bits_);
  }

  std::vector<int64_t> ids_;
  IdTable table_;
  int sieve_bits_;
  std::vector<uint32_t> sieve_;
};

}  // namespace nearside
