#include "core/lists/list_table.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_charge.hpp"
#include "core/base/parallel.hpp"
#include "core/ids/masks.hpp"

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

constexpr size_t kMaxPages = (size_t{1} << 32) / kPageRows - 1;  // A slot fits 32 bits.
constexpr size_t kKeyBytesPerPage = sizeof(uint32_t) * kPageRows;
constexpr size_t kHostBytesPerList = 24;
/// The most holes that one piece of a merge looks at.
constexpr size_t kPieceHoles = 65'536;
/// How far ahead the loops over holes prefetch the directory.
constexpr size_t kHolesAhead = 3;
/// Enough cache misses to be worth waking a thread.
constexpr uint32_t kListsPerTask = 4'096;
constexpr size_t kEntriesPerTask = 1'024;

size_t directory_for(uint32_t lists, size_t pages) { return directory_capacity(pages + pages / 4 + lists, lists); }

template <typename Tail>
void load_tail(const ListTable& table, uint32_t list, Tail& end) {
  end.planned = end.rows = table.rows(list);
  if (end.rows % kPageRows != 0) end.page = table.entry({list, end.rows}).page;
}

struct NewPage {
  uint32_t entry;
  uint32_t page;
};

/// In a long directory each entry costs the copy of a page and of a branch, so threads share them.
void enter_pages(CowArray<DirectoryEntry>& directory, std::vector<NewPage> pages) {
  std::ranges::sort(pages, {}, &NewPage::entry);
  const auto enter = [&](size_t i) { directory.edit(pages[i].entry) = {pages[i].page, ~0U}; };
  const auto run_of_page = [&](size_t i) { return pages[i].entry / directory.run_items(); };
  std::vector<size_t> starts;
  for (size_t i = 0; i < pages.size(); ++i) {
    if (i > 0 && run_of_page(i) == run_of_page(i - 1)) continue;
    enter(i);
    if (starts.empty() || i - starts.back() >= kEntriesPerTask) starts.push_back(i);
  }
  starts.push_back(pages.size());
  parallel_for(std::ssize(starts) - 1, [&](int64_t task) {
    for (size_t i = starts[task]; i < starts[task + 1]; ++i) enter(i);
  });
}

}  // namespace

ListTable::ListTable(const std::shared_ptr<Backend>& backend, uint32_t lists, size_t page_bytes)
    : backend_(backend),
      charge_(std::make_shared<Charge>(charge_host(backend, Purpose::rows, lists * kHostBytesPerList))),
      pool_(backend, page_bytes),
      shrunk_at_(std::make_shared<std::vector<uint64_t>>(lists)) {
  heads_.allocate(backend, lists, Purpose::rows);
  heads_.resize(lists);
  rooms_.resize(lists);
}

Footprint ListTable::footprint(uint32_t lists, size_t page_bytes, int64_t rows) {
  const size_t pages = rows > 0 ? max_pages_for(lists, rows) + 1 : 0;
  const size_t directory = rows > 0 ? Mirrored<DirectoryEntry>::bytes_for(directory_for(lists, pages)) : 0;
  return BlockPool::footprint(page_bytes, pages) +
         Footprint{Mirrored<ListHead>::bytes_for(lists) + directory + pages * (sizeof(Page) + kKeyBytesPerPage),
                   lists * kHostBytesPerList};
}

uint32_t ListTable::live_rows(uint32_t list) const {
  if (dead_ == 0) return rows(list);
  uint32_t live = 0;
  for (uint32_t page = 0; page < pages_for(rows(list)); ++page)
    live += std::popcount(entry({list, page * kPageRows}).live);
  return live - (pages_for(rows(list)) * kPageRows - rows(list));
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

void ListTable::describe(ListsView& view) const {
  view.pages = pages_ ? pages_->as<Page>() : nullptr;
  view.keys = keys_ ? keys_->as<uint32_t>() : nullptr;
}

std::array<std::shared_ptr<const void>, 2> ListTable::pin(ListsView& view, bool outlives_call) const {
  describe(view);
  const auto heads = heads_.resident(outlives_call);
  const auto directory = directory_.resident(outlives_call);
  view.heads = heads.get();
  view.directory = directory.get();
  return {heads, directory};
}

void ListTable::resize_page_tables(size_t entries) {
  const auto resized = [&](const std::shared_ptr<Buffer>& old, size_t page_bytes) {
    std::shared_ptr<Buffer> made = entries > 0 ? backend_->make_buffer(entries * page_bytes, Purpose::rows) : nullptr;
    if (const size_t kept = std::min(entries, entries_); kept > 0)
      backend_->copy(made->data(), old->data(), kept * page_bytes, {});
    return made;
  };
  const std::shared_ptr<Buffer> pages = resized(pages_, sizeof(Page));
  keys_ = resized(keys_, kKeyBytesPerPage);
  pages_ = pages;
  entries_ = entries;
}

void ListTable::cover_pool(bool ahead) {
  const size_t pages = pool_.capacity();
  if (pages <= entries_) return;
  require(pages <= kMaxPages, "the lists would take ", pages, " pages of ", kPageRows, " rows; the limit is ",
          kMaxPages);
  resize_page_tables(ahead && 8 * pages * kKeyBytesPerPage <= backend_->room() ? pages + pages / 8 : pages);
}

void ListTable::reserve(int64_t rows) {
  if (rows == 0) return;
  const size_t pages = max_pages_for(count(), rows) + 1;
  pool_.reserve(pages);
  cover_pool(/*ahead=*/false);
  directory_.reserve(backend_, directory_for(count(), pages), Purpose::rows, /*ahead=*/false);
}

void ListTable::clear() {
  const uint32_t lists = count();
  pool_ = BlockPool(backend_, pool_.block_bytes());
  pages_ = keys_ = nullptr;
  entries_ = 0;
  static_cast<CowArray<ListHead>&>(heads_) = CowArray<ListHead>();
  heads_.resize(lists);
  directory_ = {};
  rooms_ = CowArray<uint32_t>();
  shrunk_at_ = std::make_shared<std::vector<uint64_t>>(lists);
  rooms_.resize(lists);
  holes_ = CowArray<Place>();
  dead_ = 0;
  census_ = {};
}

void ListTable::set_rows(uint32_t list, uint32_t rows) {
  uint32_t& stored = heads_.edit(list).rows;
  --census_[class_of(pages_for(stored))];  // That of empty lists is never read.
  ++census_[class_of(pages_for(rows))];
  stored = rows;
}

uint32_t ListTable::open_page(uint32_t list, Edits& edits) {
  const uint32_t page = pool_.take();
  const Page entry{reinterpret_cast<uint8_t*>(pool_.address(page)), list, 0};
  auto* at = reinterpret_cast<uint32_t*>(pages_->as<Page>() + page);
  for (const uint32_t word : std::bit_cast<std::array<uint32_t, sizeof(Page) / sizeof(uint32_t)>>(entry))
    edits.patches.push_back({at++, word});
  return page;
}

void ListTable::copy_page(Place place, Edits& edits) {
  std::array<uint32_t, kPageRows> sources{};
  std::iota(sources.begin(), sources.end(), entry(place).page * kPageRows);
  copy_page(place, sources, edits);
}

void ListTable::copy_page(Place place, std::span<const uint32_t> sources, Edits& edits) {
  const uint32_t page = open_page(place.list, edits);
  pool_.retire(std::exchange(edit_entry(place).page, page));
  const uint32_t count = std::min(rows(place.list) - place.row / kPageRows * kPageRows, kPageRows);
  for (uint32_t row = 0; row < count; ++row) {
    if (row > 0 && sources[row] == sources[row - 1] + 1 && sources[row] % kPageRows != 0) {
      ++edits.moves.back().count;
    } else {
      edits.moves.push_back({sources[row], page * kPageRows + row});
    }
  }
}

void ListTable::make_room(std::span<const Place> ends) {
  const auto move_run = [&](const CowArray<DirectoryEntry>& from, uint32_t list, uint32_t room) {
    std::vector<DirectoryEntry> entries(pages_for(rows(list)));
    from.read(heads_[list].first, entries);
    const size_t first = directory_.size();
    directory_.resize(first + room);
    directory_.fill(first, entries.size(), [&](size_t i) { return entries[i - first]; });
    heads_.edit(list).first = static_cast<uint32_t>(first);
    rooms_.edit(list) = room;
  };
  const auto is_cramped = [&](const Place& end) { return pages_for(end.row) > rooms_[end.list]; };
  size_t size = directory_.size();
  for (const Place& end : ends) size += is_cramped(end) ? room_for(pages_for(end.row)) : 0;
  if (size <= directory_.capacity()) {
    for (const Place& end : ends) {
      if (is_cramped(end)) move_run(directory_, end.list, room_for(pages_for(end.row)));
    }
    return;
  }
  // The runs that lists have left take up the directory, so all are laid out again.
  std::vector<uint32_t> rooms(count());
  for (uint32_t list = 0; list < count(); ++list) rooms[list] = room_for(pages_for(rows(list)));
  for (const Place& end : ends) rooms[end.list] = room_for(pages_for(end.row));
  const CowArray<DirectoryEntry> old = std::exchange<CowArray<DirectoryEntry>>(directory_, CowArray<DirectoryEntry>());
  directory_.reserve(backend_, directory_capacity(std::reduce(rooms.begin(), rooms.end(), size_t{0}), count()),
                     Purpose::rows, /*ahead=*/false);
  for (uint32_t list = 0; list < count(); ++list) {
    if (rooms[list] + rooms_[list] > 0) move_run(old, list, rooms[list]);
  }
}

ListTable::Appender::Appender(ListTable& table, int64_t rows)
    : table_(table), all_(rows == 0 || 16 * rows >= table.count() ? table.count() : 0) {
  const int64_t fits = int64_t{std::min(table.count(), table.pool_.used())} * (kPageRows - 1);
  if (rows > fits) table.pool_.require_free(ceil_div(rows - fits, kPageRows), /*keep_spare=*/true);
  if (rows < table.count()) return;
  // Most lists will get a row, and the tables' trees are much quicker to walk in order.
  parallel_for(ceil_div(table.count(), kListsPerTask), [&](int64_t task) {
    const auto first = static_cast<uint32_t>(task * kListsPerTask);
    for (uint32_t list = first; list < std::min(first + kListsPerTask, table.count()); ++list)
      load_tail(table, list, all_[list]);
  });
}

std::vector<uint32_t> ListTable::Appender::append(std::span<const int64_t> lists, Edits& edits,
                                                  std::vector<Place>* places) {
  const uint64_t oldest_reader = table_.pool_.oldest_reader();
  std::vector<uint32_t> still_read;  // Lists whose last page a search may read past their end.
  const auto fetch_ahead = [&](size_t i) {
    constexpr size_t kAhead = 16;
    if (!all_.empty() && i + kAhead < lists.size()) __builtin_prefetch(&all_[lists[i + kAhead]]);
  };
  const auto touch = [&](uint32_t list) {
    Tail& end = tail(list);
    end.touched = true;
    touched_.push_back(list);
    if (end.rows == 0) load_tail(table_, list, end);
    if (end.rows % kPageRows != 0 && (*table_.shrunk_at_)[list] > oldest_reader) still_read.push_back(list);
  };
  size_t opened = 0;
  for (size_t i = 0; i < lists.size(); ++i) {
    fetch_ahead(i);
    Tail& end = tail(lists[i]);
    if (!end.touched) touch(static_cast<uint32_t>(lists[i]));
    opened += end.planned++ % kPageRows == 0 ? 1 : 0;
  }
  table_.pool_.require_free(opened + still_read.size(), /*keep_spare=*/true);
  table_.cover_pool(/*ahead=*/true);
  for (const uint32_t list : still_read) {
    table_.copy_page({list, tail(list).rows}, edits);

    tail(list).page = table_.entry({list, tail(list).rows}).page;
  }
  std::vector<uint32_t> slots(lists.size());
  for (size_t i = 0; i < lists.size(); ++i) {
    fetch_ahead(i);
    Tail& end = tail(lists[i]);
    const Place place{static_cast<uint32_t>(lists[i]), end.rows++};
    if (place.row % kPageRows == 0) opened_.emplace_back(place, end.page = table_.open_page(place.list, edits));
    slots[i] = end.page * kPageRows + place.row % kPageRows;
    if (places != nullptr) places->push_back(place);
  }
  return slots;
}

void ListTable::Appender::finish() {
  std::vector<Place> ends;
  ends.reserve(touched_.size());
  if (all_.empty()) {
    for (const uint32_t list : touched_) ends.push_back({list, tail(list).rows});
  }
  for (uint32_t list = 0; list < all_.size(); ++list) {
    if (all_[list].touched) ends.push_back({list, all_[list].rows});
  }
  table_.make_room(ends);
  std::vector<NewPage> pages;
  pages.reserve(opened_.size());
  for (const auto& [first, page] : opened_) pages.push_back({table_.entry_number(first), page});
  enter_pages(table_.directory_, std::move(pages));
  for (const Place& end : ends) table_.set_rows(end.list, end.row);
}

void ListTable::kill(std::vector<Place> places) {
  std::ranges::sort(places, std::greater());
  for (size_t i = 0; i < places.size(); ++i) {
    if (i + kHolesAhead < places.size()) directory_.prefetch_page(entry_number(places[i + kHolesAhead]));
    edit_entry(places[i]).live &= ~(1U << places[i].row % kPageRows);
  }
  const size_t first = holes_.size();
  holes_.resize(first + places.size());
  holes_.fill(first, places.size(), [&](size_t i) { return places[i - first]; });
  dead_ += std::ssize(places);
}

bool ListTable::fill_holes(bool patient, Edits& edits, std::vector<Relocation>& relocations) {
  struct Copy {
    uint32_t old_page;
    std::array<uint32_t, kPageRows> sources;
  };
  std::map<Place, Copy> copies;  // By each page's first row.
  const auto page_of = [](Place place) { return Place{place.list, place.row / kPageRows * kPageRows}; };
  const size_t max_copies =
      pool_.offer(std::min(holes_.size(), ceil_div(2 * kMergePieceBytes, pool_.block_bytes())), patient);
  cover_pool(/*ahead=*/true);
  const auto drop_last = [&](uint32_t list, bool live) {
    const Place last{list, rows(list) - 1};
    if (!live) edit_entry(last).live |= 1U << last.row % kPageRows;
    if (last.row % kPageRows == 0) {
      pool_.retire(entry(last).page);
      copies.erase(last);
    }
    set_rows(list, last.row);
    (*shrunk_at_)[list] = pool_.version();
    --dead_;
  };

  const int64_t dead_before = dead_;
  size_t left = holes_.size();
  for (; left > 0 && holes_.size() - left < kPieceHoles; --left) {
    if (const uint32_t list = left > kHolesAhead ? holes_[left - 1 - kHolesAhead].list : 0; rows(list) > 0)
      __builtin_prefetch(directory_.find(entry_number({list, rows(list) - 1})));
    const Place hole = holes_[left - 1];
    if (hole.row >= rows(hole.list) || is_live(hole)) continue;
    while (hole.row < rows(hole.list) && !is_live({hole.list, rows(hole.list) - 1}))
      drop_last(hole.list, /*live=*/false);
    const Place last{hole.list, rows(hole.list) - 1};
    if (hole.row >= last.row + 1) continue;
    const auto [copy, is_new] = copies.try_emplace(page_of(hole));
    if (is_new && copies.size() > max_copies) {
      copies.erase(copy);
      break;
    }
    DirectoryEntry& own = edit_entry(hole);
    if (is_new) {
      copy->second.old_page = own.page;
      std::iota(copy->second.sources.begin(), copy->second.sources.end(), own.page * kPageRows);
    }
    const auto copied = copies.find(page_of(last));
    copy->second.sources[hole.row % kPageRows] =
        copied != copies.end() ? copied->second.sources[last.row % kPageRows] : slot(last);
    own.live |= 1U << hole.row % kPageRows;
    drop_last(hole.list, /*live=*/true);
  }
  const bool progressed = left < holes_.size() || dead_ < dead_before;
  dead_ > 0 ? holes_.resize(left) : static_cast<void>(holes_ = CowArray<Place>());

  for (const auto& [first, copy] : copies) {
    copy_page(first, copy.sources, edits);
    for (uint32_t row = 0, count = std::min(rows(first.list) - first.row, kPageRows); row < count; ++row) {
      if (copy.sources[row] != copy.old_page * kPageRows + row)
        relocations.push_back({copy.sources[row], {first.list, first.row + row}});
    }
  }
  return progressed;
}

bool ListTable::give_back_memory(Edits& edits) {
  const uint32_t end = pool_.trimmed_capacity();
  if (end == pool_.capacity()) return false;
  const size_t max_moves = ceil_div(4 * kMergePieceBytes, pool_.block_bytes());
  for (uint32_t list = 0; list < count(); ++list) {
    for (uint32_t row = 0; row < rows(list); row += kPageRows) {
      if (entry({list, row}).page < end) continue;
      if (edits.moves.size() >= max_moves || !pool_.can_take_below(end)) return !edits.moves.empty();
      copy_page({list, row}, edits);
    }
  }
  if (!edits.moves.empty()) return true;
  pool_.shrink_to(end);
  // Snapshots still read the entries of the freed pages, so any growth must start new tables.
  entries_ = end;
  if (end * (sizeof(Page) + kKeyBytesPerPage) + 512 <= backend_->room()) resize_page_tables(end);
  return true;
}

void ListTable::renumber(const std::function<void(std::span<uint32_t>)>& renumber) {
  if (entries_ == 0) return;
  std::shared_ptr<Buffer> made = backend_->make_buffer(entries_ * kKeyBytesPerPage, Purpose::rows);
  for_each_chunk(int64_t{pool_.capacity()} * kPageRows, sizeof(uint32_t), [&](int64_t first, int64_t count) {
    std::vector<uint32_t> keys = download(*backend_, keys_->as<uint32_t>() + first, count);
    renumber(keys);
    made->write(sizeof(uint32_t) * first, std::as_bytes(std::span(keys)));
  });
  keys_ = std::move(made);
}

}  // namespace nearside
