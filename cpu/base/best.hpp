#pragma once

#include <algorithm>
#include <limits>
#include <span>

#include "core/backend/host_results.hpp"

namespace nearside::cpu {

/// The least keys of those offered, as many as its storage holds. Once it is full they are a heap, greatest first.
class Best {
 public:
  Best() = default;
  explicit Best(std::span<Key> storage) : storage_(storage) {}

  size_t capacity() const { return storage_.size(); }
  void clear() { count_ = 0; }
  bool full() const { return count_ == storage_.size(); }
  /// A key of greater cost would be turned away.
  float limit() const { return full() ? cost_of(storage_[0]) : std::numeric_limits<float>::infinity(); }
  /// Only a lesser key would be taken.
  Key worst() const { return full() ? storage_[0] : kNoKey; }
  /// In no order, but for the greatest coming first once it is full.
  std::span<Key> keys() const { return storage_.first(count_); }

  void offer(Key key) {
    if (!full()) {
      storage_[count_++] = key;
      if (full()) std::make_heap(storage_.begin(), storage_.end());
    } else if (key < storage_[0]) {
      std::pop_heap(storage_.begin(), storage_.end());
      storage_.back() = key;
      std::push_heap(storage_.begin(), storage_.end());
    }
  }

  /// Sorts the keys, and writes them as a query's row of results. They may be stored in that row's labels.
  void write(const Search& search, Metric metric, int64_t query) {
    std::ranges::sort(keys());
    write_results(search, metric, query, keys());
  }

 private:
  std::span<Key> storage_;
  size_t count_ = 0;
};

}  // namespace nearside::cpu
