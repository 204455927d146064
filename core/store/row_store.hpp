#pragma once

#include "core/backend/row_source.hpp"
#include "core/ids/row_keys.hpp"

namespace nearside {

/// How far a merge goes.
enum class MergeGoal {
  routine,  ///< Until dead rows take no more than their share.
  reclaim,  ///< Until no row is dead.
  trim,     ///< The same, and then until unused memory is given back.
};

struct StoreStatistics {
  int64_t segments = 0;     ///< Tiles or pages.
  int64_t dead_rows = 0;    ///< Removed or replaced, but still stored.
  int64_t merged_rows = 0;  ///< Copied by merges, since the store was made or cleared.

  StoreStatistics operator+(const StoreStatistics& other) const {
    return {segments + other.segments, dead_rows + other.dead_rows, merged_rows + other.merged_rows};
  }
};

/// Rows under their order keys (core/ids/row_keys.hpp). Vectors and results may be in host or device memory.
///
/// A copy of a store is a snapshot, and costs nothing: no change writes memory that a copy can read. Only the original
/// may be changed. After a change has thrown, the original is of use again once an earlier copy is assigned to it.
class RowStore {
 public:
  /// Appends the rows, or with `keys` puts each under its key: an old one replaces a row, and the new ones are the
  /// next, in order. Refuses all if a row has NaN or infinity, naming the first.
  virtual void write(const RowSource& rows, std::span<const int64_t> keys, const CallOptions& options) = 0;
  /// Marks the rows as dead. It takes no memory on the device.
  virtual void erase(std::span<const int64_t> keys) = 0;
  /// Gives each row its position as its key. `keys` are those from before.
  virtual void compact_keys(const RowKeys& keys) = 0;
  virtual bool wants_merge(MergeGoal goal) const = 0;
  /// Does one bounded piece of merging. False if there is nothing to do, or no memory to do it with.
  virtual bool merge(MergeGoal goal) = 0;
  virtual void clear() = 0;
  /// Makes room for `rows` live rows in all.
  virtual void reserve(int64_t rows) = 0;

  /// Copies the rows to `out`, densely, as float32.
  virtual void read(std::span<const int64_t> keys, float* out) const = 0;
  /// Scans every live row for the k least keys of each query (core/base/ranking.hpp).
  virtual void search(const Search& search) const = 0;
  virtual StoreStatistics statistics() const = 0;

 protected:
  ~RowStore() = default;
};

/// Fills an empty store, which may be on another device, with the live rows of `from` in order.
void copy_rows(const RowStore& from, const RowKeys& keys, RowStore& to, int dim);

}  // namespace nearside
