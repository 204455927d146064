#include "core/serving/dispatcher.hpp"

#include <unistd.h>

#include <condition_variable>
#include <list>
#include <optional>
#include <utility>

#include "core/backend/caller_arrays.hpp"
#include "core/base/threads.hpp"
#include "core/serving/batcher.hpp"
#include "core/serving/index.hpp"
#include "core/serving/request_queue.hpp"

namespace nearside {
namespace {

struct Job {
  std::shared_ptr<const Index> index;
  std::optional<CallerArrays> arrays;
  Search call;
  Selection selection;
  Completion done;

  std::optional<Masks> masks;
  std::exception_ptr failure;
};

/// A list, so that jobs move between lists with no allocation that could fail.
using Jobs = std::list<Job>;

/// Jobs that run together.
struct Pending {
  Batch batch;
  Jobs jobs;
};

/// Does a step of a job that has not failed yet.
template <typename Step>
void attempt(Job& job, Step step) noexcept {
  try {
    if (!job.failure) step();
  } catch (...) {
    job.failure = std::current_exception();
  }
}

/// Drops the job before it reports, so that a caller who then frees the index gets its memory back at once.
void finish(Jobs& jobs, Jobs::iterator job) {
  attempt(*job, [&] { job->arrays->finish(); });
  const Completion done = std::move(job->done);
  const std::exception_ptr failure = job->failure;
  jobs.erase(job);
  done(failure);
}

void serve(Pending& pending) {
  Jobs& jobs = pending.jobs;
  for (Job& job : jobs) attempt(job, [&] { job.arrays->begin(); });
  {
    const Snapshot engine = jobs.front().index->snapshot();
    for (Job& job : jobs) {
      attempt(job, [&] {
        job.call.options.check_deadline();
        job.call.masks = job.masks.emplace(job.selection, *engine, job.call.may_outlive_call()).span();
      });
      if (job.failure) pending.batch.remove(job.call);
    }
    pending.batch.run(*engine);
    for (Job& job : jobs) {
      if (job.call.queries.count > 0) attempt(job, [&] { pending.batch.deliver(*engine, job.call); });
    }
  }
  while (!jobs.empty()) finish(jobs, jobs.begin());
}

}  // namespace

class Dispatcher::Queue {
 public:
  void push(Jobs& one, size_t limit) {
    {
      const std::unique_lock lock = lock_briefly(mutex_);
      Jobs& jobs = queue_.join(one.front().index->engine(), nullptr, one.front().call, limit)->jobs;
      jobs.splice(jobs.end(), one);
    }
    changed_.notify_one();
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

  void run() {
    while (const std::shared_ptr<Pending> pending = take()) serve(*pending);
  }

 private:
  /// The oldest batch, or null once the queue is closed.
  std::shared_ptr<Pending> take() {
    std::unique_lock lock = lock_briefly(mutex_);
    changed_.wait(lock, [&] { return closed_ || queue_.waiting() > 0; });
    return queue_.pop();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  RequestQueue<Pending> queue_;
  bool closed_ = false;
};

Dispatcher::~Dispatcher() {
  if (queue_ && process_ == getpid()) queue_->close();
}

void Dispatcher::submit(std::shared_ptr<const Index> index, const Search& call, Selection selection, Completion done,
                        size_t queue_limit) {
  Jobs one(1);
  Job& job = one.front();
  job.index = std::move(index);
  CallOptions options = call.options;
  options.interrupt = nullptr;  // It ends with the submitting call.
  job.call = job.arrays.emplace(*job.index->backend(), options).search(call);
  job.arrays->hand_over();

  job.selection = std::move(selection);
  job.done = std::move(done);

  // The job may finish, and its callback free the index, before push() returns; hence the shared queue.
  running_queue()->push(one, queue_limit);
}

std::shared_ptr<Dispatcher::Queue> Dispatcher::running_queue() {
  const pid_t process = getpid();
  const std::unique_lock lock = lock_briefly(mutex_);
  if (process_ == process) return queue_;
  auto queue = std::make_shared<Queue>();
  start_thread([queue] { queue->run(); });
  queue_ = std::move(queue);
  process_ = process;
  return queue_;
}

}  // namespace nearside
