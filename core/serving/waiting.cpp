#include "core/serving/waiting.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

#include "core/base/threads.hpp"

namespace nearside {
namespace {

constexpr int kLockAttempts = 64;
/// Sleepers that each thread wakes. A level of the wake-up tree costs one wake-up latency, or several futex calls.
constexpr int kFanOut = 6;

/// std::atomic::wait has no deadline and cannot wake a given number of threads, hence the futex.
void sleep_while_equal(std::atomic<uint32_t>& word, uint32_t value, const Deadline& deadline) noexcept {
  timespec until{};  // On CLOCK_MONOTONIC, which is Clock's.
  if (deadline) {
    const int64_t ns = std::chrono::nanoseconds(deadline->time_since_epoch()).count();
    until = {ns / std::nano::den, ns % std::nano::den};
  }
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, value, deadline ? &until : nullptr, nullptr,
          FUTEX_BITSET_MATCH_ANY);
}

}  // namespace

std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) {
  for (int attempt = 0; attempt < kLockAttempts; ++attempt) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
    relax();
  }
  return std::unique_lock(mutex);
}

void Event::set() noexcept {
  state_.fetch_or(kSet);
  wake(kFanOut);
}

bool Event::wait(const Deadline& deadline) noexcept {
  for (State seen = state(); (seen & kSet) == 0; seen = state()) {
    if (has_passed(deadline)) return false;
    wait_for_change(seen, deadline);
  }
  return true;
}

void Event::spin(std::chrono::nanoseconds patience) const noexcept {
  const Clock::time_point until = Clock::now() + patience;
  while (!is_set() && Clock::now() < until) relax();
}

void Event::nudge() noexcept {
  state_.fetch_add(kNudge);
  wake(INT_MAX);
}

void Event::wait_for_change(State seen, const Deadline& deadline) noexcept {
  if ((seen & kSet) != 0) return;
  sleepers_.fetch_add(1);
  while (state() == seen && !has_passed(deadline)) sleep_while_equal(state_, seen, deadline);
  sleepers_.fetch_sub(1);
  if (is_set()) wake(kFanOut);
}

void Event::wake(int threads) noexcept {
  if (sleepers_.load() > 0) syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, threads);
}

}  // namespace nearside
