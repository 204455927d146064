// Finding an id in an array of ids.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace nearside {

inline constexpr int64_t kNotFound = -1;

/// A hash table from id to position in an array that the caller keeps and passes to each call. A repeated id maps to
/// its last position. All memory is taken at construction, so that no change can fail.
///
/// A removal moves every later position. To spare rewriting the table, a slot holds a serial number, which is the
/// position that the id would have had with no removals, and the removed serials are kept in a sorted list.
class IdTable {
 public:
  enum class Removals { never, allowed };

  /// For an array of at most `capacity` ids, which is at most kMaxRows.
  IdTable(size_t capacity, Removals removals);
  static size_t bytes(size_t capacity, Removals removals);

  int64_t find(std::span<const int64_t> ids, int64_t id) const noexcept;
  bool has_repeats() const noexcept { return repeats_; }
  /// Takes in the ids from `first` on, which were appended.
  void append(std::span<const int64_t> ids, size_t first) noexcept;
  /// The ascending positions `removed` were taken out of the array, which left `ids`.
  void remove(std::span<const int64_t> ids, std::span<const uint32_t> removed) noexcept;
  void rebuild(std::span<const int64_t> ids) noexcept;

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  size_t home(int64_t id) const noexcept;
  size_t next(size_t slot) const noexcept { return slot + 1 == slot_count_ ? 0 : slot + 1; }
  /// kNotFound if the serial was removed.
  int64_t position_of(uint32_t serial) const noexcept;
  void insert(std::span<const int64_t> ids, size_t position) noexcept;

  size_t slot_count_;
  std::unique_ptr<uint32_t[]> slots_;
  /// The slots are first written by append(), so that making room for a change that is then refused touches no page.
  bool blank_ = true;
  /// An id's slot names only its last position, so removing that one takes a rebuild to find the one before.
  bool repeats_ = false;
  std::vector<uint32_t> removed_;  ///< Never grows past its first capacity.
};

/// A fixed list of ids, made for asking about many that are not in it.
class IdSet {
 public:
  explicit IdSet(std::span<const int64_t> ids);

  std::span<const int64_t> ids() const { return ids_; }
  /// The sieve has 2 to this power bits.
  int sieve_bits() const { return sieve_bits_; }
  /// True for every member, and for about one other id in 32.
  bool may_contain(int64_t id) const noexcept {
    const uint64_t bit = sieve_bit(id);
    return ((sieve_[bit / 32] >> (bit % 32)) & 1) != 0;
  }
  /// The last place of `id` in the list, or kNotFound.
  int64_t find(int64_t id) const noexcept { return may_contain(id) ? table_.find(ids_, id) : kNotFound; }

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
