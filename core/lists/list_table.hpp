#pragma once

#include <array>
#include <functional>

#include "core/backend/mirrored.hpp"
#include "core/backend/operations.hpp"
#include "core/store/block_pool.hpp"

namespace nearside {

/// Where a row is: its list, and its index there.
struct Place {
  uint32_t list = 0;
  uint32_t row = 0;

  auto operator<=>(const Place&) const = default;
};

/// Which pages each list has, and which of their rows are live. A copy is a snapshot, as that of a RowStore is.
///
/// Each list's pages are a run of one directory, with room to grow. A removal clears a row's bit, which leaves a hole.
/// A merge fills a list's holes with its last rows, in copies of their pages, so searches keep the old pages.
class ListTable {
 public:
  /// A list is due for a merge once more than one of its rows in this many is dead. Its holes then share the copies of
  /// their pages, and a search reads few rows in vain.
  static constexpr uint32_t kMaxDeadShare = 16;

  /// What the device must do before a change is published.
  struct Edits {
    std::vector<Patch> patches;
    std::vector<Move> moves;
  };
  /// A row that a merge has moved, by the slot that it came from.
  struct Relocation {
    uint32_t from;
    Place to;
  };
  class Appender;

  ListTable(const std::shared_ptr<Backend>& backend, uint32_t lists, size_t page_bytes);
  static Footprint footprint(uint32_t lists, size_t page_bytes, int64_t rows);

  uint32_t count() const { return static_cast<uint32_t>(heads_.size()); }
  /// Dead ones among them.
  uint32_t rows(uint32_t list) const { return heads_[list].rows; }
  uint32_t live_rows(uint32_t list) const { return rows(list) - holes_[list]; }
  DirectoryEntry entry(Place place) const { return directory_[entry_number(place)]; }
  uint32_t slot(Place place) const { return entry(place).page * kPageRows + place.row % kPageRows; }
  bool is_live(Place place) const { return (entry(place).live >> place.row % kPageRows & 1) != 0; }
  int64_t dead() const { return dead_; }
  bool has_due_lists() const { return due_.size() > 0; }
  uint32_t directory_size() const { return static_cast<uint32_t>(directory_.size()); }
  const BlockPool& pool() const { return pool_; }
  /// At least the pages of the `lists` longest.
  uint32_t max_pages(uint32_t lists) const;

  /// Sets the view's pages and keys.
  void describe(ListsView& view) const;
  /// Sets its heads and directory too, which last as long as the result.
  [[nodiscard]] std::array<std::shared_ptr<const void>, 2> pin(ListsView& view, bool outlives_call) const;

  /// Makes room for `rows` in all, however they fall into lists.
  void reserve(int64_t rows);
  /// Empties every list and lets go of the pages. It takes no memory on the device.
  void clear();
  void kill(std::span<const Place> places);
  /// Fills a bounded number of holes in the lists that are due, or with `all` in any. False if no page is free to do it
  /// with.
  bool fill_holes(bool all, Edits& edits, std::vector<Relocation>& relocations);
  /// Moves a bounded number of pages out of the last extents, or frees those once they are empty. False if neither.
  bool give_back_memory(Edits& edits);
  /// Replaces the key in every slot, used or not, with renumber(key). It needs the keys' memory a second time.
  void renumber(const std::function<void(std::span<uint32_t>)>& renumber);

 private:
  uint32_t entry_number(Place place) const { return heads_[place.list].first + place.row / kPageRows; }
  DirectoryEntry& edit_entry(Place place) { return directory_.edit(entry_number(place)); }
  bool is_due(uint32_t list) const { return holes_[list] > rows(list) / kMaxDeadShare; }
  void prefetch_tail(uint32_t list) const;
  void clear_lists(uint32_t lists);
  void set_rows(uint32_t list, uint32_t rows);
  /// Drops the dead rows from `rows` on.
  void shorten(uint32_t list, uint32_t rows);
  /// Fills a list's holes from its cursor to its end, or until it has used up `copies` of pages.
  void sweep(uint32_t list, size_t& copies, Edits& edits, std::vector<Relocation>& relocations);
  /// Sees that the page table and the keys have room for every page of the pool.
  void cover_pool(bool ahead);
  void resize_page_tables(size_t entries);
  uint32_t open_page(uint32_t list, Edits& edits);
  /// Gives a list a copy of the page that holds `place`.
  void copy_page(Place place, Edits& edits);
  /// The same, with the row of each of these slots in turn.
  void copy_page(Place place, std::span<const uint32_t> sources, Edits& edits);
  /// Sees that each list has room for the pages of the rows that are given beside it.
  void make_room(std::span<const Place> ends);

  std::shared_ptr<Backend> backend_;
  std::shared_ptr<const Charge> charge_;
  BlockPool pool_;
  std::shared_ptr<Buffer> pages_;
  std::shared_ptr<Buffer> keys_;
  size_t entries_ = 0;  ///< The pages that those two may be written for.
  Mirrored<ListHead> heads_;
  Mirrored<DirectoryEntry> directory_;
  CowArray<uint32_t> rooms_;  ///< Each list's entries of the directory.
  /// The version in which each list last lost a row. Older ones still read past its end. Only the original uses it, and
  /// after a rollback it merely makes an add copy a page that it need not.
  std::shared_ptr<std::vector<uint64_t>> shrunk_at_;
  CowArray<uint32_t> holes_;    ///< Each list's dead rows.
  CowArray<uint32_t> cursors_;  ///< The row at which each list's next sweep starts.
  CowArray<uint32_t> due_;      ///< A stack that has each list that is due, and maybe others.
  int64_t dead_ = 0;
  std::array<uint32_t, 256> census_{};  ///< How many lists have about each number of pages.
};

/// Hands out slots at the ends of lists, a chunk at a time, and then enters them all in the directory at once.
class ListTable::Appender {
 public:
  /// So many `rows` will come, or any number if that is 0.
  Appender(ListTable& table, int64_t rows);

  /// A slot for each row. With `places`, also appends where each is.
  std::vector<uint32_t> append(std::span<const int64_t> lists, Edits& edits, std::vector<Place>* places);
  void finish();

 private:
  struct Tail {
    uint32_t rows = 0;
    uint32_t page = 0;  ///< The last.
    uint32_t planned = 0;
    uint32_t list = kUntouched;
  };
  static constexpr uint32_t kUntouched = UINT32_MAX;

  /// That of the list, or else an untouched one for it.
  Tail& hashed_tail(int64_t list);

  ListTable& table_;
  /// By list, or a hash table if that is shorter: a small add must not take time by the number of lists.
  std::vector<Tail> tails_;
  bool loads_all_;  ///< Whether every tail is loaded at the start.
  std::vector<std::pair<Place, uint32_t>> opened_;
};

}  // namespace nearside
