#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <vector>

namespace nearside {

/// The free blocks of a pool, least first. Those that were never used lie above the others, and take no place in the
/// heap.
class FreeBlocks {
 public:
  size_t size() const { return heap_.size() + (unused_end_ - unused_); }
  bool empty() const { return size() == 0; }
  uint32_t least() const { return heap_.empty() ? unused_ : heap_.front(); }

  uint32_t take() {
    if (heap_.empty()) return unused_++;
    std::ranges::pop_heap(heap_, std::greater());
    const uint32_t block = heap_.back();
    heap_.pop_back();
    return block;
  }
  void give_back(uint32_t block) {
    heap_.push_back(block);
    std::ranges::push_heap(heap_, std::greater());
  }
  /// For a pool that grows from `first` blocks to `end`. Afterwards give_back() cannot fail.
  void add_unused(uint32_t first, uint32_t end) {
    heap_.reserve(std::bit_ceil(size_t{end}));
    if (unused_ == unused_end_) unused_ = first;
    unused_end_ = end;
  }
  void clear() {
    heap_.clear();
    unused_ = unused_end_;
  }

 private:
  std::vector<uint32_t> heap_;
  uint32_t unused_ = 0;
  uint32_t unused_end_ = 0;
};

}  // namespace nearside
