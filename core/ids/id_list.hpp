#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "core/backend/backend.hpp"
#include "core/ids/id_table.hpp"
#include "core/ids/masks.hpp"

namespace nearside {

/// The id of each position, on the host and where the back end's searches read it, with a fixed capacity.
///
/// A change has two steps, so that the rows can change between them. The first may throw and has no visible effect;
/// the second cannot fail. The threading rules are an Engine's.
class IdList {
 public:
  /// The list starts empty. `searchable` adds a table for find().
  IdList(const std::shared_ptr<Backend>& backend, int64_t capacity, bool searchable);
  static Footprint footprint(const Backend& backend, int64_t capacity, bool searchable);
  /// The capacity that a list gets when it is asked for `rows`.
  static int64_t capacity_for(int64_t rows);

  int64_t capacity() const { return capacity_; }
  std::span<int64_t> values() const { return {values_.get(), size_}; }
  /// The last position of `id`, or kNotFound. The list must be searchable.
  int64_t find(int64_t id) const { return table_->find(values(), id); }
  /// False only if no id occurs twice.
  bool may_repeat() const { return table_ ? table_->has_repeats() : !ascending_; }
  /// Null while the capacity is 0.
  const Buffer* resident() const;

  /// There must be room for `ids`, which come after `staged` others that are yet to be committed.
  void stage_append(std::span<const int64_t> ids, size_t staged = 0);
  void commit_append(std::span<const int64_t> ids) noexcept;
  /// `positions` ascend, and are at least one.
  void stage_removal(std::span<const uint32_t> positions);
  void commit_removal(std::span<const uint32_t> positions) noexcept;
  /// Takes up what was written through values().
  void reload() noexcept;

 private:
  void upload(size_t position, std::span<const int64_t> ids) const;

  int64_t capacity_;
  size_t size_ = 0;
  Charge charge_;
  std::unique_ptr<int64_t[]> values_;
  std::optional<IdTable> table_;
  std::unique_ptr<Buffer> resident_;  ///< On the CPU, a view of the values.
  bool mirrored_;
  bool ascending_ = true;  ///< Whether each id is known to be above the one before.

  /// A removal rewrites the resident ids in place, so that it needs no memory from a full budget. If it then fails,
  /// they are stale, and the next search uploads them again.
  mutable std::atomic<bool> stale_ = false;
  mutable std::mutex repair_mutex_;
};

}  // namespace nearside
