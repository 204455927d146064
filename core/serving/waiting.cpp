#include "core/serving/waiting.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace nearside {
namespace {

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
