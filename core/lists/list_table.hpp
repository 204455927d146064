#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/lists/page_pool.hpp"

namespace nearside {

/// Which pages each list has, on the host and, as of the last commit(), where searches read it.
///
/// A change takes and drops slots, and then either commits or rolls back. Each list's pages are a run of one
/// directory, with room to grow, so a change costs in proportion to the lists that it touches.
class ListTable {
 public:
  ListTable(const std::shared_ptr<Backend>& backend, uint32_t lists, size_t page_bytes);
  static Footprint footprint(uint32_t lists, size_t page_bytes, int64_t rows);

  uint32_t count() const { return static_cast<uint32_t>(lists_.size()); }
  uint32_t size(uint32_t list) const { return lists_[list].rows; }
  uint32_t slot(uint32_t list, uint32_t row) const {
    return lists_[list].pages[row / kPageRows] * kPageRows + row % kPageRows;
  }
  /// At least the pages of the `lists` longest.
  uint32_t max_pages(uint32_t lists) const;
  std::vector<uint32_t> used_pages() const;
  /// The list of each page that is in use.
  std::vector<uint32_t> lists_of_pages() const;
  /// Sets the view's pointers to the tables.
  void describe(ListsView& view) const;

  /// Empties every list, and frees the pages.
  void clear();
  /// Makes room for `rows` in all, however they fall into lists.
  void reserve(int64_t rows);
  /// Starts a change that will append at least `rows`.
  void begin(int64_t rows);
  /// A slot at the end of each list named. The patches must be applied before the slots are written.
  std::vector<uint32_t> append(std::span<const int64_t> lists, std::vector<Patch>& patches);
  /// Drops distinct slots. Returns the moves that fill the holes with the last rows of their lists.
  std::vector<Move> erase(std::span<const uint32_t> slots);
  /// Swaps pages for ones nearer the start of the pool, so that commit() can free its end. Returns the rows' moves.
  std::vector<Move> compact(std::vector<Patch>& patches);

  /// Adds the patches that show the change to searches.
  void publish(std::vector<Patch>& patches);
  /// Once those are applied.
  void commit() noexcept;
  void roll_back() noexcept;

 private:
  struct List {
    std::vector<uint32_t> pages;
    uint32_t rows = 0;
    uint32_t first = 0;  ///< Of its run in the directory.
    uint32_t room = 0;
    bool touched = false;
  };
  struct Before {
    uint32_t list, rows, first, room;
  };
  struct Swap {
    uint32_t list, index, page;  ///< The page that the list had there.
  };
  struct Directory {
    std::unique_ptr<Buffer> memory;
    size_t capacity = 0;
    size_t used = 0;
  };

  List& touch(uint32_t list);
  void drop_spare_pages(List& list) noexcept;
  void publish_anew(std::vector<Patch>& patches);
  void publish_head(uint32_t list, std::vector<Patch>& patches) const;

  std::shared_ptr<Backend> backend_;
  Charge charge_;
  std::vector<List> lists_;
  PagePool pool_;
  std::unique_ptr<Buffer> heads_;
  Directory directory_;
  std::array<uint32_t, 256> census_{};  ///< How many lists have about each number of pages.

  // The change under way.
  std::vector<Before> touched_;
  std::vector<Swap> swaps_;
  Directory next_directory_;
  uint32_t capacity_before_ = 0;
  std::optional<uint32_t> capacity_after_;
};

}  // namespace nearside
