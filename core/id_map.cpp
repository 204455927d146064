#include "core/id_map.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/host_copy.hpp"

namespace nearside {
namespace {

/// The positions below `size` that are not in the mask.
std::vector<uint32_t> left_out(std::span<const uint32_t> mask, int64_t size) {
  std::vector<uint32_t> positions;
  for (int64_t first = 0; first < size; first += 32) {
    for (uint32_t bits = ~mask[first / 32]; bits != 0; bits &= bits - 1) {
      const int64_t position = first + std::countr_zero(bits);
      if (position < size) positions.push_back(static_cast<uint32_t>(position));
    }
  }
  return positions;
}

}  // namespace

IdMap::IdMap(const std::shared_ptr<Index>& inner, Variant variant, std::span<const int64_t> ids)
    : Engine(inner->backend(), inner->dim(), inner->metric()),
      variant_(variant),
      inner_(inner, std::ssize(ids)),
      list_(make_list(std::ssize(ids), ids)) {}

void IdMap::reload_ids() noexcept {
  list_->reload();
  ++reloads_;
}

Footprint IdMap::footprint(int64_t rows) const {
  const Footprint vectors = inner_->footprint(rows);
  const Footprint labels = IdList::footprint(rows, searchable());
  return {vectors.backend + labels.backend, vectors.host + labels.host};
}

template <typename ChangeRows>
void IdMap::grow(int64_t capacity, std::span<const int64_t> added, ChangeRows change_rows) {
  auto grown = std::make_unique<IdList>(backend(), capacity, searchable());
  grown->stage_append(list_->values());
  grown->stage_append(added, size());
  change_rows();
  grown->commit_append(list_->values());
  grown->commit_append(added);
  list_ = std::move(grown);
}

template <typename WriteRows>
void IdMap::append(std::span<const int64_t> ids, WriteRows write_rows) {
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

void IdMap::add(const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) {
  if (ids.empty()) fail(Status::unsupported, "an IDMap needs an id for each vector; use add_with_ids");
  append(ids, [&] { inner_->add(rows, {}, options); });
}

void IdMap::upsert(const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) {
  std::vector<int64_t> positions = locate(ids);
  std::vector<int64_t> fresh;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (positions[i] != kNotFound) continue;
    positions[i] = size() + std::ssize(fresh);
    fresh.push_back(ids[i]);
  }
  append(fresh, [&] { inner_->upsert(rows, positions, options); });
}

void IdMap::retain(std::span<const uint32_t> mask) {
  const std::vector<uint32_t> removed = left_out(mask, size());
  list_->stage_removal(removed);
  inner_->retain(mask);
  list_->commit_removal(removed);
}

void IdMap::clear() {
  std::unique_ptr<IdList> empty = make_list(0, {});
  inner_->clear();
  list_ = std::move(empty);
}

void IdMap::reserve(int64_t rows) {
  if (rows <= list_->capacity()) return inner_->reserve(rows);
  grow(rows, {}, [&] { inner_->reserve(rows); });
}

void IdMap::trim() {
  inner_->trim();
  if (IdList::capacity_for(size()) == list_->capacity()) return;
  try {
    list_ = make_list(size(), list_->values());
  } catch (const Error& error) {
    // Shrinking takes room for both lists for a moment. Without it the ids stay where they are.
    if (error.status() != Status::over_budget) throw;
  }
}

void IdMap::search(const Search& search) const {
  Search labelled = search;
  labelled.ids = list_->resident();
  inner_->search(labelled);
}

void IdMap::reconstruct(std::span<const int64_t> ids, float* out) const {
  if (!searchable()) fail(Status::unsupported, "an IDMap cannot find a vector by its id; an IDMap2 can");
  const std::vector<int64_t> positions = locate(ids);
  for (size_t i = 0; i < ids.size(); ++i) require(positions[i] != kNotFound, "id ", ids[i], " is not in the index");
  inner_->reconstruct(positions, out);
}

void IdMap::reconstruct_run(int64_t first, int64_t count, float* out) const {
  std::vector<int64_t> keys;
  for_each_chunk(count, sizeof(int64_t), [&](int64_t done, int64_t length) {
    keys.resize(length);
    std::iota(keys.begin(), keys.end(), first + done);
    reconstruct(keys, out + done * dim());
  });
}

std::unique_ptr<Engine> IdMap::copy_to(std::shared_ptr<Backend> backend) const {
  const auto rows = std::make_shared<Index>(inner_->copy_to(std::move(backend)));
  return std::make_unique<IdMap>(rows, variant_, list_->values());
}

std::unique_ptr<IdList> IdMap::make_list(int64_t capacity, std::span<const int64_t> ids) const {
  auto list = std::make_unique<IdList>(backend(), capacity, searchable());
  list->stage_append(ids);
  list->commit_append(ids);
  return list;
}

std::vector<int64_t> IdMap::locate(std::span<const int64_t> ids) const {
  std::vector<int64_t> positions(ids.size(), kNotFound);
  if (searchable()) {
    std::ranges::transform(ids, positions.begin(), [&](int64_t id) { return list_->find(id); });
    return positions;
  }
  const IdSet wanted(ids);
  const std::span<const int64_t> stored = list_->values();
  for (int64_t position = 0; position < std::ssize(stored); ++position) {
    if (const int64_t place = wanted.find(stored[position]); place != kNotFound) positions[place] = position;
  }
  return positions;
}

}  // namespace nearside
