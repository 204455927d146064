#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "core/base/cow_node.hpp"
#include "core/base/prefetch.hpp"

namespace nearside {

/// A number that no other call returns, and never 0.
inline uint64_t unique_stamp() noexcept {
  static std::atomic<uint64_t> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

/// An array that is copied in constant time. It is a tree of pages which copies share, and an edit copies only the path
/// to its page. New items are zero, and take no memory until they are edited. An item is `width` values.
template <typename T>
class CowArray {
 public:
  CowArray() : CowArray(1) {}
  explicit CowArray(size_t width)
      : width_(width),
        page_bits_(static_cast<int>(std::bit_width(std::max<size_t>(kPageBytes / (sizeof(T) * width), 1))) - 1) {}
  CowArray(const CowArray& other) noexcept { *this = other; }
  CowArray& operator=(const CowArray& other) noexcept {
    if (this == &other) return *this;
    if (other.owner_.load(std::memory_order_relaxed) != 0) other.owner_.store(0, std::memory_order_relaxed);
    owner_.store(0, std::memory_order_relaxed);
    root_ = other.root_;
    size_ = other.size_;
    width_ = other.width_;
    page_bits_ = other.page_bits_;
    depth_ = other.depth_;
    return *this;
  }

  size_t size() const { return size_; }
  size_t width() const { return width_; }
  /// Threads may edit different aligned runs of this many items at once, if an item of each has been edited since the
  /// array was last copied.
  size_t run_items() const { return page_items() << 2 * kFanOutBits; }
  /// Whether it has been edited since it was last copied.
  bool is_edited() const { return owner_.load(std::memory_order_relaxed) != 0; }
  /// True only if the two have equal items.
  bool shares_all_with(const CowArray& other) const { return root_.node == other.root_.node && size_ == other.size_; }

  /// Null for an item whose page was never edited.
  const T* find(size_t i) const {
    const Link* link = &root_;
    for (int level = depth_; level > 0 && link->node; --level) link = links_of(*link) + branch_of(i, level);
    return link->node ? link->node.template items<T>() + offset_of(i) : nullptr;
  }
  T operator[](size_t i) const {
    const T* item = find(i);
    return item != nullptr ? *item : T{};
  }
  /// Starts to load the page that an edit of this item would copy.
  void prefetch_page(size_t i) const {
    constexpr size_t kLine = 64;
    const auto* page = reinterpret_cast<const char*>(find(i & ~(page_items() - 1)));
    for (size_t at = 0; page != nullptr && at < sizeof(T) * width_ * page_items(); at += kLine)
      prefetch_line(page + at);
  }
  /// Copies the values of the items from `first` on.
  void read(size_t first, std::span<T> out) const {
    for (size_t done = 0, count = 0; done < out.size(); done += count) {
      const size_t item = first + done / width_;
      count = std::min(out.size() - done, page_items() * width_ - offset_of(item));
      const T* items = find(item);
      items != nullptr ? std::copy_n(items, count, &out[done]) : std::fill_n(&out[done], count, T{});
    }
  }

  /// The reference lasts until the array is next copied.
  T& edit(size_t i) { return *edit_run(i, 1); }
  /// Sets the items from `first` on to value(i), for a width of 1. They must exist.
  template <typename Value>
  void fill(size_t first, size_t count, Value value) {
    for (size_t i = first; i < first + count;) {
      const size_t end = std::min(first + count, (i | (page_items() - 1)) + 1);
      for (T* item = edit_run(i, end - i); i < end; ++i) *item++ = value(i);
    }
  }
  void push_back(const T& value) {
    resize(size_ + 1);
    edit(size_ - 1) = value;
  }
  void resize(size_t size) {
    for (size_t i = size; i < size_; ++i) {
      if (find(i) != nullptr) std::fill_n(&edit(i), width_, T{});
    }
    while (size > page_items() << depth_ * kFanOutBits) {
      if (root_.node) {
        const Link taller{Node().template copy<Link>(kFanOut)};
        *links_of(taller) = root_;
        root_ = taller;
      }
      ++depth_;
    }
    size_ = size;
  }

  /// Calls visit(first, count) for runs of items, each within a page, that cover all where the two may differ up to the
  /// end of the shorter. It skips shared subtrees, and the rest of a page that was copied from the other's and edited.
  template <typename Visit>
  void for_each_difference(const CowArray& other, Visit visit) const {
    const int depth = std::min(depth_, other.depth_);
    compare(first_link_at(depth), other.first_link_at(depth), depth, 0, std::min(size_, other.size_), visit);
  }

 private:
  static constexpr size_t kPageBytes = 1024;
  static constexpr int kFanOutBits = 4;  ///< A copy of a branch touches each child's count, so branches are narrow.
  static constexpr size_t kFanOut = size_t{1} << kFanOutBits;

  struct Link;
  using Node = CowNode<T, Link>;
  struct Link {
    Node node;            ///< kFanOut links, or a page.
    uint64_t owner = 0;   ///< The array that has this stamp may edit the node in place.
    uint64_t source = 0;  ///< The owner of the node that it was copied from, or 0.
    uint32_t edited = 0;  ///< A bit for each 32nd of a page that has been edited since.
  };

  static Link* links_of(const Link& branch) { return branch.node.template items<Link>(); }
  size_t page_items() const { return size_t{1} << page_bits_; }
  size_t offset_of(size_t i) const { return (i & (page_items() - 1)) * width_; }
  size_t branch_of(size_t i, int level) const { return i >> (page_bits_ + (level - 1) * kFanOutBits) & (kFanOut - 1); }

  int part_bits() const { return std::max(page_bits_ - 5, 0); }

  /// The items lie in one page.
  T* edit_run(size_t first, size_t count) {
    if (owner_.load(std::memory_order_relaxed) == 0) owner_.store(unique_stamp(), std::memory_order_relaxed);
    Link* link = &root_;
    for (int level = depth_; level > 0; --level) link = own<Link>(*link, kFanOut) + branch_of(first, level);
    T* items = own<T>(*link, page_items() * width_) + offset_of(first);
    const size_t at = first & (page_items() - 1);
    link->edited |= static_cast<uint32_t>((uint64_t{2} << ((at + count - 1) >> part_bits())) -
                                          (uint64_t{1} << (at >> part_bits())));
    return items;
  }

  template <typename Item>
  Item* own(Link& link, size_t count) {
    if (const uint64_t owner = owner_.load(std::memory_order_relaxed); link.owner != owner)
      link = {link.node.template copy<Item>(count), owner, link.owner};
    return link.node.template items<Item>();
  }

  static const Link& branch(const Link& link, size_t i) {
    static const Link kNone;
    return link.node ? links_of(link)[i] : kNone;
  }

  const Link& first_link_at(int level) const {
    const Link* link = &root_;
    for (int above = depth_; above > level; --above) link = &branch(*link, 0);
    return *link;
  }

  template <typename Visit>
  void compare(const Link& ours, const Link& theirs, int level, size_t first, size_t end, Visit& visit) const {
    if (ours.node == theirs.node || first >= end) return;
    if (level > 0) {
      for (size_t i = 0; i < kFanOut; ++i)
        compare(branch(ours, i), branch(theirs, i), level - 1, first + (i << (page_bits_ + (level - 1) * kFanOutBits)),
                end, visit);
      return;
    }
    if (!ours.node || ours.source != theirs.owner) return visit(first, std::min(page_items(), end - first));
    for (uint64_t parts = ours.edited; parts != 0; parts &= parts + (parts & -parts)) {
      const int part = std::countr_zero(parts);
      const size_t start = first + (size_t{1} << part_bits()) * part;
      if (start < end) visit(start, std::min((size_t{1} << part_bits()) * std::countr_one(parts >> part), end - start));
    }
  }

  Link root_;
  size_t size_ = 0;
  size_t width_ = 1;
  int page_bits_ = 0;
  int depth_ = 0;
  mutable std::atomic<uint64_t> owner_ = 0;  ///< Dropped by a copy, after which neither owns a node.
};

}  // namespace nearside
