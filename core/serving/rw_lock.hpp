#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>

#include "core/serving/waiting.hpp"

namespace nearside {

/// A phase-fair reader-writer lock, so neither side starves. Writers are FIFO. A reader that comes after a waiting
/// writer waits for it, and all waiting readers go together as soon as one writer has finished. It is not recursive.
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
  void admit_readers();
  void offer_to_writer();

  mutable std::mutex mutex_;
  size_t readers_ = 0;  ///< Includes those admitted who have yet to wake.
  size_t waiting_readers_ = 0;
  bool writing_ = false;
  uint64_t admissions_ = 0;
  std::condition_variable admitted_;
  std::list<std::condition_variable> waiting_writers_;
};

}  // namespace nearside
