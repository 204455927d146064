#include "core/ids/row_ids.hpp"

#include <algorithm>

#include "core/backend/host_charge.hpp"

namespace nearside {

namespace {

/// Makes a column a whole number of the 256-byte blocks that a GPU rounds it to, so that footprint() is exact.
int64_t column_capacity(int64_t keys) { return round_up(std::max<int64_t>(keys, 1), 64); }

size_t table_bytes(size_t capacity) { return IdTable::bytes(capacity) + sizeof(uint32_t) * capacity; }

}  // namespace

Footprint RowIds::footprint(const Backend& backend, int64_t rows, bool stored, bool with_table) {
  if (!stored || rows == 0) return {RowKeys::backend_bytes(rows), 0};
  const auto count = static_cast<size_t>(column_capacity(rows));
  return {backend.device() != Backend::kCpu ? sizeof(int64_t) * count : 0,
          sizeof(int64_t) * count + (with_table ? table_bytes(count) : 0)};
}

std::vector<int64_t> RowIds::ids_from(int64_t first, int64_t count) const {
  if (!column_) return run_of(first, count);
  std::vector<int64_t> ids = keys_.keys_from(first, count);
  for (int64_t& key : ids) key = column_->values[key];
  return ids;
}

void RowIds::index_keys(int64_t first, bool skip_dead) const {
  Table& table = table_.value.value();
  table.last.insert(values(), first, keys_.end(), [&](int64_t key, int64_t earlier) {
    // Without this, the chain of an id that comes and goes would grow with each round.
    while (skip_dead && earlier >= 0 && !keys_.is_live(earlier)) earlier = int64_t{table.earlier[earlier]} - 1;
    table.earlier[key] = static_cast<uint32_t>(earlier + 1);
  });
  table.stamp = stamp_;
}

void RowIds::build_table() const {
  if (table_.value && table_.value->stamp == stamp_) return;
  table_.value.reset();
  const auto capacity = static_cast<size_t>(column_->capacity);
  table_.value = {charge_host(backend_, Purpose::ids, table_bytes(capacity)), IdTable(capacity),
                  std::vector<uint32_t>(capacity)};
  index_keys(0, /*skip_dead=*/false);  // The removals of a change that is under way may yet be undone.
}

void RowIds::for_each_match(std::span<const int64_t> ids, bool all,
                            const std::function<void(size_t, int64_t)>& visit) const {
  if (!column_) {
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] >= 0 && ids[i] < size()) visit(i, keys_.key_at(ids[i]));
    }
    return;
  }
  std::unique_lock lock(table_.mutex);
  const bool has_table = if_memory_allows([&] { build_table(); });
  lock.unlock();
  for (size_t i = 0; has_table && i < ids.size(); ++i) {
    const Table& table = *table_.value;
    table.last.fetch_ahead(values(), ids.subspan(i));
    for (int64_t key = table.last.find(values(), ids[i]); key >= 0; key = int64_t{table.earlier[key]} - 1) {
      if (!keys_.is_live(key)) continue;
      visit(i, key);
      if (!all) break;
    }
  }
  if (has_table) return;
  // A full budget must not stop a removal, so it then reads every id.
  const IdSet wanted(ids);
  std::vector<int64_t> last(ids.size(), kNotFound);
  for (int64_t key = keys_.end() - 1; key >= 0; --key) {
    const int64_t i = wanted.find(values()[key]);
    if (i == kNotFound || !keys_.is_live(key)) continue;
    if (all) visit(i, key);
    last[i] = std::max(last[i], key);
  }
  for (size_t i = 0; !all && i < ids.size(); ++i) {
    if (const int64_t key = last[wanted.find(ids[i])]; key != kNotFound) visit(i, key);
  }
}

std::vector<int64_t> RowIds::find(std::span<const int64_t> ids) const {
  std::vector<int64_t> keys(ids.size(), kNotFound);
  for_each_match(ids, /*all=*/false, [&](size_t i, int64_t key) { keys[i] = key; });
  return keys;
}

std::vector<int64_t> RowIds::require_all(std::span<const int64_t> ids) const {
  std::vector<int64_t> keys = find(ids);
  if (const auto missing = std::ranges::find(keys, kNotFound); missing != keys.end()) {
    fail(Status::invalid_argument, "id ", ids[missing - keys.begin()], " is not in the index",
         column_ || always_stored_ ? "" : join(", whose ", size(), " vectors are numbered from 0"));
  }
  return keys;
}

RowIds::Upsert RowIds::plan_upsert(std::span<const int64_t> ids) const {
  Upsert plan{std::vector<int64_t>(ids.size(), kNotFound), {}, {}};
  for_each_match(ids, /*all=*/true, [&](size_t i, int64_t key) {
    if (plan.keys[i] == kNotFound) {
      plan.keys[i] = key;
    } else {
      plan.older_keys.push_back(key);
    }
  });
  for (size_t i = 0; i < ids.size(); ++i) {
    if (plan.keys[i] != kNotFound) continue;
    plan.keys[i] = keys_.end() + std::ssize(plan.new_ids);
    plan.new_ids.push_back(ids[i]);
  }
  std::ranges::sort(plan.older_keys);
  return plan;
}

std::vector<uint32_t> RowIds::mask(const Selector& selector) const {
  if (!column_) return keys_.mask_of_keys(selector.mask({size()}));
  return selector.mask({keys_.end(), values(), backend_.get(), resident(keys_.end())});
}

std::vector<int64_t> RowIds::select(const Selector& selector) const {
  // A look-up misses the cache, which takes as long as testing some tens of ids in order.
  std::optional<std::vector<int64_t>> ids = selector.list(size() / 32 + 64);
  if (!ids) {
    std::vector<uint32_t> words = mask(selector);
    std::ranges::transform(words, keys_.live_mask(), words.begin(), std::bit_and());
    return members_of(words);
  }
  std::ranges::sort(*ids);
  ids->erase(std::unique(ids->begin(), ids->end()), ids->end());
  std::vector<int64_t> keys;
  for_each_match(*ids, /*all=*/true, [&](size_t /*i*/, int64_t key) { keys.push_back(key); });
  std::ranges::sort(keys);
  return keys;
}

std::vector<int64_t> RowIds::unused(int64_t count) const {
  if (!column_) return {};
  if (greatest_ == kUnknown) {
    int64_t greatest = -1;
    for (int64_t key = 0; key < keys_.end(); ++key) {
      if (values()[key] > greatest && keys_.is_live(key)) greatest = values()[key];
    }
    greatest_ = greatest;
  }
  if (greatest_ < INT64_MAX - count) return run_of(std::max(size(), greatest_ + 1), count);
  // No room is left past the greatest, so the gaps from size() on serve. The ids cannot fill more than size() of them.
  std::vector<bool> taken(size() + count);
  for (const int64_t id : ids_from(0, size())) {
    if (id >= size() && id - size() < std::ssize(taken)) taken[id - size()] = true;
  }
  std::vector<int64_t> ids;
  for (int64_t offset = 0; std::ssize(ids) < count; ++offset) {
    if (!taken[offset]) ids.push_back(size() + offset);
  }
  return ids;
}

Mirrored<DeadWord>::Resident RowIds::label(Search& search) const {
  const Labels wanted = std::exchange(search.label_kind, Labels::keys);
  if (wanted == Labels::ids && column_) {
    search.host_ids = values();
    search.naming.ids = column_->resident ? resident(keys_.end()) : values();
  } else if (wanted != Labels::keys && keys_.dead() > 0) {
    Mirrored<DeadWord>::Resident dead = keys_.resident(search.may_outlive_call());
    search.naming.dead = dead.get();
    return dead;
  }
  return nullptr;
}

const int64_t* RowIds::resident(int64_t end) const {
  if (!column_->resident) return nullptr;
  if (column_->uploaded < end) {
    const std::lock_guard lock(column_->mutex);
    if (const int64_t first = column_->uploaded; first < end) {
      column_->resident->write(sizeof(int64_t) * first, std::as_bytes(std::span(values() + first, values() + end)));
      column_->uploaded = end;
    }
  }
  return column_->resident->as<int64_t>();
}

void RowIds::note_written(int64_t first, int64_t end) const {
  // A copy of so few takes no longer than one of a single id. Small adds share it, or the next search makes it.
  constexpr int64_t kMaxWaiting = 256;
  if (column_->uploaded > first) {  // They replace those of a change that was undone.
    const std::lock_guard lock(column_->mutex);
    column_->uploaded = first;
  }
  if (end - column_->uploaded > kMaxWaiting) resident(end);
}

void RowIds::rebuild_column(int64_t capacity, bool dense) {
  auto column = std::make_shared<Column>();
  column->capacity = column_capacity(capacity);
  const size_t bytes = sizeof(int64_t) * column->capacity;
  column->charge = charge_host(backend_, Purpose::ids, bytes);
  if (backend_->device() != Backend::kCpu) column->resident = backend_->make_buffer(bytes, Purpose::ids);
  column->values = std::make_unique_for_overwrite<int64_t[]>(column->capacity);
  if (dense) {
    std::ranges::copy(ids_from(0, size()), column->values.get());
  } else {
    for (int64_t key = 0; key < keys_.end(); ++key) column->values[key] = id_of(key);
  }
  if (!column_) greatest_ = kUnknown;
  if (!column_ && keys_.dead() > 0) epoch_ = unique_stamp();  // A filter no longer sees that rows were renumbered.
  column_ = std::move(column);
  stamp_ = unique_stamp();
  note_written(0, dense ? size() : keys_.end());
}

void RowIds::append(int64_t count, std::span<const int64_t> ids) {
  if (count == 0) return;
  const int64_t first = keys_.end();
  const int64_t position = size();
  const auto is_position = [next = position](int64_t id) mutable { return id == next++; };
  const bool stored = column_ || always_stored_ || !std::all_of(ids.begin(), ids.end(), is_position);
  keys_.reserve(backend_, first + count, /*eager=*/!stored);
  if (const int64_t capacity = column_ ? column_->capacity : 0; stored && first + count > capacity) {
    // Room to spare takes only a small share of what the budget has left, so it never costs an add that would fit.
    const auto affordable =
        static_cast<int64_t>(std::min(backend_->room(), backend_->accounts().room(Pool::host)) / 128);
    rebuild_column(std::max(first + count, std::min(capacity * 3 / 2, affordable)), /*dense=*/false);
  }
  keys_.append(count);
  if (!stored) return;
  for (int64_t i = 0; i < count; ++i) values()[first + i] = ids.empty() ? position + i : ids[i];
  note_written(first, first + count);
  if (greatest_ != kUnknown)
    greatest_ = std::max<int64_t>(greatest_, *std::max_element(values() + first, values() + first + count));
  const bool indexed = table_.value && table_.value->stamp == stamp_;
  stamp_ = unique_stamp();
  if (indexed) return index_keys(first, /*skip_dead=*/true);
  if (keeps_table_) build_table();
}

void RowIds::erase(std::span<const int64_t> keys, IdPolicy policy) {
  const bool all = std::ssize(keys) == size();
  if (!column_ && policy == IdPolicy::keep_ids && !all) rebuild_column(keys_.end(), /*dense=*/false);
  if (column_ && std::ranges::any_of(keys, [&](int64_t key) { return values()[key] == greatest_; }))
    greatest_ = kUnknown;
  keys_.erase(keys);
  if (!all || always_stored_ || !column_) return;
  column_.reset();  // The ids of an empty index are its positions again.
  epoch_ = stamp_ = unique_stamp();
  table_.value.reset();
}

void RowIds::compact() {
  if (keys_.dead() == 0) return;
  const bool indexed = table_.value.has_value();
  if (column_) rebuild_column(std::min(column_->capacity, 2 * size()), /*dense=*/true);
  keys_.compact();
  epoch_ = unique_stamp();
  if (column_ && indexed) if_memory_allows([&] { build_table(); });
}

void RowIds::clear() {
  const bool keep = keeps_table_;
  *this = RowIds(backend_, always_stored_);
  keeps_table_ = keep;
  table_.value.reset();
}

void RowIds::reserve(int64_t rows) {
  const int64_t keys = rows + keys_.dead();
  const bool stored = column_ || always_stored_;
  keys_.reserve(backend_, keys, /*eager=*/!stored);
  if (stored && keys > (column_ ? column_->capacity : 0)) rebuild_column(keys, /*dense=*/false);
  if (column_ && keeps_table_) build_table();
}

void RowIds::trim() {
  if (keys_.end() == 0) return clear();
  if (!keeps_table_) table_.value.reset();
  if (keys_.dead() == 0 && RowKeys::backend_bytes(size()) <= backend_->room()) {
    RowKeys tight;
    tight.reserve(backend_, size(), /*eager=*/!column_);
    tight.append(size());
    keys_ = tight;
  }
  if (!column_ || column_->capacity == column_capacity(keys_.end())) return;
  if_memory_allows([&] {
    rebuild_column(keys_.end(), /*dense=*/false);
    if (keeps_table_) build_table();
  });
}

void RowIds::keep_table(bool keep) {
  keeps_table_ = keep;
  if (!keep) table_.value.reset();
  if (keep && column_) build_table();
}

void RowIds::reload() {
  if (!column_) return;
  backend_->settle(/*wait=*/true);
  note_written(0, keys_.end());
  epoch_ = stamp_ = unique_stamp();
  greatest_ = kUnknown;
}

}  // namespace nearside
