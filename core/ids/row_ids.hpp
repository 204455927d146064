#pragma once

#include <functional>

#include "core/base/snapshot_members.hpp"
#include "core/ids/row_keys.hpp"
#include "core/ids/selector.hpp"

namespace nearside {

/// What a removal does to the ids of the rows that stay, while those are their positions.
enum class IdPolicy { keep_ids, renumber };

/// The keys and ids of an index's rows, and the one table from ids to keys. Ids take no memory for as long as they are
/// the positions, and otherwise may repeat. A copy is a snapshot: ids are only ever written past the end of any copy.
class RowIds {
 public:
  /// Where the rows of an upsert go.
  struct Upsert {
    std::vector<int64_t> keys;        ///< For each id, the last key that has it, or else the next new one.
    std::vector<int64_t> new_ids;     ///< Those of the new keys.
    std::vector<int64_t> older_keys;  ///< The other rows that have one of the ids, ascending.
  };

  /// With `always_stored`, ids are kept even where they are the positions.
  explicit RowIds(std::shared_ptr<Backend> backend, bool always_stored = false)
      : backend_(std::move(backend)), always_stored_(always_stored) {}
  static Footprint footprint(const Backend& backend, int64_t rows, bool stored, bool with_table);

  const RowKeys& keys() const { return keys_; }
  int64_t size() const { return keys_.size(); }
  /// The id of each key; null while the ids are the positions.
  int64_t* values() const { return column_ ? column_->values.get() : nullptr; }
  int64_t id_of(int64_t key) const { return column_ ? column_->values[key] : keys_.position_of(key); }
  /// The ids of `count` positions from `first` on.
  std::vector<int64_t> ids_from(int64_t first, int64_t count) const;
  /// Changes whenever a key that had an id gets another, other than by a removal before it.
  uint64_t epoch() const { return epoch_; }

  /// The last key of each id, or kNotFound.
  std::vector<int64_t> find(std::span<const int64_t> ids) const;
  /// The same, but refuses an id that is not there.
  std::vector<int64_t> require_all(std::span<const int64_t> ids) const;
  /// The ids are distinct.
  Upsert plan_upsert(std::span<const int64_t> ids) const;
  /// The RowMask of the keys whose ids are members. It may have dead keys too.
  std::vector<uint32_t> mask(const Selector& selector) const;
  /// The live keys whose ids are members, ascending. A short list of ids takes time by its length.
  std::vector<int64_t> select(const Selector& selector) const;
  /// Ids for `count` new rows that no row has: from the number of rows or from past the greatest id, whichever is more.
  /// None while the ids are the positions.
  std::vector<int64_t> unused(int64_t count) const;

  /// Makes a search of the stores return the labels that it asks for, as long as the result lives.
  [[nodiscard]] Mirrored<DeadWord>::Resident label(Search& search) const;

  /// With no `ids`, the new rows get their positions.
  void append(int64_t count, std::span<const int64_t> ids);
  /// Gives an empty one the keys of rows in a mapped file, in no memory. It is replaced before they change.
  void append_mapped(int64_t count) { keys_.append(count); }
  /// The keys are live, and ascend.
  void erase(std::span<const int64_t> keys, IdPolicy policy);
  /// Makes each row's key its position.
  void compact();
  void clear();
  void reserve(int64_t rows);
  void trim();
  /// Whether the table is kept at all times. Otherwise the first look-up builds it, and trim() drops it.
  void keep_table(bool keep);
  /// Takes up what was written through values().
  void reload();

 private:
  struct Column {
    int64_t capacity = 0;
    Charge charge;
    std::unique_ptr<int64_t[]> values;
    std::unique_ptr<Buffer> resident;  ///< Null on the CPU.
    mutable std::mutex mutex;
    mutable std::atomic<int64_t> uploaded = 0;  ///< The ids that `resident` has. It changes under the mutex.
  };
  struct Table {
    Charge charge;
    IdTable last;
    std::vector<uint32_t> earlier;  ///< For each key, 1 more than an earlier key with its id, or 0.
    uint64_t stamp = 0;             ///< It is right while this is `stamp_`.
  };

  /// Calls visit(i, key) for each live key with ids[i], the last first. The ids are distinct if `all` is set.
  void for_each_match(std::span<const int64_t> ids, bool all, const std::function<void(size_t, int64_t)>& visit) const;
  /// Builds the table if it is out of date. The caller holds its mutex.
  void build_table() const;
  void index_keys(int64_t first, bool skip_dead) const;
  /// Moves the ids to a new column, or with `dense` only the live ones.
  void rebuild_column(int64_t capacity, bool dense);
  /// Notes that the ids from `first` up to `end` are new. Unless they are few, it uploads them.
  void note_written(int64_t first, int64_t end) const;
  /// The ids below `end` in the device's memory, or null on the CPU.
  const int64_t* resident(int64_t end) const;

  std::shared_ptr<Backend> backend_;
  bool always_stored_;
  bool keeps_table_ = false;
  RowKeys keys_;
  std::shared_ptr<const Column> column_;
  uint64_t epoch_ = unique_stamp();
  uint64_t stamp_ = unique_stamp();  ///< Changes with the column.
  Unshared<Table> table_;
  mutable CopiedAtomic<int64_t> greatest_ = kUnknown;  ///< Of the live ids and -1.
  static constexpr int64_t kUnknown = INT64_MIN;
};

}  // namespace nearside
