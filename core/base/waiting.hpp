// Ways for threads to wait that keep system calls off the path of a small search.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <thread>

#include "core/base/call_options.hpp"
#include "core/base/threads.hpp"

namespace nearside {

/// Locks a mutex that is only ever held for a moment. Before it sleeps it spins, and then yields, since the holder may
/// be waiting for this core.
inline std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) {
  constexpr int kSpins = 8;
  constexpr int kYields = 100;
  constexpr int kPauses = 4;  // Each attempt takes the cache line from the holder.
  for (int attempt = 0; attempt < kSpins + kYields; ++attempt) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
    for (int pause = 0; pause < kPauses; ++pause) relax();
    if (attempt >= kSpins) std::this_thread::yield();
  }
  return std::unique_lock(mutex);
}

/// A one-shot event. It must outlive the call to set() as well as every wait.
///
/// The sleepers wake as a tree: set() wakes a few, and each of those a few more. So no thread pays for waking all of
/// them, and they take no lock on their way out.
class alignas(64) Event {
 public:
  using State = uint32_t;

  bool is_set() const noexcept { return (state() & kSet) != 0; }
  void set() noexcept {
    state_.fetch_or(kSet);
    wake(kFanOut);
  }
  /// Whether the event was set by the deadline.
  bool wait(const Deadline& deadline = {}) noexcept {
    for (State seen = state(); (seen & kSet) == 0; seen = state()) {
      if (has_passed(deadline)) return false;
      wait_for_change(seen, deadline);
    }
    return true;
  }
  /// Polls for at most `patience` for a change since state() gave `seen`, which saves the time that a sleeping core
  /// takes to wake. Other threads may run meanwhile.
  void poll(State seen, std::chrono::nanoseconds patience) const noexcept {
    const Clock::time_point until = Clock::now() + patience;
    while ((seen & kSet) == 0 && state() == seen && Clock::now() < until) std::this_thread::yield();
  }
  /// Polls for the event without giving up the core, which a thread that is not polling could keep for long.
  void spin(std::chrono::nanoseconds patience) const noexcept {
    const Clock::time_point until = Clock::now() + patience;
    while (!is_set() && Clock::now() < until) relax();
  }

  State state() const noexcept { return state_.load(); }
  /// Ends every wait_for_change() without setting the event.
  void nudge() noexcept {
    state_.fetch_add(kNudge);
    wake(INT_MAX);
  }
  /// Waits until the event is set or nudged after state() gave `seen`, or until the deadline.
  void wait_for_change(State seen, const Deadline& deadline) noexcept {
    if ((seen & kSet) != 0 || state() != seen) return;
    sleepers_.fetch_add(1);
    while (state() == seen && !has_passed(deadline)) sleep_while_equal(seen, deadline);
    sleepers_.fetch_sub(1);
    if (is_set()) wake(kFanOut);
  }

 private:
  static constexpr State kSet = 1;
  static constexpr State kNudge = 2;
  /// Sleepers that each thread wakes. A level of the tree costs one wake-up latency, or several futex calls.
  static constexpr int kFanOut = 6;

  /// std::atomic::wait has no deadline and cannot wake a given number of threads, hence the futex.
  void sleep_while_equal(State value, const Deadline& deadline) noexcept {
    timespec until{};  // On CLOCK_MONOTONIC, which is Clock's.
    if (deadline) {
      const int64_t ns = std::chrono::nanoseconds(deadline->time_since_epoch()).count();
      until = {ns / std::nano::den, ns % std::nano::den};
    }
    syscall(SYS_futex, &state_, FUTEX_WAIT_BITSET_PRIVATE, value, deadline ? &until : nullptr, nullptr,
            FUTEX_BITSET_MATCH_ANY);
  }
  void wake(int threads) noexcept {
    if (sleepers_.load() > 0) syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, threads);
  }

  std::atomic<State> state_{0};
  std::atomic<int> sleepers_{0};
};

}  // namespace nearside
