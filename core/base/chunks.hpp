#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace nearside {

/// The default size limit of a chunk that is buffered on the host.
inline constexpr size_t kChunkBytes = size_t{16} << 20;

/// Cuts `count` items of `item_bytes` each into chunks of at most `max_bytes`, but of at least one item.
class Chunks {
 public:
  Chunks(int64_t count, size_t item_bytes, size_t max_bytes = kChunkBytes)
      : count_(count),
        size_(std::min(std::max<size_t>(max_bytes / std::max<size_t>(item_bytes, 1), 1), static_cast<size_t>(count))) {}

  /// The most items in a chunk.
  size_t size() const { return size_; }

  /// Calls visit(first, count) for each chunk in turn.
  template <typename Visit>
  void for_each(Visit visit) const {
    const auto step = static_cast<int64_t>(size_);
    for (int64_t first = 0; first < count_; first += step) visit(first, std::min(step, count_ - first));
  }

 private:
  int64_t count_;
  size_t size_;
};

template <typename Visit>
void for_each_chunk(int64_t count, size_t item_bytes, Visit visit) {
  Chunks(count, item_bytes).for_each(visit);
}

}  // namespace nearside
