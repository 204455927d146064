#include "core/base/rw_lock.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/base/interrupt.hpp"
#include "core/base/reentry.hpp"

namespace nearside {
namespace {

// A writer goes to sleep once the lock has stayed with another for the first, or after the second in all.
constexpr std::chrono::microseconds kAwakeForOne{150};
constexpr std::chrono::microseconds kAwakeInAll{2'000};
constexpr std::chrono::microseconds kPassingTime{250};

template <typename Ready>
bool wait_until(std::condition_variable& condition, std::unique_lock<std::mutex>& lock, const Deadline& deadline,
                Ready ready) {
  if (ready()) return true;
  // A nested lock may be needed to undo a change, so only the wait for a call's first lock is interrupted.
  if (const Interrupt* interrupt = InUse::nested() ? nullptr : Interrupt::current()) {
    for (bool cancelled = false; !cancelled && !has_passed(deadline);) {
      const Clock::time_point poll = Clock::now() + Interrupt::kPollInterval;
      if (condition.wait_until(lock, std::min(poll, deadline.value_or(poll)), ready)) return true;
      lock.unlock();
      cancelled = interrupt->requested();
      lock.lock();
    }
    return ready();
  }
  if (deadline) return condition.wait_until(lock, *deadline, ready);
  condition.wait(lock, ready);
  return true;
}

}  // namespace

bool RwLock::try_lock_shared_until(const Deadline& deadline) {
  std::unique_lock lock = lock_briefly(mutex_);
  if (!writing_ && first_writer_ == nullptr) {
    ++readers_;
    return true;
  }
  ++waiting_readers_;
  const uint64_t seen = admissions_;
  if (wait_until(admitted_, lock, deadline, [&] { return admissions_ != seen; })) return true;
  --waiting_readers_;
  return false;
}

bool RwLock::take_if_free() {
  if (writing_ || trying_.exchange(true)) return false;
  const std::unique_lock lock = lock_briefly(mutex_);
  const bool free = !writing_ && readers_ == 0 && (first_writer_ == nullptr || Clock::now() < may_pass_until_);
  if (free) writing_ = true;
  trying_ = false;
  return free;
}

bool RwLock::take_awake(const Deadline& deadline) {
  if (take_if_free()) return true;
  const Clock::time_point start = Clock::now();
  const Clock::time_point end = std::min(start + kAwakeInAll, deadline.value_or(Clock::time_point::max()));
  uint32_t seen = turns_;
  for (Clock::time_point now = start, moved = start; now < std::min(end, moved + kAwakeForOne);) {
    std::this_thread::yield();
    if (take_if_free()) return true;
    now = Clock::now();
    if (const uint32_t turns = turns_; std::exchange(seen, turns) != turns) moved = now;
  }
  return false;
}

bool RwLock::try_lock_until(const Deadline& deadline) {
  if (take_awake(deadline)) return true;
  std::unique_lock lock = lock_briefly(mutex_);
  Writer self;
  Writer** link = &first_writer_;
  if (first_writer_ == nullptr) may_pass_until_ = Clock::now() + kPassingTime;
  while (*link != nullptr) link = &(*link)->next;
  *link = &self;
  const bool got =
      wait_until(self.turn, lock, deadline, [&] { return !writing_ && readers_ == 0 && first_writer_ == &self; });
  for (link = &first_writer_; *link != &self;) link = &(*link)->next;
  *link = self.next;
  if (got) {
    writing_ = true;
    may_pass_until_ = Clock::now() + kPassingTime;
  } else if (!writing_ && first_writer_ == nullptr) {
    admit_readers();  // They were waiting for this writer alone.
  }
  return got;
}

void RwLock::unlock_shared() {
  const std::unique_lock lock = lock_briefly(mutex_);
  --readers_;
  offer_to_writer();
}

void RwLock::unlock() {
  const std::unique_lock lock = lock_briefly(mutex_);
  writing_ = false;
  ++turns_;
  admit_readers();
  offer_to_writer();
}

size_t RwLock::waiting() const {
  const std::lock_guard lock(mutex_);
  size_t count = waiting_readers_;
  for (const Writer* writer = first_writer_; writer != nullptr; writer = writer->next) ++count;
  return count;
}

void RwLock::admit_readers() {
  readers_ += std::exchange(waiting_readers_, 0);
  ++admissions_;
  admitted_.notify_all();
}

void RwLock::offer_to_writer() {
  if (readers_ == 0 && first_writer_ != nullptr) first_writer_->turn.notify_one();
}

}  // namespace nearside
