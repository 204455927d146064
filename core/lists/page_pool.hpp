#pragma once

#include <memory>
#include <vector>

#include "core/backend/backend.hpp"
#include "core/backend/operations.hpp"

namespace nearside {

/// Pages in extents that never move, and the table that finds them. An entry of the table is written by the patches
/// of open(), so a free page's is never read.
class PagePool {
 public:
  PagePool(std::shared_ptr<Backend> backend, size_t page_bytes)
      : backend_(std::move(backend)), page_bytes_(page_bytes) {}
  static Footprint footprint(size_t page_bytes, size_t pages);

  Page* table() const { return table_ ? table_->as<Page>() : nullptr; }
  uint32_t capacity() const { return extents_.empty() ? 0 : extents_.back().end; }
  uint32_t used() const { return capacity() - static_cast<uint32_t>(free_.size()); }

  /// Makes room for `pages` in all, which may move the table. With `ahead`, takes a little more if it can, so that
  /// small adds seldom allocate.
  void reserve(size_t pages, bool ahead);
  /// The free page with the least number. There must be one.
  uint32_t take() noexcept;
  void open(uint32_t page, uint32_t list, std::vector<Patch>& patches) const;
  void give_back(uint32_t page) noexcept;

  /// The least capacity that whole extents give and that holds `pages`.
  uint32_t capacity_for(uint32_t pages) const;
  /// Frees the extents from page `first` on, none of whose pages is in use.
  void shrink_to(uint32_t first) noexcept;

 private:
  struct Extent {
    std::unique_ptr<Buffer> memory;
    uint32_t first;
    uint32_t end;
  };

  void grow(size_t pages, size_t entries);

  std::shared_ptr<Backend> backend_;
  size_t page_bytes_;
  std::vector<Extent> extents_;
  std::unique_ptr<Buffer> table_;
  size_t entries_ = 0;
  std::vector<uint32_t> free_;  ///< A heap, with room for every entry of the table.
  Charge charge_;
};

}  // namespace nearside
