// Members of a class whose copies are its snapshots, where a plain copy is not what is wanted.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

namespace nearside {

/// A search setting, which is one value for an index and all its snapshots. Any thread may change it.
template <typename T>
class Setting {
 public:
  explicit Setting(T value) : value_(std::make_shared<std::atomic<T>>(value)) {}

  T get() const { return *value_; }
  void set(T value) const { *value_ = value; }

 private:
  std::shared_ptr<std::atomic<T>> value_;
};

/// An atomic that can be copied, for what is read without the index's lock.
template <typename T>
struct CopiedAtomic : std::atomic<T> {
  using std::atomic<T>::atomic;
  using std::atomic<T>::operator=;
  CopiedAtomic(const CopiedAtomic& other) noexcept : std::atomic<T>(other.load()) {}
  CopiedAtomic& operator=(const CopiedAtomic& other) noexcept {
    this->store(other.load());
    return *this;
  }
};

/// What each object keeps to itself, such as a table that it can work out again: a copy starts with none, and
/// assignment leaves it alone. Const members that fill it hold the mutex.
template <typename T>
struct Unshared {
  Unshared() = default;
  Unshared(const Unshared& /*other*/) noexcept {}
  Unshared& operator=(const Unshared& /*other*/) noexcept { return *this; }  // NOLINT(*-self-assignment)

  mutable std::mutex mutex;
  mutable std::optional<T> value;
};

}  // namespace nearside
