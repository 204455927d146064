// Arrays in a back end's memory, and work that is cut to fit it.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "core/backend.hpp"

namespace nearside {

/// An array in a back end's memory for the length of a call.
template <typename T>
class Temporary {
 public:
  Temporary(Backend& backend, size_t count, const CallOptions& options = {})
      : memory_(count > 0 ? backend.borrow(count * sizeof(T), options) : nullptr) {}
  T* data() const { return static_cast<T*>(memory_.get()); }

 private:
  std::shared_ptr<void> memory_;
};

/// Cuts work in a back end's memory into chunks that its budget can spare.
class Chunking {
 public:
  Chunking(const Backend& backend, int64_t count, size_t item_bytes)
      : count_(count),
        size_(std::min(std::max<size_t>(backend.chunk_bytes() / std::max<size_t>(item_bytes, 1), 1),
                       static_cast<size_t>(count))) {}

  /// The most items in a chunk.
  size_t size() const { return size_; }
  template <typename Visit>
  void for_each(Visit visit) const {
    const auto step = static_cast<int64_t>(size_);
    for (int64_t first = 0; first < count_; first += step) visit(first, std::min(step, count_ - first));
  }

 private:
  int64_t count_;
  size_t size_;
};

template <typename T>
std::unique_ptr<Buffer> resident_copy(Backend& backend, std::span<const T> values, Purpose purpose) {
  std::unique_ptr<Buffer> buffer = backend.make_buffer(values.size_bytes(), purpose);
  buffer->write(0, std::as_bytes(values));
  return buffer;
}

template <typename T>
std::vector<T> download(Backend& backend, const T* data, size_t count, const CallOptions& options = {}) {
  std::vector<T> values(count);
  backend.copy(values.data(), data, count * sizeof(T), options);
  return values;
}

}  // namespace nearside
