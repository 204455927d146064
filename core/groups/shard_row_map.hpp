#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/ids/row_keys.hpp"

namespace nearside {

/// Which key of its group each row of one member has. Both ascend together, so the member breaks ties as the group
/// must. Copies are cheap.
///
/// A member compacts its keys by itself, so the map gives each row a slot, and finds the member's key by the row's
/// position. `own` is always the member's keys, with the same rows live as in the map.
class ShardRowMap {
 public:
  int64_t live() const { return slots_.size(); }
  /// The slot of a live key of the group, if this member has it.
  std::optional<int64_t> find(int64_t group_key) const;
  int64_t member_key(int64_t slot, const RowKeys& own) const;
  int64_t group_key(int64_t member_key, const RowKeys& own) const;
  /// Of every live row, in order.
  std::vector<int64_t> group_keys() const;
  /// Turns a RowMask of the group's keys into one of the member's.
  std::vector<uint32_t> member_mask(const uint32_t* group_mask, const RowKeys& own) const;

  void append(int64_t first_group_key, int64_t count);
  /// The slots are live, and ascend.
  void erase(std::span<const int64_t> slots) { slots_.erase(slots); }
  /// The map once the group's keys, which are `before`, have become their positions.
  ShardRowMap compacted(const RowKeys& before) const;

 private:
  struct Run {
    uint32_t slot, key, count;
  };

  /// Slots start without gaps, so they have as many as the member's keys only if they have the same.
  bool slots_are_keys(const RowKeys& own) const { return own.dead() == slots_.dead(); }
  /// The last run whose `field` is at most `value`, or else one that is empty.
  Run run_at(uint32_t Run::*field, int64_t value) const;

  CowArray<Run> runs_;
  RowKeys slots_;
};

}  // namespace nearside
