#pragma once

#include <array>
#include <functional>
#include <unordered_map>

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
/// Each list's pages are a run of one directory, with room to grow. A removal clears a row's bit and notes the hole.
/// A merge then fills the hole with the last row of its list, in a copy of its page, so searches keep the old page.
class ListTable {
 public:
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
  uint32_t live_rows(uint32_t list) const;
  DirectoryEntry entry(Place place) const { return directory_[entry_number(place)]; }
  uint32_t slot(Place place) const { return entry(place).page * kPageRows + place.row % kPageRows; }
  bool is_live(Place place) const { return (entry(place).live >> place.row % kPageRows & 1) != 0; }
  int64_t dead() const { return dead_; }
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
  void kill(std::vector<Place> places);
  /// Fills a bounded number of holes. False if no page is free to do it with.
  bool fill_holes(bool patient, Edits& edits, std::vector<Relocation>& relocations);
  /// Moves a bounded number of pages out of the last extents, or frees those once they are empty. False if neither.
  bool give_back_memory(Edits& edits);
  /// Replaces the key in every slot, used or not, with renumber(key). It needs the keys' memory a second time.
  void renumber(const std::function<void(std::span<uint32_t>)>& renumber);

 private:
  uint32_t entry_number(Place place) const { return heads_[place.list].first + place.row / kPageRows; }
  DirectoryEntry& edit_entry(Place place) { return directory_.edit(entry_number(place)); }
  void set_rows(uint32_t list, uint32_t rows);
  /// Sees that the page table and the keys have room for every page of the pool.
  void cover_pool(bool ahead);
  void resize_page_tables(size_t entries);
  uint32_t open_page(uint32_t list, Edits& edits);
  /// Gives a list a copy of the page that holds `place`.
  void copy_page(Place place, Edits& edits);
  /// The same, with the rows of other slots in some of its own.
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
  CowArray<Place> holes_;  ///< The next to fill is last. Some may be gone.
  int64_t dead_ = 0;
  std::array<uint32_t, 256> census_{};  ///< How many lists have about each number of pages.
};

/// Hands out slots at the ends of lists, a chunk at a time, and then enters them all in the directory at once.
class ListTable::Appender {
 public:
  /// At least `rows` will come.
  Appender(ListTable& table, int64_t rows);

  /// A slot for each row. With `places`, also appends where each is.
  std::vector<uint32_t> append(std::span<const int64_t> lists, Edits& edits, std::vector<Place>* places);
  void finish();

 private:
  struct Tail {
    uint32_t rows = 0;
    uint32_t page = 0;  ///< The last.
    uint32_t planned = 0;
    bool touched = false;
  };

  Tail& tail(int64_t list) { return all_.empty() ? few_[list] : all_[list]; }

  ListTable& table_;
  // A small add must not take time by the number of lists.
  std::vector<Tail> all_;
  std::unordered_map<int64_t, Tail> few_;
  std::vector<uint32_t> touched_;
  std::vector<std::pair<Place, uint32_t>> opened_;
};

}  // namespace nearside
