#include "core/ids/id_column.hpp"

#include <algorithm>

namespace nearside {
namespace {

/// Whether each id is one of `size` positions or the next after them, so that the ids can stay the positions.
bool continues(int64_t size, std::span<const int64_t> ids, bool may_replace) {
  int64_t next = size;
  return std::ranges::all_of(ids, [&](int64_t id) { return (may_replace && id >= 0 && id < size) || id == next++; });
}

}  // namespace

IdColumn::IdColumn(std::shared_ptr<Backend> backend, bool searchable, std::span<const int64_t> ids)
    : backend_(std::move(backend)), searchable_(searchable), list_(make_list(ids)) {}

void IdColumn::label(Search& search) const {
  if (search.ids != nullptr || search.by_position) return;
  search.ids = list_->resident();
  search.host_ids = values().data();
}

std::vector<int64_t> IdColumn::locate(std::span<const int64_t> ids) const {
  std::vector<int64_t> positions(ids.size(), kNotFound);
  if (searchable_) {
    std::ranges::transform(ids, positions.begin(), [&](int64_t id) { return list_->find(id); });
    return positions;
  }
  const IdSet wanted(ids);
  const std::span<const int64_t> stored = values();
  for (int64_t position = 0; position < std::ssize(stored); ++position) {
    if (const int64_t place = wanted.find(stored[position]); place != kNotFound) positions[place] = position;
  }
  for (size_t i = 0; i < ids.size(); ++i) positions[i] = positions[wanted.find(ids[i])];
  return positions;
}

std::vector<int64_t> IdColumn::require_all(std::span<const int64_t> ids) const {
  std::vector<int64_t> positions = locate(ids);
  for (size_t i = 0; i < ids.size(); ++i) require(positions[i] != kNotFound, "id ", ids[i], " is not in the index");
  return positions;
}

void IdColumn::grow(int64_t capacity, std::span<const int64_t> added, const Step& change_rows) {
  auto grown = std::make_unique<IdList>(backend_, capacity, searchable_);
  grown->stage_append(values());
  grown->stage_append(added, size());
  change_rows();
  grown->commit_append(values());
  grown->commit_append(added);
  list_ = std::move(grown);
}

void IdColumn::append(std::span<const int64_t> ids, const Step& write_rows) {
  require_room(size(), std::ssize(ids));
  const int64_t needed = size() + std::ssize(ids);
  if (needed <= list_->capacity()) {
    list_->stage_append(ids);
    write_rows();
    return list_->commit_append(ids);
  }
  if (const int64_t roomy = list_->capacity() * 3 / 2; roomy > IdList::capacity_for(needed)) {
    try {
      return grow(roomy, ids, write_rows);
    } catch (const Error& error) {
      if (error.status() != Status::over_budget) throw;  // Room to spare must not cost an add that would fit.
    }
  }
  grow(needed, ids, write_rows);
}

void IdColumn::upsert(std::span<const int64_t> ids, const std::function<void(std::span<const int64_t>)>& write_rows) {
  std::vector<int64_t> positions = locate(ids);
  std::vector<int64_t> fresh;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (positions[i] != kNotFound) continue;
    positions[i] = size() + std::ssize(fresh);
    fresh.push_back(ids[i]);
  }
  append(fresh, [&] { write_rows(positions); });
}

void IdColumn::retain(std::span<const uint32_t> mask, const Step& retain_rows) {
  const std::vector<uint32_t> removed = left_out(mask, size());
  list_->stage_removal(removed);
  retain_rows();
  list_->commit_removal(removed);
}

void IdColumn::clear(const Step& clear_rows) {
  std::unique_ptr<IdList> empty = make_list({});
  clear_rows();
  list_ = std::move(empty);
}

void IdColumn::reserve(int64_t rows, const Step& reserve_rows) {
  if (rows <= list_->capacity()) return reserve_rows();
  grow(rows, {}, reserve_rows);
}

void IdColumn::trim() {
  if (IdList::capacity_for(size()) == list_->capacity()) return;
  try {
    list_ = make_list(values());
  } catch (const Error& error) {
    // Shrinking takes room for both lists for a moment. Without it the ids stay where they are.
    if (error.status() != Status::over_budget) throw;
  }
}

std::unique_ptr<IdList> IdColumn::make_list(std::span<const int64_t> ids) const {
  auto list = std::make_unique<IdList>(backend_, std::ssize(ids), searchable_);
  list->stage_append(ids);
  list->commit_append(ids);
  return list;
}

template <typename Change>
void OwnIds::with_column(int64_t size, Change change) {
  if (column_) return change(*column_);
  IdColumn column(backend_, searchable_, run_of(0, size));
  change(column);
  column_ = std::move(column);
}

void OwnIds::set_searchable(bool searchable) {
  if (column_ && searchable != searchable_) column_ = IdColumn(backend_, searchable, column_->values());
  searchable_ = searchable;
}

void OwnIds::assign(std::span<const int64_t> ids) {
  column_ = IdColumn(backend_, searchable_, ids);
  greatest_.reset();
}

void OwnIds::note_added(std::span<const int64_t> ids) noexcept {
  if (greatest_ && !ids.empty()) greatest_ = std::max(*greatest_, std::ranges::max(ids));
}

std::vector<int64_t> OwnIds::unused(int64_t size, int64_t count) {
  if (!column_) return {};
  require_room(size, count);
  if (!greatest_) {
    greatest_ = -1;
    note_added(column_->values());
  }
  if (*greatest_ < INT64_MAX - count) return run_of(std::max(size, *greatest_ + 1), count);
  // No room is left past the greatest, so the gaps from `size` on serve. The ids cannot fill more than `size` of them.
  std::vector<bool> taken(size + count);
  for (const int64_t id : column_->values()) {
    if (id >= size && id - size < size + count) taken[id - size] = true;
  }
  std::vector<int64_t> ids;
  for (int64_t offset = 0; std::ssize(ids) < count; ++offset) {
    if (!taken[offset]) ids.push_back(size + offset);
  }
  return ids;
}

void OwnIds::append(int64_t size, int64_t count, std::span<const int64_t> ids, const Step& write_rows) {
  require_room(size, count);
  if (!column_ && continues(size, ids, /*may_replace=*/false)) return write_rows();
  const std::vector<int64_t> numbered = run_of(size, ids.empty() ? count : 0);
  with_column(size, [&](IdColumn& column) { column.append(ids.empty() ? numbered : ids, write_rows); });
  note_added(ids.empty() ? numbered : ids);
}

void OwnIds::upsert(int64_t size, std::span<const int64_t> ids,
                    const std::function<void(std::span<const int64_t>)>& write_rows) {
  if (column_ || !continues(size, ids, /*may_replace=*/true)) {
    with_column(size, [&](IdColumn& column) { column.upsert(ids, write_rows); });
    return note_added(ids);
  }
  require_room(size, std::ranges::count_if(ids, [&](int64_t id) { return id >= size; }));
  write_rows(ids);
}

void OwnIds::retain(int64_t size, std::span<const uint32_t> mask, bool keep_ids, const Step& retain_rows) {
  if (!column_ && !keep_ids) return retain_rows();
  with_column(size, [&](IdColumn& column) { column.retain(mask, retain_rows); });
  greatest_.reset();
  if (view(size).count == 0) column_.reset();
}

}  // namespace nearside
