// Arrays in a back end's memory, and work that is cut to fit it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/backend/backend.hpp"
#include "core/base/chunks.hpp"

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

/// Chunks that the back end's budget can spare the memory for.
inline Chunks chunks_of(const Backend& backend, int64_t count, size_t item_bytes) {
  return {count, item_bytes, backend.chunk_bytes()};
}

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
