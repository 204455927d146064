// Ways for threads to wait that keep system calls off the path of a small search.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

#include "core/base/call_options.hpp"

namespace nearside {

/// Locks a mutex that is only ever held for a moment, spinning briefly before it sleeps.
std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex);

/// A one-shot event. It must outlive the call to set() as well as every wait.
///
/// The sleepers wake as a tree: set() wakes a few, and each of those a few more. So no thread pays for waking all of
/// them, and they take no lock on their way out.
class Event {
 public:
  using State = uint32_t;

  bool is_set() const noexcept { return (state() & kSet) != 0; }
  void set() noexcept;
  /// Whether the event was set by the deadline.
  bool wait(const Deadline& deadline = {}) noexcept;
  /// Polls for at most `patience`, which saves the time that a sleeping core takes to wake.
  void spin(std::chrono::nanoseconds patience) const noexcept;

  State state() const noexcept { return state_.load(); }
  /// Ends every wait_for_change() without setting the event.
  void nudge() noexcept;
  /// Waits until the event is set or nudged after state() gave `seen`, or until the deadline.
  void wait_for_change(State seen, const Deadline& deadline) noexcept;

 private:
  static constexpr State kSet = 1;
  static constexpr State kNudge = 2;
  void wake(int threads) noexcept;

  std::atomic<State> state_{0};
  std::atomic<int> sleepers_{0};
};

}  // namespace nearside
