#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/ids/id_list.hpp"
#include "core/ids/masks.hpp"

namespace nearside {

/// The ids of some rows, which may repeat. Each change takes the change of the rows, and happens if and only if that
/// succeeds.
class IdColumn {
 public:
  /// One that is over the budget may run again, so it must not use up its input.
  using Step = std::function<void()>;

  /// `searchable` keeps a table, so that locate() need not read every id.
  IdColumn(std::shared_ptr<Backend> backend, bool searchable, std::span<const int64_t> ids);

  bool searchable() const { return searchable_; }
  std::span<int64_t> values() const { return list_->values(); }
  IdView view() const { return {size(), values().data(), list_->may_repeat()}; }
  /// Makes the search return these ids, unless it has its own.
  void label(Search& search) const;
  /// The last position of each of `ids`, or kNotFound.
  std::vector<int64_t> locate(std::span<const int64_t> ids) const;
  /// The same, but refuses an id that is not there.
  std::vector<int64_t> require_all(std::span<const int64_t> ids) const;

  void append(std::span<const int64_t> ids, const Step& write_rows);
  /// `write_rows` gets the position of each of the distinct ids; new ones go at the end.
  void upsert(std::span<const int64_t> ids, const std::function<void(std::span<const int64_t>)>& write_rows);
  void retain(std::span<const uint32_t> mask, const Step& retain_rows);
  void clear(const Step& clear_rows);
  void reserve(int64_t rows, const Step& reserve_rows);
  void trim();
  /// Takes up what was written through values().
  void reload() noexcept { list_->reload(); }

 private:
  int64_t size() const { return std::ssize(values()); }
  std::unique_ptr<IdList> make_list(std::span<const int64_t> ids) const;
  /// Moves the ids, and `added` after them, to a list of `capacity`.
  void grow(int64_t capacity, std::span<const int64_t> added, const Step& change_rows);

  std::shared_ptr<Backend> backend_;
  bool searchable_;
  std::unique_ptr<IdList> list_;
};

/// Ids that take no memory for as long as they are the positions. `size` is always the number of rows before the call.
class OwnIds {
 public:
  using Step = IdColumn::Step;

  OwnIds(std::shared_ptr<Backend> backend, bool searchable) : backend_(std::move(backend)), searchable_(searchable) {}

  /// Null while the ids are the positions.
  const IdColumn* column() const { return column_ ? &*column_ : nullptr; }
  IdView view(int64_t size) const { return column_ ? column_->view() : IdView{size, nullptr}; }
  bool searchable() const { return searchable_; }
  void set_searchable(bool searchable);
  void assign(std::span<const int64_t> ids);
  /// Ids for `count` new rows that no row has: from `size` or from past the greatest, whichever is more. None while the
  /// ids are the positions.
  std::vector<int64_t> unused(int64_t size, int64_t count);

  /// With no `ids`, the new rows get their positions.
  void append(int64_t size, int64_t count, std::span<const int64_t> ids, const Step& write_rows);
  void upsert(int64_t size, std::span<const int64_t> ids,
              const std::function<void(std::span<const int64_t>)>& write_rows);
  /// Ids that are positions are renumbered, unless they are to be kept.
  void retain(int64_t size, std::span<const uint32_t> mask, bool keep_ids, const Step& retain_rows);
  void clear() noexcept {
    column_.reset();
    greatest_.reset();
  }
  void reserve(int64_t rows, const Step& reserve_rows) {
    column_ ? column_->reserve(rows, reserve_rows) : reserve_rows();
  }
  void trim() {
    if (column_) column_->trim();
  }

 private:
  /// Calls change(IdColumn&), first giving the rows their positions as ids if they have none.
  template <typename Change>
  void with_column(int64_t size, Change change);
  void note_added(std::span<const int64_t> ids) noexcept;

  std::shared_ptr<Backend> backend_;
  bool searchable_;
  std::optional<IdColumn> column_;
  std::optional<int64_t> greatest_;  ///< Of the column's ids and -1, once unused() has needed it.
};

}  // namespace nearside
