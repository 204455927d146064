#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "core/base/waiting.hpp"

namespace nearside {

/// A phase-fair reader-writer lock, so neither side starves. A reader that comes after a waiting writer waits for it,
/// and all waiting readers go together as soon as one writer has finished. It is not recursive.
///
/// Waking a thread takes longer than a small change. So writers stay awake while the lock changes hands quickly. Those
/// that sleep go in order, and the others may pass the first of them only for a moment.
class RwLock {
 public:
  /// Each returns false if it could not get the lock by the deadline, or if the thread's Interrupt ended the wait.
  bool try_lock_shared_until(const Deadline& deadline);
  bool try_lock_until(const Deadline& deadline);
  void unlock_shared();
  void unlock();

  /// How many threads are waiting for the lock.
  size_t waiting() const;

 private:
  /// A waiting writer. It lies on that thread's stack, since destructors take the lock and must not allocate.
  struct Writer {
    std::condition_variable turn;
    Writer* next = nullptr;
  };

  /// Whether a writer got the lock without sleeping.
  bool take_awake(const Deadline& deadline);
  bool take_if_free();
  void admit_readers();
  void offer_to_writer();

  mutable std::mutex mutex_;
  size_t readers_ = 0;  ///< Includes those admitted who have yet to wake.
  size_t waiting_readers_ = 0;
  std::atomic<bool> writing_ = false;  ///< Only a writer's spinning reads it without the mutex.
  uint64_t admissions_ = 0;
  std::condition_variable admitted_;
  Writer* first_writer_ = nullptr;
  Clock::time_point may_pass_until_;
  std::atomic<uint32_t> turns_ = 0;   ///< Writers that have had the lock.
  std::atomic<bool> trying_ = false;  ///< Lets one waking writer at a time at the mutex.
};

}  // namespace nearside
