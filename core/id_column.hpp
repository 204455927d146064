#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/id_list.hpp"

namespace nearside {

/// The ids of some rows, which may repeat. Each change takes the change of the rows, and happens if and only if that
/// succeeds.
class IdColumn {
 public:
  using Step = std::function<void()>;

  /// `searchable` keeps a table, so that locate() need not read every id.
  IdColumn(std::shared_ptr<Backend> backend, bool searchable, std::span<const int64_t> ids);

  bool searchable() const { return searchable_; }
  std::span<int64_t> values() const { return list_->values(); }
  IdView view() const { return {size(), values().data()}; }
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

}  // namespace nearside
