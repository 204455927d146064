#pragma once

#include <algorithm>
#include <limits>
#include <span>

#include "core/backend.hpp"
#include "core/ranking.hpp"

namespace nearside::cpu {

/// The least keys of those offered, as many as its storage holds. Once it is full they are a heap, greatest first.
class Best {
 public:
  Best() = default;
  explicit Best(std::span<Key> storage) : storage_(storage) {}

  bool full() const { return count_ == storage_.size(); }
  /// A key of greater cost would be turned away.
  float limit() const { return full() ? cost_of(storage_[0]) : std::numeric_limits<float>::infinity(); }
  /// In no order.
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
    const int64_t* ids = search.ids != nullptr ? search.ids->as<int64_t>() : nullptr;
    for (int64_t i = 0; i < search.k; ++i) {
      const Key key = static_cast<size_t>(i) < count_ ? storage_[i] : kNoKey;
      const int64_t at = query * search.k + i;
      if (search.distances != nullptr) search.distances[at] = distance_of(metric, key);
      search.labels[at] = key == kNoKey ? -1 : ids != nullptr ? ids[position_of(key)] : position_of(key);
    }
  }

 private:
  std::span<Key> storage_;
  size_t count_ = 0;
};

}  // namespace nearside::cpu
