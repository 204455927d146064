#include "core/serving/rw_lock.hpp"

#include <algorithm>
#include <utility>

#include "core/base/interrupt.hpp"
#include "core/base/reentry.hpp"

namespace nearside {
namespace {

constexpr std::chrono::microseconds kWriterSpin{20};  // A few changes of one row on the CPU.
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

bool RwLock::try_lock_until(const Deadline& deadline) {
  if (writing_) {
    for (const Clock::time_point until = Clock::now() + kWriterSpin; writing_ && Clock::now() < until;) relax();
  }
  std::unique_lock lock = lock_briefly(mutex_);
  if (!writing_ && readers_ == 0 && (first_writer_ == nullptr || Clock::now() < may_pass_until_)) {
    writing_ = true;
    return true;
  }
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
