// Re-entrancy checks: a callback that calls the library gets an error where it would deadlock on its caller's locks.
#pragma once

namespace nearside {

/// Marks an index as held, or waited for, by the running call of this thread. The marks form a list on the stack.
class InUse {
 public:
  /// `key` stands for the index's lock. Throws invalid_argument if it is marked already, or inside a LeafCallback.
  explicit InUse(const void* key);
  InUse(const InUse&) = delete;
  InUse& operator=(const InUse&) = delete;
  ~InUse();

  /// Throws invalid_argument if `key` is marked.
  static void refuse(const void* key);
  /// Whether this thread has more than one mark.
  static bool nested() noexcept;
  /// This thread's newest mark, or null.
  static const InUse* innermost() noexcept;
  /// Gives a worker thread the marks of the thread that waits for it, or with null takes them away.
  static void inherit(const InUse* marks) noexcept;

 private:
  const void* key_;
  const InUse* outer_;
};

/// Surrounds a callback that may run while memory, streams or the pools' mutexes are held, and so can use no index and
/// no resources object.
class LeafCallback {
 public:
  /// `kind` goes before "callback" in the message, as in "a log".
  explicit LeafCallback(const char* kind) noexcept;
  LeafCallback(const LeafCallback&) = delete;
  LeafCallback& operator=(const LeafCallback&) = delete;
  ~LeafCallback();

  /// Throws invalid_argument if this thread is inside a LeafCallback.
  static void refuse();

 private:
  const char* outer_;
};

}  // namespace nearside
