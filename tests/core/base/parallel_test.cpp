#include "core/base/parallel.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

namespace nearside {
namespace {

using testing::Each;
using testing::ExitedWithCode;

bool runs_each_once(int64_t count) {
  std::vector<int> runs(count);
  parallel_for(count, [&](int64_t i) { ++runs[i]; });
  return runs == std::vector<int>(count, 1);
}

/// Each task waits for all the others, so this returns only if every worker joins.
void meet_on_every_thread() {
  std::atomic<int> arrived = 0;
  parallel_for(parallel_width(), [&](int64_t) {
    ++arrived;
    while (arrived < parallel_width()) std::this_thread::yield();
  });
}

size_t threads_used(int width) {
  std::mutex mutex;
  std::set<std::thread::id> seen;
  const auto task = [&](int64_t) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    const std::lock_guard lock(mutex);
    seen.insert(std::this_thread::get_id());
  };
  parallel_for(100, task, width);
  return seen.size();
}

TEST(Parallel, RunsEachTaskOnce) {
  for (const int64_t count : {0, 1, 2, 3, 1000}) EXPECT_TRUE(runs_each_once(count)) << count;
}

TEST(Parallel, WakesWorkersThatSleep) {
  for (int round = 0; round < 20; ++round) {
    meet_on_every_thread();
    std::this_thread::sleep_for(std::chrono::microseconds(20 * round));
  }
  EXPECT_TRUE(runs_each_once(100));
}

TEST(Parallel, UsesAtMostWidthThreads) {
  for (const int width : {1, 2, 3}) EXPECT_LE(threads_used(width), width);
}

TEST(Parallel, ThrowsWhatATaskThrewAndGoesOn) {
  for (int round = 0; round < 200; ++round) {
    const auto task = [&](int64_t i) {
      if (i >= round) throw std::range_error("from a task");
    };
    EXPECT_THROW(parallel_for(200, task), std::range_error);
  }
  EXPECT_TRUE(runs_each_once(100));
}

TEST(Parallel, ServesNestedCallsFromManyThreads) {
  std::vector<std::atomic<int>> good(8);
  std::vector<std::thread> callers;
  callers.reserve(good.size());
  for (std::atomic<int>& count : good) {
    callers.emplace_back([&] {
      for (int round = 0; round < 200; ++round) parallel_for(5, [&](int64_t) { count += runs_each_once(7) ? 1 : 0; });
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_THAT(std::vector<int>(good.begin(), good.end()), Each(1000));
}

TEST(Parallel, DoesNotWaitForBusyWorkers) {
  std::atomic<int> held = 0;
  std::atomic<bool> released = false;
  std::thread holder([&] {
    parallel_for(parallel_width(), [&](int64_t) {
      ++held;
      while (!released) std::this_thread::yield();
    });
  });
  while (held < parallel_width()) std::this_thread::yield();
  EXPECT_EQ(threads_used(parallel_width()), 1);
  released = true;
  holder.join();
}

TEST(ParallelDeathTest, AForkedChildGetsWorkersOfItsOwn) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer does not allow threads after a fork";
#endif
  GTEST_FLAG_SET(death_test_style, "fast");
  meet_on_every_thread();
  EXPECT_EXIT((meet_on_every_thread(), std::_Exit(0)), ExitedWithCode(0), "");
  meet_on_every_thread();
}

TEST(ParallelDeathTest, ServesExitHandlers) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [] {
    std::atexit([] { std::_Exit(runs_each_once(100) ? 0 : 1); });
    meet_on_every_thread();
    std::exit(2);
  };
  EXPECT_EXIT(program(), ExitedWithCode(0), "");
}

TEST(ParallelDeathTest, WorksAloneUntilThreadsCanStart) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto set_stack_size = [](size_t bytes) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, bytes);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
  };
  const auto program = [&] {
    set_stack_size(size_t{1} << 60);
    const bool alone = threads_used(parallel_width()) == 1;
    set_stack_size(size_t{8} << 20);
    meet_on_every_thread();
    std::_Exit(alone ? 0 : 1);
  };
  EXPECT_EXIT(program(), ExitedWithCode(0), "");
}

}  // namespace
}  // namespace nearside
