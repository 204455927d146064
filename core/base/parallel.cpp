#include "core/base/parallel.hpp"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/interrupt.hpp"
#include "core/base/reentry.hpp"
#include "core/base/threads.hpp"

namespace nearside {
namespace {

/// How long a thread spins before it sleeps. It spans the gap between parallel_for calls, as in a search's uploads.
constexpr std::chrono::microseconds kSpin{150};

/// Whether `ready` came true within kSpin.
template <typename Ready>
bool spin_until(const Ready& ready) {
  if (ready()) return true;
  const auto end = std::chrono::steady_clock::now() + kSpin;
  do {
    relax();
    if (ready()) return true;
  } while (std::chrono::steady_clock::now() < end);
  return false;
}

/// The process's CPUs, not the calling thread's: the first caller may be pinned to one.
bool read_affinity(cpu_set_t& cpus) { return sched_getaffinity(getpid(), sizeof cpus, &cpus) == 0; }

/// One parallel_for call. It lives on its caller's stack.
struct Job {
  const std::function<void(int64_t)>& task;
  const int64_t count;
  int free_slots;                       ///< How many more workers may join. Under the pool's lock.
  std::atomic<int> active_workers = 0;  ///< Workers that have joined and not left. Changed under the pool's lock.
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;
  const InUse* marks = InUse::innermost();  ///< The indexes that the caller holds.

  void drain() noexcept {
    try {
      for (int64_t i = next++; i < count && !failed; i = next++) task(i);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

/// Never destroyed, and its threads are never joined, so it serves exit handlers too.
class Workers {
 public:
  Workers() { sem_init(&wakeup_, 0, 0); }

  void run(Job& job) {
    offer(job);
    job.drain();
    {
      const auto lock = acquire();
      close(job);
    }
    const auto finished = [&] { return job.active_workers == 0; };
    if (spin_until(finished)) return;
    const Interrupt* interrupt = Interrupt::current();
    // Only this thread can run the callback, and the workers' tasks stop when they see its answer.
    while (interrupt != nullptr && !interrupt->requested()) {
      std::unique_lock lock(mutex_);
      if (worker_left_.wait_for(lock, Interrupt::kPollInterval, finished)) return;
    }
    std::unique_lock lock(mutex_);
    worker_left_.wait(lock, finished);
  }

 private:
  std::unique_lock<std::mutex> acquire() {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (!spin_until([&] { return lock.try_lock(); })) lock.lock();
    return lock;
  }

  /// Wakes or starts one worker for each slot of the job that idle workers cannot fill.
  void offer(Job& job) {
    auto lock = acquire();
    open_.push_back(&job);
    free_slots_ += job.free_slots;
    const int wanted = std::clamp(free_slots_ - idle_, 0, job.free_slots);
    const int to_wake = std::min(wanted, sleeping_);
    sleeping_ -= to_wake;
    idle_ += to_wake;
    for (int i = to_wake; i < wanted && started_ < parallel_width() - 1 && start_worker(); ++i) {
      ++started_;
      ++idle_;
    }
    lock.unlock();
    for (int i = 0; i < to_wake; ++i) sem_post(&wakeup_);
  }

  void close(Job& job) {
    free_slots_ -= job.free_slots;
    job.free_slots = 0;
    std::erase(open_, &job);
  }

  /// Failure is harmless: the job runs on fewer threads.
  bool start_worker() noexcept {
    try {
      start_thread([this] { work(); });
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  [[noreturn]] void work() {
    if (cpu_set_t cpus; read_affinity(cpus)) sched_setaffinity(0, sizeof cpus, &cpus);
    for (;;) {
      std::unique_lock lock(mutex_, std::defer_lock);
      if (!spin_until([&] { return free_slots_ > 0 && lock.try_lock() && keep_if_open(lock); })) lock.lock();
      if (open_.empty()) {
        sleep(lock);
      } else {
        join_job(*open_.front(), lock);
      }
    }
  }

  bool keep_if_open(std::unique_lock<std::mutex>& lock) const {
    if (open_.empty()) lock.unlock();
    return lock.owns_lock();
  }

  void sleep(std::unique_lock<std::mutex>& lock) {
    --idle_;
    ++sleeping_;
    lock.unlock();
    while (sem_wait(&wakeup_) != 0) relax();
  }

  void join_job(Job& job, std::unique_lock<std::mutex>& lock) {
    --idle_;
    --free_slots_;
    ++job.active_workers;
    if (--job.free_slots == 0) close(job);
    lock.unlock();
    InUse::inherit(job.marks);
    job.drain();
    InUse::inherit(nullptr);
    lock = acquire();
    ++idle_;
    close(job);
    if (--job.active_workers == 0) worker_left_.notify_all();  // The job may be gone from here on.
  }

  std::mutex mutex_;
  std::condition_variable worker_left_;
  sem_t wakeup_{};                   ///< Posting never blocks, as signalling a condition variable can.
  std::vector<Job*> open_;           ///< Jobs with free slots, oldest first.
  std::atomic<int> free_slots_ = 0;  ///< Summed over open_. Changed under the lock, and watched without it.
  int idle_ = 0;                     ///< Workers that are awake or waking, and have no job.
  int sleeping_ = 0;
  int started_ = 0;
};

std::atomic<Workers*> current_workers = nullptr;
std::atomic<int> width_limit = 0;

/// A forked child has none of its parent's threads, and their lock may be held, so it starts afresh.
[[gnu::constructor]] void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] { current_workers = nullptr; });
}

Workers& workers() {
  Workers* existing = current_workers;
  if (existing != nullptr) return *existing;
  auto fresh = std::make_unique<Workers>();
  return current_workers.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

}  // namespace

int parallel_width() {
  static std::atomic<int> width = 0;  // Not a guarded static, whose lock a fork could leave held.
  if (width == 0) {
    cpu_set_t cpus;
    width = std::max(1, read_affinity(cpus) ? CPU_COUNT(&cpus) : static_cast<int>(std::thread::hardware_concurrency()));
  }
  const int limit = width_limit.load(std::memory_order_relaxed);
  return limit > 0 ? std::min<int>(width, limit) : width.load();
}

void limit_parallel_width(int threads) { width_limit = threads; }

void parallel_for(int64_t count, const std::function<void(int64_t)>& task, int width) {
  const auto threads = std::min<int64_t>({count, width, parallel_width()});
  if (threads <= 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  Job job{task, count, static_cast<int>(threads) - 1};
  try {
    workers().run(job);
  } catch (const std::bad_alloc&) {  // Before any worker saw the job. Only a task's own exception may escape.
    job.drain();
  }
  if (job.error) std::rethrow_exception(job.error);
}

void run_beside(const std::function<void()>& own, const std::function<void()>& other) {
  bool own_taken = false;
  std::atomic<bool> other_taken = false;
  parallel_for(2, [&, caller = std::this_thread::get_id()](int64_t /*task*/) {
    if (std::this_thread::get_id() == caller && !std::exchange(own_taken, true)) return own();
    if (!other_taken.exchange(true)) other();
  });
  if (!own_taken) own();
}

}  // namespace nearside
