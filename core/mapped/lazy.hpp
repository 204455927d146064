#pragma once

#include <atomic>
#include <mutex>
#include <optional>

namespace nearside {

/// A value that is made once, by the first thread that needs it. If that throws, the next tries again.
template <typename T>
class Lazy {
 public:
  /// Null until it is made.
  const T* peek() const { return made_.load(std::memory_order_acquire); }

  template <typename Make>
  const T& get(Make make) const {
    if (const T* value = peek()) return *value;
    const std::lock_guard lock(mutex_);
    if (!value_) made_.store(&value_.emplace(make()), std::memory_order_release);
    return *peek();
  }

 private:
  mutable std::mutex mutex_;
  mutable std::optional<T> value_;
  mutable std::atomic<const T*> made_ = nullptr;
};

}  // namespace nearside
