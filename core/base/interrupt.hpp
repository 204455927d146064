// Cancelling a call from outside: Ctrl-C, or a caller's cancellation token.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "core/base/reentry.hpp"

namespace nearside {

/// Asks a caller's callback whether to cancel a call. Only the thread that made the object runs the callback; the
/// worker threads of the call see its latest answer. Make it on the stack: it is that thread's current() while it
/// lives.
class Interrupt {
 public:
  using Callback = int (*)(void* context);
  /// How long a thread with an Interrupt may sleep between polls of the callback.
  static constexpr std::chrono::milliseconds kPollInterval{10};

  Interrupt(Callback callback, void* context) noexcept : callback_(callback), context_(context) {}
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt() { current_ = outer_; }

  /// Whether the call is cancelled. Once true it stays so, and the callback is not run again. Hold no mutex.
  bool requested() const noexcept {
    if (requested_.load(std::memory_order_relaxed)) return true;
    if (owner_ != std::this_thread::get_id()) return false;
    const LeafCallback scope("an interrupt");
    try {
      if (callback_(context_) == 0) return false;
    } catch (...) {  // A callback in C++ that throws cancels the call.
    }
    requested_.store(true, std::memory_order_relaxed);
    return true;
  }
  /// This thread's innermost Interrupt, or null. For waits that have no CallOptions at hand.
  static const Interrupt* current() noexcept { return current_; }

 private:
  static inline thread_local const Interrupt* current_ = nullptr;
  Callback callback_;
  void* context_;
  const Interrupt* outer_ = std::exchange(current_, this);
  std::thread::id owner_ = std::this_thread::get_id();
  mutable std::atomic<bool> requested_ = false;
};

}  // namespace nearside
