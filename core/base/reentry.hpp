// Re-entrancy checks: a callback that calls the library gets an error where it would deadlock on its caller's locks.
#pragma once

#include <utility>

#include "core/base/error.hpp"

namespace nearside {

/// Surrounds a callback that may run while memory, streams or the pools' mutexes are held, and so can use no index and
/// no resources object.
class LeafCallback {
 public:
  /// `kind` goes before "callback" in the message, as in "a log".
  explicit LeafCallback(const char* kind) noexcept : outer_(std::exchange(running_, kind)) {}
  LeafCallback(const LeafCallback&) = delete;
  LeafCallback& operator=(const LeafCallback&) = delete;
  ~LeafCallback() { running_ = outer_; }

  /// Throws invalid_argument if this thread is inside a LeafCallback.
  static void refuse() {
    require(running_ == nullptr, running_, " callback cannot use an index or a resources object");
  }

 private:
  static inline thread_local const char* running_ = nullptr;
  const char* outer_;
};

/// Marks an index as held, or waited for, by the running call of this thread. The marks form a list on the stack.
class InUse {
 public:
  /// `key` stands for the index's lock. Throws invalid_argument if it is marked already, or inside a LeafCallback.
  explicit InUse(const void* key) : key_(key), outer_(innermost_) {
    LeafCallback::refuse();
    refuse(key);
    innermost_ = this;
  }
  InUse(const InUse&) = delete;
  InUse& operator=(const InUse&) = delete;
  ~InUse() { innermost_ = outer_; }

  /// Throws invalid_argument if `key` is marked.
  static void refuse(const void* key) {
    for (const InUse* mark = innermost_; mark != nullptr; mark = mark->outer_) {
      require(mark->key_ != key,
              "a callback cannot use an index that the call which runs it is using; use the index after that call "
              "has returned");
    }
  }
  /// Whether this thread has more than one mark.
  static bool nested() noexcept { return innermost_ != nullptr && innermost_->outer_ != nullptr; }
  /// This thread's newest mark, or null.
  static const InUse* innermost() noexcept { return innermost_; }
  /// Gives a worker thread the marks of the thread that waits for it, or with null takes them away.
  static void inherit(const InUse* marks) noexcept { innermost_ = marks; }

 private:
  static inline thread_local const InUse* innermost_ = nullptr;
  const void* key_;
  const InUse* outer_;
};

}  // namespace nearside
