#include "core/lists/list_table.hpp"

#include <algorithm>
#include <bit>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_charge.hpp"

namespace nearside {
namespace {

uint32_t pages_for(uint32_t rows) { return static_cast<uint32_t>(ceil_div(uint64_t{rows}, kPageRows)); }
uint32_t room_for(uint32_t pages) { return pages == 0 ? 0 : pages + pages / 4 + 1; }

/// Eight classes to each doubling.
size_t class_of(uint32_t pages) {
  const int shift = std::max(static_cast<int>(std::bit_width(pages)) - 4, 0);
  return size_t{8} * shift + (pages >> shift);
}

uint64_t max_in_class(size_t number) {
  const size_t shift = std::max<size_t>(number / 8, 1) - 1;
  return ((number - 8 * shift + 1) << shift) - 1;
}

/// Every list that has a row may end in a page that has only one.
size_t max_pages_for(uint32_t lists, int64_t rows) {
  const int64_t partial = std::min<int64_t>(lists, rows);
  return static_cast<size_t>(partial + (rows - partial) / kPageRows);
}

size_t directory_capacity(size_t room, uint32_t lists) { return room + room / 2 + lists; }

}  // namespace

ListTable::ListTable(const std::shared_ptr<Backend>& backend, uint32_t lists, size_t page_bytes)
    : backend_(backend),
      charge_(charge_host(backend, Purpose::rows, lists * sizeof(List))),
      lists_(lists),
      pool_(backend, page_bytes),
      heads_(resident_copy<ListHead>(*backend, std::vector<ListHead>(lists), Purpose::rows)) {}

Footprint ListTable::footprint(uint32_t lists, size_t page_bytes, int64_t rows) {
  const size_t pages = max_pages_for(lists, rows);
  const size_t directory = rows > 0 ? directory_capacity(pages + pages / 4 + lists, lists) : 0;
  return PagePool::footprint(page_bytes, pages) +
         Footprint{lists * sizeof(ListHead) + directory * sizeof(uint32_t), lists * sizeof(List)};
}

uint32_t ListTable::max_pages(uint32_t lists) const {
  uint64_t pages = 0;
  for (size_t number = class_of(pool_.used()); number > 0 && lists > 0; --number) {
    const uint32_t taken = std::min(lists, census_[number]);
    pages += taken * max_in_class(number);
    lists -= taken;
  }
  return static_cast<uint32_t>(std::min<uint64_t>(pages, pool_.used()));
}

std::vector<uint32_t> ListTable::lists_of_pages() const {
  std::vector<uint32_t> owners(pool_.capacity());
  for (uint32_t list = 0; list < count(); ++list) {
    for (const uint32_t page : lists_[list].pages) owners[page] = list;
  }
  return owners;
}

std::vector<uint32_t> ListTable::used_pages() const {
  std::vector<uint32_t> pages;
  pages.reserve(pool_.used());
  for (const List& list : lists_) {
    pages.insert(pages.end(), list.pages.begin(), list.pages.begin() + pages_for(list.rows));
  }
  return pages;
}

void ListTable::describe(ListsView& view) const {
  view.heads = heads_->as<ListHead>();
  view.directory = directory_.memory ? directory_.memory->as<uint32_t>() : nullptr;
  view.pages = pool_.table();
}

void ListTable::clear() {
  const std::vector<ListHead> empty(count());
  heads_->write(0, std::as_bytes(std::span(empty)));
  std::ranges::generate(lists_, [] { return List(); });
  census_ = {};
  directory_ = {};
  pool_.shrink_to(0);
}

void ListTable::reserve(int64_t rows) { pool_.reserve(max_pages_for(count(), rows), /*ahead=*/false); }

void ListTable::begin(int64_t rows) {
  capacity_before_ = pool_.capacity();
  const int64_t fits = int64_t{std::min(count(), pool_.used())} * (kPageRows - 1);
  if (rows > fits) pool_.reserve(pool_.used() + ceil_div(rows - fits, kPageRows), /*ahead=*/true);
}

ListTable::List& ListTable::touch(uint32_t list) {
  List& entry = lists_[list];
  if (!entry.touched) touched_.push_back({list, entry.rows, entry.first, entry.room});
  entry.touched = true;
  return entry;
}

std::vector<uint32_t> ListTable::append(std::span<const int64_t> lists, std::vector<Patch>& patches) {
  std::vector<uint32_t> slots(lists.size());
  size_t opened = 0;
  for (size_t i = 0; i < lists.size(); ++i) {
    slots[i] = touch(static_cast<uint32_t>(lists[i])).rows++;
    opened += slots[i] % kPageRows == 0 ? 1 : 0;
  }
  pool_.reserve(pool_.used() + opened, /*ahead=*/true);
  for (size_t i = 0; i < lists.size(); ++i) {
    const auto list = static_cast<uint32_t>(lists[i]);
    if (slots[i] % kPageRows == 0) {
      uint32_t& page = lists_[list].pages.emplace_back();
      page = pool_.take();
      pool_.open(page, list, patches);
    }
    slots[i] = slot(list, slots[i]);
  }
  return slots;
}

std::vector<Move> ListTable::erase(std::span<const uint32_t> slots) {
  std::vector<uint32_t> sorted(slots.begin(), slots.end());
  std::ranges::sort(sorted);
  std::vector<bool> holed(pool_.capacity());
  for (const uint32_t gone : sorted) holed[gone / kPageRows] = true;

  std::vector<Move> moves;
  std::vector<uint32_t> holes;
  for (uint32_t number = 0; number < count(); ++number) {
    const std::vector<uint32_t>& pages = lists_[number].pages;
    holes.clear();
    for (uint32_t index = 0; index < pages.size(); ++index) {
      if (!holed[pages[index]]) continue;
      auto gone = std::ranges::lower_bound(sorted, pages[index] * kPageRows);
      for (; gone != sorted.end() && *gone / kPageRows == pages[index]; ++gone) {
        holes.push_back(index * kPageRows + *gone % kPageRows);
      }
    }
    if (holes.empty()) continue;
    List& list = touch(number);
    for (size_t low = 0, high = holes.size(); low < high;) {
      if (--list.rows == holes[high - 1]) {
        --high;
      } else {
        moves.push_back({slot(number, list.rows), slot(number, holes[low++])});
      }
    }
  }
  return moves;
}

std::vector<Move> ListTable::compact(std::vector<Patch>& patches) {
  const uint32_t end = pool_.capacity_for(pool_.used());
  capacity_after_ = end;
  std::vector<Move> moves;
  for (uint32_t number = 0; number < count(); ++number) {
    for (uint32_t index = 0; index < lists_[number].pages.size(); ++index) {
      uint32_t& page = lists_[number].pages[index];
      if (page < end) continue;
      const uint32_t rows = std::min(touch(number).rows - index * kPageRows, kPageRows);
      swaps_.push_back({number, index, page});
      const uint32_t old = std::exchange(page, pool_.take());
      pool_.open(page, number, patches);
      patches.push_back({directory_.memory->as<uint32_t>() + lists_[number].first + index, page});
      for (uint32_t row = 0; row < rows; ++row) moves.push_back({old * kPageRows + row, page * kPageRows + row});
    }
  }
  return moves;
}

void ListTable::publish(std::vector<Patch>& patches) {
  size_t used = directory_.used;
  for (const Before& before : touched_) {
    const uint32_t pages = pages_for(lists_[before.list].rows);
    if (pages > before.room) used += room_for(pages);
  }
  if (used > directory_.capacity) return publish_anew(patches);
  next_directory_.used = directory_.used;
  for (const Before& before : touched_) {
    List& list = lists_[before.list];
    const uint32_t pages = pages_for(list.rows);
    uint32_t index = pages_for(before.rows);
    if (pages > list.room) {
      list.first = static_cast<uint32_t>(next_directory_.used);
      list.room = room_for(pages);
      next_directory_.used += list.room;
      index = 0;
    }
    for (; index < pages; ++index) {
      patches.push_back({directory_.memory->as<uint32_t>() + list.first + index, list.pages[index]});
    }
    publish_head(before.list, patches);
  }
}

/// Lays all lists out again, in a new directory.
void ListTable::publish_anew(std::vector<Patch>& patches) {
  std::vector<uint32_t> entries;
  for (uint32_t number = 0; number < count(); ++number) {
    if (lists_[number].pages.empty() && lists_[number].room == 0) continue;
    List& list = touch(number);
    list.first = static_cast<uint32_t>(entries.size());
    list.room = room_for(pages_for(list.rows));
    entries.insert(entries.end(), list.pages.begin(), list.pages.begin() + pages_for(list.rows));
    entries.resize(list.first + list.room);
    publish_head(number, patches);
  }
  const size_t capacity = directory_capacity(entries.size(), count());
  next_directory_ = {backend_->make_buffer(capacity * sizeof(uint32_t), Purpose::rows), capacity, entries.size()};
  next_directory_.memory->write(0, std::as_bytes(std::span(entries)));
}

void ListTable::publish_head(uint32_t list, std::vector<Patch>& patches) const {
  ListHead* head = heads_->as<ListHead>() + list;
  patches.push_back({&head->first, lists_[list].first});
  patches.push_back({&head->rows, lists_[list].rows});
}

void ListTable::commit() noexcept {
  for (const Swap& swap : swaps_) pool_.give_back(swap.page);
  for (const Before& before : touched_) {
    List& list = lists_[before.list];
    --census_[class_of(pages_for(before.rows))];  // That of empty lists is never read.
    ++census_[class_of(pages_for(list.rows))];
    drop_spare_pages(list);
  }
  if (capacity_after_) pool_.shrink_to(*capacity_after_);
  directory_.used = next_directory_.used;
  if (next_directory_.memory) directory_ = std::move(next_directory_);
  touched_.clear();
  swaps_.clear();
  capacity_before_ = pool_.capacity();
  roll_back();
}

void ListTable::roll_back() noexcept {
  for (const Swap& swap : swaps_) pool_.give_back(std::exchange(lists_[swap.list].pages[swap.index], swap.page));
  for (const Before& before : touched_) {
    List& list = lists_[before.list];
    list.rows = before.rows;
    list.first = before.first;
    list.room = before.room;
    drop_spare_pages(list);
  }
  pool_.shrink_to(capacity_before_);
  touched_ = std::vector<Before>();
  swaps_ = std::vector<Swap>();
  next_directory_ = {};
  capacity_after_.reset();
}

void ListTable::drop_spare_pages(List& list) noexcept {
  for (; list.pages.size() > pages_for(list.rows); list.pages.pop_back()) pool_.give_back(list.pages.back());
  list.touched = false;
}

}  // namespace nearside
