#pragma once

#include "core/backend/mirrored.hpp"
#include "core/ids/masks.hpp"

namespace nearside {

/// The order keys of an index's rows. Each new row gets the next key and keeps it, so a removal leaves a gap and moves
/// nothing. Keys decide ties, and a row's position is the rank of its key among the live ones. Copies are cheap.
class RowKeys {
 public:
  /// Keys are 32 bits. Live rows are limited to kMaxRows, and the rest is room for gaps.
  static constexpr int64_t kMaxKeys = UINT32_MAX - 1024;

  static size_t backend_bytes(int64_t keys) { return keys > 0 ? Mirrored<DeadWord>::bytes_for(words_for(keys)) : 0; }

  /// The number of live keys.
  int64_t size() const { return end_ - dead_; }
  /// The next key.
  int64_t end() const { return end_; }
  int64_t dead() const { return dead_; }
  bool is_live(int64_t key) const { return dead_ == 0 || (tree_[key / 32].bits >> key % 32 & 1) == 0; }
  int64_t position_of(int64_t key) const { return dead_ == 0 ? key : live_before(tree_, static_cast<uint32_t>(key)); }
  int64_t key_at(int64_t position) const;
  /// The keys of `count` positions from `first` on.
  std::vector<int64_t> keys_from(int64_t first, int64_t count) const;

  std::vector<uint32_t> live_mask() const;
  /// Turns a mask of positions into one of keys, and back.
  std::vector<uint32_t> mask_of_keys(std::vector<uint32_t> positions) const;
  std::vector<uint32_t> mask_of_positions(const uint32_t* keys) const;
  /// What a search ranks keys with.
  Mirrored<DeadWord>::Resident resident(bool outlives_call) const { return tree_.resident(outlives_call); }

  /// With `eager`, a search that returns positions will not have to allocate.
  void reserve(const std::shared_ptr<Backend>& backend, int64_t keys, bool eager);
  /// There must be room reserved.
  void append(int64_t count);
  /// The keys are live and distinct.
  void erase(std::span<const int64_t> keys);
  /// Makes each live row's key its position.
  void compact();

 private:
  /// A Fenwick tree that doubles needs only one new sum.
  static size_t words_for(int64_t keys) { return std::bit_ceil(mask_words(keys)); }

  int64_t end_ = 0;
  int64_t dead_ = 0;
  Mirrored<DeadWord> tree_;
};

}  // namespace nearside
