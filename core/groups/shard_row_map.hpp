#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/backend/pages.hpp"

namespace nearside {

/// Which rows of one member stand at which positions of its group. Both ascend together, so the member breaks ties as
/// the group must. A row that stands nowhere is dead: no search finds it.
class ShardRowMap {
 public:
  int64_t live() const { return live_; }
  /// Of a live row.
  int64_t position_of(int64_t row) const;
  std::optional<int64_t> row_at(int64_t position) const;
  /// The RowMask, over the member's `rows`, of the live rows whose positions are in `positions`. Null has them all.
  std::vector<uint32_t> rows_among(const uint32_t* positions, int64_t rows) const;
  void clear_positions_in(std::span<uint32_t> mask) const;
  /// After the group has kept only the positions in the mask.
  ShardRowMap retained(std::span<const RankedWord> mask) const;

  /// So that the next append() cannot fail.
  void make_room();
  void append(int64_t position, int64_t row, int64_t count) noexcept;
  /// After the member has dropped its dead rows.
  void close_gaps() noexcept;

 private:
  struct Run {
    int64_t position, row, count;
  };

  /// Calls visit(position, row, count) for pieces of the runs that cross no word of a mask of either.
  template <typename Visit>
  void for_each_piece(Visit visit) const;

  std::vector<Run> runs_;
  int64_t live_ = 0;
};

}  // namespace nearside
