#include "core/dispatcher.hpp"

#include <unistd.h>

#include <condition_variable>
#include <list>
#include <optional>
#include <utility>

#include "core/batcher.hpp"
#include "core/caller_arrays.hpp"
#include "core/index.hpp"
#include "core/threads.hpp"

namespace nearside {
namespace {

struct Job {
  std::shared_ptr<const Index> index;
  std::optional<CallerArrays> arrays;
  Search call;
  Selection selection;
  Completion done;
  Clock::time_point since;
  bool mergeable = false;
  std::optional<Masks> masks;
  std::exception_ptr failure;
};

/// A list, so that jobs move between lists with no allocation that could fail.
using Jobs = std::list<Job>;

/// Does a step of a job that has not failed yet.
template <typename Step>
void attempt(Job& job, Step step) noexcept {
  try {
    if (!job.failure) step();
  } catch (...) {
    job.failure = std::current_exception();
  }
}

void answer(Jobs& jobs, const Engine& engine) {
  Batch batch;
  for (Job& job : jobs) {
    attempt(job, [&] {
      job.call.options.check_deadline();
      job.call.masks = job.masks.emplace(job.selection, engine).span();
      if (job.call.queries.count > 0) batch.add(job.call, job.since);
    });
  }
  batch.run(engine);
  for (Job& job : jobs) {
    if (job.call.queries.count > 0) attempt(job, [&] { batch.deliver(engine, job.call); });
  }
}

/// Answers all the jobs, or none if the first deadline passes before the index is free.
bool try_answer(Jobs& jobs) {
  Deadline first;
  for (const Job& job : jobs) {
    const Deadline& deadline = job.call.options.deadline;
    if (deadline && (!first || deadline < first)) first = deadline;
  }
  return jobs.front().index->try_read(first, [&](const Engine& engine) { answer(jobs, engine); });
}

/// Drops the job before it reports, so that a caller who then frees the index gets its memory back at once.
void finish(Jobs& jobs, Jobs::iterator job) {
  attempt(*job, [&] { job->arrays->finish(); });
  const Completion done = std::move(job->done);
  const std::exception_ptr failure = job->failure;
  jobs.erase(job);
  done(failure);
}

void serve(Jobs& jobs) {
  for (Job& job : jobs) attempt(job, [&] { job.arrays->begin(); });
  while (!jobs.empty()) {
    const bool answered = try_answer(jobs);
    for (auto next = jobs.begin(); next != jobs.end();) {
      const auto job = next++;
      if (!answered) attempt(*job, [&] { job->call.options.check_deadline(); });
      if (answered || job->failure) finish(jobs, job);
    }
  }
}

}  // namespace

class Dispatcher::Queue {
 public:
  void push(Jobs& one, size_t limit) {
    {
      const std::unique_lock lock = lock_briefly(mutex_);
      require_queue_room(one.front().index->backend()->accounts(), jobs_.size(), limit);
      jobs_.splice(jobs_.end(), one);
    }
    changed_.notify_one();
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

  void run() {
    for (Jobs jobs = take(); !jobs.empty(); jobs = take()) serve(jobs);
  }

 private:
  /// The oldest job and those that can share its batch, or none once the queue is closed.
  Jobs take() {
    std::unique_lock lock = lock_briefly(mutex_);
    changed_.wait(lock, [&] { return closed_ || !jobs_.empty(); });
    Jobs taken;
    if (jobs_.empty()) return taken;
    taken.splice(taken.end(), jobs_, jobs_.begin());
    const Job& oldest = taken.front();
    if (!oldest.mergeable) return taken;
    int64_t queries = oldest.call.queries.count;
    for (auto next = jobs_.begin(); next != jobs_.end();) {
      const auto job = next++;
      if (!job->mergeable || !can_share(oldest.index->engine(), oldest.call, job->call)) continue;
      queries += job->call.queries.count;
      if (queries > kMaxBatchQueries) break;
      taken.splice(taken.end(), jobs_, job);
    }
    return taken;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Jobs jobs_;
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
  job.mergeable = call.queries.count > 0 && can_merge(job.call);
  job.selection = std::move(selection);
  job.done = std::move(done);
  job.since = Clock::now();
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
