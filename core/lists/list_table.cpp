#include "core/lists/list_table.hpp"

#include <algorithm>
#include <bit>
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
constexpr size_t kHostBytesPerList = 28;
/// The most pages that one piece of a merge copies, however small they are.
constexpr size_t kMaxPiecePages = 16'384;
/// Edits that lie kSparseGap entries apart on average prefetch the directory, this many ahead.
constexpr size_t kEditsAhead = 4;
constexpr size_t kSparseGap = 32;
/// Enough cache misses to be worth waking a thread.
constexpr uint32_t kListsPerTask = 4'096;
/// With fewer, threads gain less than the writer then loses in reading and freeing the pages that they copied.
constexpr size_t kMinSharedEdits = 4'096;

size_t directory_for(uint32_t lists, size_t pages) { return directory_capacity(pages + pages / 4 + lists, lists); }

/// One for each list, or the fewer that make a hash table at most half full.
size_t tails_for(int64_t rows, uint32_t lists) {
  return rows > 0 && rows < lists ? std::min<size_t>(std::bit_ceil(2 * static_cast<size_t>(rows)), lists) : lists;
}

template <typename Tail>
void load_tail(const ListTable& table, uint32_t list, Tail& end) {
  end.planned = end.rows = table.rows(list);
  if (end.rows % kPageRows != 0) end.page = table.entry({list, end.rows}).page;
}

struct EntryEdit {
  uint32_t entry;
  uint32_t value;
};

/// Calls apply(entry, value) once for each edit. In a long directory each costs the copy of a page and of a branch.
template <typename Apply>
void edit_entries(CowArray<DirectoryEntry>& directory, std::span<const EntryEdit> given, Apply apply) {
  const bool sparse = given.size() * kSparseGap < directory.size();
  const auto edit_all = [&](std::span<const EntryEdit> some) {
    for (size_t i = 0; i < some.size(); ++i) {
      if (sparse && i + kEditsAhead < some.size()) directory.prefetch_page(some[i + kEditsAhead].entry);
      apply(directory.edit(some[i].entry), some[i].value);
    }
  };
  if (given.size() < kMinSharedEdits) return edit_all(given);

  // A counting sort by run. Afterwards run r has the edits from bounds[r] to bounds[r + 1].
  const int run_bits = std::countr_zero(directory.run_items());
  std::vector<size_t> bounds((directory.size() >> run_bits) + 2);
  for (const EntryEdit& each : given) ++bounds[each.entry >> run_bits];
  std::inclusive_scan(bounds.begin(), bounds.end(), bounds.begin());
  std::vector<EntryEdit> edits(given.size());
  for (const EntryEdit& each : given) edits[--bounds[each.entry >> run_bits]] = each;

  std::vector<std::span<const EntryEdit>> tasks;
  for (size_t run = 0; run + 1 < bounds.size(); ++run) {
    const auto some = std::span(edits).subspan(bounds[run], bounds[run + 1] - bounds[run]);
    if (some.empty()) continue;
    edit_all(some.first(1));
    tasks.emplace_back(some.subspan(1));
  }
  parallel_for(std::ssize(tasks), [&](int64_t task) { edit_all(tasks[task]); });
}

}  // namespace

ListTable::ListTable(const std::shared_ptr<Backend>& backend, uint32_t lists, size_t page_bytes)
    : backend_(backend),
      charge_(std::make_shared<Charge>(charge_host(backend, Purpose::rows, lists * kHostBytesPerList))),
      pool_(backend, page_bytes) {
  heads_.allocate(backend, lists, Purpose::rows);
  clear_lists(lists);
}

Footprint ListTable::footprint(uint32_t lists, size_t page_bytes, int64_t rows) {
  const size_t pages = rows > 0 ? max_pages_for(lists, rows) + 1 : 0;
  const size_t directory = rows > 0 ? Mirrored<DirectoryEntry>::bytes_for(directory_for(lists, pages)) : 0;
  return BlockPool::footprint(page_bytes, pages) +
         Footprint{Mirrored<ListHead>::bytes_for(lists) + directory + pages * (sizeof(Page) + kKeyBytesPerPage),
                   lists * kHostBytesPerList};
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
  pool_ = BlockPool(backend_, pool_.block_bytes());
  pages_ = keys_ = nullptr;
  entries_ = 0;
  directory_ = {};
  clear_lists(count());
}

void ListTable::clear_lists(uint32_t lists) {
  static_cast<CowArray<ListHead>&>(heads_) = CowArray<ListHead>();
  heads_.resize(lists);
  rooms_ = due_ = CowArray<uint32_t>();
  rooms_.resize(lists);
  holes_ = cursors_ = rooms_;
  shrunk_at_ = std::make_shared<std::vector<uint64_t>>(lists);
  dead_ = 0;
  census_ = {};
}

void ListTable::prefetch_tail(uint32_t list) const {
  if (const ListHead head = heads_[list]; head.rows > 0)
    prefetch_line(directory_.find(head.first + (head.rows - 1) / kPageRows));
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
  copy_page(place, std::span(sources).first(std::min(rows(place.list) - place.row / kPageRows * kPageRows, kPageRows)),
            edits);
}

void ListTable::copy_page(Place place, std::span<const uint32_t> sources, Edits& edits) {
  const uint32_t page = open_page(place.list, edits);
  pool_.retire(std::exchange(edit_entry(place).page, page));
  for (uint32_t row = 0; row < sources.size(); ++row) {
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
  std::vector<Place> cramped;
  std::ranges::copy_if(ends, std::back_inserter(cramped),
                       [&](Place end) { return pages_for(end.row) > rooms_[end.list]; });
  size_t size = directory_.size();
  for (const Place& end : cramped) size += room_for(pages_for(end.row));
  if (size <= directory_.capacity()) {
    for (const Place& end : cramped) move_run(directory_, end.list, room_for(pages_for(end.row)));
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
    : table_(table), tails_(tails_for(rows, table.count())), loads_all_(rows >= table.count()) {
  const int64_t fits = int64_t{std::min(table.count(), table.pool_.used())} * (kPageRows - 1);
  if (rows > fits) table.pool_.require_free(ceil_div(rows - fits, kPageRows), /*keep_spare=*/true);
  if (!loads_all_) return;
  // Most lists will get a row, and the tables' trees are much quicker to walk in order.
  parallel_for(ceil_div(table.count(), kListsPerTask), [&](int64_t task) {
    const auto first = static_cast<uint32_t>(task * kListsPerTask);
    for (uint32_t list = first; list < std::min(first + kListsPerTask, table.count()); ++list)
      load_tail(table, list, tails_[list]);
  });
}

ListTable::Appender::Tail& ListTable::Appender::hashed_tail(int64_t list) {
  size_t at = static_cast<uint64_t>(list) * 0x9E3779B97F4A7C15U >> (64 - std::countr_zero(tails_.size()));
  while (tails_[at].list != list && tails_[at].list != kUntouched) at = (at + 1) & (tails_.size() - 1);
  return tails_[at];
}

std::vector<uint32_t> ListTable::Appender::append(std::span<const int64_t> lists, Edits& edits,
                                                  std::vector<Place>* places) {
  const auto tail = [this, by_list = tails_.size() == table_.count() ? tails_.data() : nullptr](int64_t list) -> Tail& {
    return by_list != nullptr ? by_list[list] : hashed_tail(list);
  };
  const uint64_t oldest_reader = table_.pool_.oldest_reader();
  std::vector<uint32_t> still_read;  // Lists whose last page a search may read past their end.
  const auto fetch_ahead = [&](size_t i) {
    constexpr size_t kAhead = 16;
    if (i + kAhead < lists.size()) prefetch_line(&tail(lists[i + kAhead]));
  };
  const auto touch = [&](uint32_t list) {
    Tail& end = tail(list);
    end.list = list;
    if (end.rows == 0) load_tail(table_, list, end);
    if (end.rows % kPageRows != 0 && (*table_.shrunk_at_)[list] > oldest_reader) still_read.push_back(list);
  };
  if (!loads_all_ && lists.size() < table_.count()) {
    for (const int64_t list : lists) table_.prefetch_tail(static_cast<uint32_t>(list));
  }
  size_t opened = 0;
  for (size_t i = 0; i < lists.size(); ++i) {
    fetch_ahead(i);
    Tail& end = tail(lists[i]);
    if (end.list == kUntouched) touch(static_cast<uint32_t>(lists[i]));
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
  for (const Tail& end : tails_) {
    if (end.list != kUntouched) ends.push_back({end.list, end.rows});
  }
  table_.make_room(ends);
  std::vector<EntryEdit> pages;
  pages.reserve(opened_.size());
  for (const auto& [first, page] : opened_) pages.push_back({table_.entry_number(first), page});
  edit_entries(table_.directory_, pages, [](DirectoryEntry& entry, uint32_t page) { entry = {page, ~0U}; });
  for (const Place& end : ends) table_.set_rows(end.list, end.row);
}

void ListTable::kill(std::span<const Place> places) {
  std::vector<EntryEdit> killed;
  killed.reserve(places.size());
  for (const Place& place : places) {
    killed.push_back({entry_number(place), 1U << place.row % kPageRows});
    if (holes_.edit(place.list)++ == rows(place.list) / kMaxDeadShare) due_.push_back(place.list);
  }
  edit_entries(directory_, killed, [](DirectoryEntry& entry, uint32_t row) { entry.live &= ~row; });
  dead_ += std::ssize(places);
}

void ListTable::shorten(uint32_t list, uint32_t rows) {
  const uint32_t before = this->rows(list);
  if (rows == before) return;
  for (uint32_t page = pages_for(rows); page < pages_for(before); ++page)
    pool_.retire(entry({list, page * kPageRows}).page);
  if (rows % kPageRows != 0) edit_entry({list, rows}).live |= ~low_bits(rows % kPageRows);
  set_rows(list, rows);
  (*shrunk_at_)[list] = pool_.version();
  holes_.edit(list) -= before - rows;
  dead_ -= before - rows;
}

// It does not wrap around, since a row must not move out of a page that the same piece has yet to write.
void ListTable::sweep(uint32_t list, size_t& copies, Edits& edits, std::vector<Relocation>& relocations) {
  uint32_t end = rows(list);
  const auto skip_dead = [&](uint32_t least) {
    while (end > least && !is_live({list, end - 1})) --end;
  };
  skip_dead(0);
  uint32_t first = cursors_[list];
  for (; first < end; first += kPageRows) {
    const DirectoryEntry old = entry({list, first});
    if ((~old.live & low_bits(std::min(end - first, kPageRows))) == 0) continue;
    if (copies == 0) break;
    --copies;
    std::array<uint32_t, kPageRows> sources{};
    std::iota(sources.begin(), sources.end(), old.page * kPageRows);
    for (uint32_t holes = ~old.live; holes != 0 && first + std::countr_zero(holes) < end; holes &= holes - 1) {
      const Place hole{list, first + std::countr_zero(holes)};
      sources[hole.row - first] = slot({list, --end});
      relocations.push_back({sources[hole.row - first], hole});
      skip_dead(hole.row + 1);
    }
    copy_page({list, first}, std::span(sources).first(std::min(end - first, kPageRows)), edits);
    edit_entry({list, first}).live = ~0U;
  }
  if (const uint32_t next = first < end ? first : 0; next != cursors_[list]) cursors_.edit(list) = next;
  shorten(list, end);
}

bool ListTable::fill_holes(bool all, Edits& edits, std::vector<Relocation>& relocations) {
  const auto needs_sweep = [&](uint32_t list) { return all ? holes_[list] > 0 : is_due(list); };
  if (all && !has_due_lists()) {
    for (uint32_t list = 0; list < count(); ++list) {
      if (needs_sweep(list)) due_.push_back(list);
    }
  }
  const size_t piece = std::min(ceil_div(2 * kMergePieceBytes, pool_.block_bytes()), kMaxPiecePages);
  size_t wanted = 0;
  size_t bottom = due_.size();  // Of the lists that this piece takes.
  while (bottom > 0 && wanted < piece) {
    const uint32_t list = due_[--bottom];
    wanted += std::min(holes_[list], pages_for(rows(list)));
  }
  size_t copies = pool_.offer(std::min(wanted, piece), /*patient=*/all);
  cover_pool(/*ahead=*/true);

  bool progressed = false;
  std::vector<uint32_t> lists(due_.size() - bottom);
  due_.read(bottom, lists);
  due_.resize(bottom);
  std::ranges::sort(lists);
  lists.erase(std::unique(lists.begin(), lists.end()), lists.end());
  for (const uint32_t list : lists) {
    const std::pair before(holes_[list], cursors_[list]);
    if (needs_sweep(list)) sweep(list, copies, edits, relocations);
    if (needs_sweep(list)) due_.push_back(list);
    progressed |= !needs_sweep(list) || holes_[list] < before.first || cursors_[list] < before.second;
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
