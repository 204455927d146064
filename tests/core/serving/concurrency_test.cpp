// The lock, snapshots, the batcher and the dispatcher. Searches are held inside the back end, so no test depends on
// timing.
#include <atomic>
#include <cfloat>
#include <cmath>
#include <deque>
#include <future>
#include <string>
#include <thread>

#include "core/files/records.hpp"
#include "tests/core/line.hpp"

namespace nearside::test {
namespace {

using namespace std::chrono_literals;
using testing::AnyOf;
using testing::Each;
using testing::ElementsAre;
using testing::Eq;
using testing::UnorderedElementsAre;

/// The limit only turns a hang into a failure.
void await(const std::function<bool()>& condition) {
  const auto limit = Clock::now() + 60s;
  while (!condition() && Clock::now() < limit) std::this_thread::sleep_for(100us);
  EXPECT_TRUE(condition());
}

/// Threads that queue for a lock in a known order, and note when they get it.
class Lock : public testing::Test {
 protected:
  void queue(
      char name, bool writer, const std::function<void()>& hold = [] {}) {
    const size_t before = lock.waiting();
    threads.emplace_back([=, this] {
      writer ? lock.try_lock_until({}) : lock.try_lock_shared_until({});
      {
        const std::lock_guard guard(mutex);
        order += name;
      }
      hold();
      writer ? lock.unlock() : lock.unlock_shared();
    });
    await([&] { return lock.waiting() == before + 1; });
  }

  std::string finish() {
    threads.clear();
    return order;
  }

  RwLock lock;
  std::mutex mutex;
  std::string order;
  std::vector<std::jthread> threads;
};

TEST_F(Lock, AdmitsManyReadersOrOneWriter) {
  ASSERT_TRUE(lock.try_lock_shared_until(Clock::now()));
  ASSERT_TRUE(lock.try_lock_shared_until(Clock::now()));
  lock.unlock_shared();
  EXPECT_FALSE(lock.try_lock_until(Clock::now()));
  lock.unlock_shared();
  ASSERT_TRUE(lock.try_lock_until(Clock::now()));
  EXPECT_FALSE(lock.try_lock_until(Clock::now()));
  EXPECT_FALSE(lock.try_lock_shared_until(Clock::now()));
  EXPECT_EQ(lock.waiting(), 0U);
  lock.unlock();
  EXPECT_TRUE(lock.try_lock_until(Clock::now()));
}

TEST_F(Lock, ReadersCannotStarveAWriter) {
  lock.try_lock_shared_until({});
  queue('W', true);
  queue('r', false);
  queue('r', false);
  lock.unlock_shared();
  EXPECT_EQ(finish(), "Wrr");
}

TEST_F(Lock, WritersCannotStarveReadersAndGoInTurn) {
  std::atomic<int> reading = 0;
  const auto meet = [&] {
    ++reading;
    await([&] { return reading == 2; });
  };
  lock.try_lock_until({});
  queue('A', true);
  queue('r', false, meet);
  queue('B', true);
  queue('r', false, meet);
  queue('C', true);
  lock.unlock();
  EXPECT_EQ(finish(), "rrABC");
}

TEST_F(Lock, AWriterThatGivesUpLetsInTheReadersBehindIt) {
  lock.try_lock_shared_until({});
  std::atomic<bool> gave_up = false;
  const std::jthread writer([&] { gave_up = !lock.try_lock_until(Clock::now() + 50ms); });
  await([&] { return gave_up || lock.waiting() == 1; });
  EXPECT_TRUE(lock.try_lock_shared_until(Clock::now() + 60s));
  await([&] { return gave_up.load(); });
}

TEST(Event, WakesEverySleeper) {
  Event event;
  EXPECT_FALSE(event.wait(Clock::now() + 1ms));
  std::atomic<int> started = 0;
  std::atomic<int> woken = 0;
  std::vector<std::jthread> threads(50);  // Three levels of the tree.
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      ++started;
      woken += event.wait() ? 1 : 0;
    });
  }
  await([&] { return started == 50; });
  event.nudge();
  EXPECT_EQ(woken, 0);
  event.set();
  await([&] { return woken == 50; });
}

/// An index of the numbers 0 to 99. A search for kHold stays in the back end until release(); one for kPoison fails.
class HeldIndex : public testing::Test {
 protected:
  static constexpr float kHold = -1;
  static constexpr float kPoison = -2;

  struct Caller : Query {
    using Query::Query;
    std::promise<Status> outcome;
    Status status() { return outcome.get_future().get(); }
  };

  HeldIndex() {
    spy->on_search = [this](const Search& search) {
      const std::span points(static_cast<const float*>(search.queries.data), static_cast<size_t>(search.queries.count));
      if (points[0] == kHold) {
        ++held;
        gate.wait();
        return;
      }
      const std::lock_guard guard(mutex);
      batches.push_back(search.queries.count);
      searcher = std::this_thread::get_id();
      if (std::ranges::count(points, kPoison) > 0) fail(Status::over_budget, "poisoned");
    };
  }

  void TearDown() override {
    release();
    threads.clear();
    await([&] { return reported == submitted; });
  }

  Caller& caller(std::vector<float> points, int64_t k) { return callers.emplace_back(std::move(points), k); }

  Caller& start(Caller& who) {
    threads.emplace_back([&] { who.outcome.set_value(status_of([&] { index->search(who.call, who.selection); })); });
    return who;
  }

  /// Returns once the call is waiting.
  Caller& queue(Caller& who) {
    const size_t before = index->waiting();
    start(who);
    await([&] { return index->waiting() == before + 1; });
    return who;
  }

  Caller& submit(Caller& who) {
    index->submit(who.call, who.selection, [&](const std::exception_ptr& failure) {
      who.outcome.set_value(failure ? status_of([&] { std::rethrow_exception(failure); }) : Status::ok);
      ++reported;
    });
    ++submitted;
    return who;
  }

  void fill_slots() {
    start(caller({kHold}, 1));
    start(caller({kHold}, 1));
    await([&] { return held == 2; });
  }

  void hold_dispatcher() {
    submit(caller({kHold}, 1));
    await([&] { return held == 1; });
  }

  void release() { gate.set(); }
  uint64_t counted(Counter counter) const { return spy->accounts().read(counter); }

  std::shared_ptr<SpyBackend> spy = std::make_shared<SpyBackend>();
  std::shared_ptr<Index> index = make_line("Flat", spy, 100);
  Event gate;
  std::atomic<int> held = 0;
  std::atomic<int> reported = 0;
  int submitted = 0;
  std::mutex mutex;
  std::vector<int64_t> batches;  ///< The queries in each search that was not held.
  std::thread::id searcher;
  std::deque<Caller> callers;
  std::vector<std::jthread> threads;
};

using Batching = HeldIndex;

TEST_F(Batching, ALoneCallerSearchesOnItsOwnThreadAndWaitsForNobody) {
  EXPECT_THAT(nearest(*index, 7, 1), ElementsAre(7));
  EXPECT_EQ(searcher, std::this_thread::get_id());
  start(caller({kHold}, 1));
  await([&] { return held == 1; });
  EXPECT_THAT(nearest(*index, 8, 1), ElementsAre(8));
  EXPECT_EQ(counted(Counter::queued_ns), 0U);
  EXPECT_EQ(counted(Counter::merged_calls), 0U);
}

TEST_F(Batching, WhatQueuesIsTheNextBatchWhateverItsKAndFilters) {
  Caller& plain = caller({10.1F, 20.1F}, 2);
  Caller& selected = caller({0}, 3);
  selected.selection.selector = range(50, 52);
  Caller& filtered = caller({0, 30, 99}, 1);
  filtered.selection.filters = {index->prepare(*range(5, 9)), nullptr, index->prepare(*range(5, 9))};
  filtered.call.distances = nullptr;
  Caller& strided = caller({40, 0, 60, 0}, 1);
  strided.call.queries.count = 2;
  strided.call.queries.stride = 2 * sizeof(float);
  fill_slots();
  for (Caller* who : {&plain, &selected, &filtered, &strided}) queue(*who);
  release();
  for (Caller* who : {&plain, &selected, &filtered, &strided}) EXPECT_EQ(who->status(), Status::ok);

  EXPECT_THAT(batches, ElementsAre(8));
  EXPECT_THAT(plain.labels, ElementsAre(10, 11, 20, 21));
  EXPECT_THAT(selected.labels, ElementsAre(50, 51, -1));
  EXPECT_THAT(selected.distances, ElementsAre(2500, 2601, FLT_MAX));
  EXPECT_THAT(filtered.labels, ElementsAre(5, 30, 8));
  EXPECT_THAT(strided.labels, ElementsAre(40, 60, -2, -2));
  EXPECT_EQ(counted(Counter::merged_calls), 4U);
  EXPECT_EQ(counted(Counter::largest_batch), 4U);
  EXPECT_GT(counted(Counter::queued_ns), 0U);
}

TEST_F(Batching, ASmallKDoesNotPayForALargeOne) {
  fill_slots();
  Caller& small = queue(caller({3}, 1));
  Caller& large = queue(caller({0, 0}, 100));
  Caller& other_small = queue(caller({4, 5}, 32));
  release();
  for (Caller* who : {&small, &large, &other_small}) EXPECT_EQ(who->status(), Status::ok);
  EXPECT_THAT(batches, UnorderedElementsAre(3, 2));
  EXPECT_EQ(large.labels.back(), 99);
}

TEST_F(Batching, AFullBatchStartsAnother) {
  fill_slots();
  for (int i = 0; i < 9; ++i) queue(caller(std::vector<float>(kMaxMergedQueries, 6), 1));
  release();
  threads.clear();
  EXPECT_THAT(batches, UnorderedElementsAre(kMaxBatchQueries, kMaxMergedQueries));
  for (size_t i = 2; i < callers.size(); ++i) EXPECT_THAT(callers[i].labels, Each(6));
}

TEST_F(Batching, CallsThatCannotMergeDoNotQueue) {
  Caller& large = caller(std::vector<float>(kMaxMergedQueries + 1, 9), 1);
  Caller& on_stream = caller({9}, 1);
  on_stream.call.options.stream = nullptr;
  Caller& on_device = caller({9}, 1);
  spy->device_array = on_device.labels.data();
  fill_slots();
  for (Caller* who : {&large, &on_stream, &on_device}) {
    EXPECT_EQ(start(*who).status(), Status::ok);
    EXPECT_THAT(who->labels, Each(9));
  }
}

TEST_F(Batching, AFullQueueIsBusyUntilItDrains) {
  index->set_queue_limit(2);
  fill_slots();
  Caller& first = queue(caller({1}, 1));
  Caller& second = queue(caller({2}, 1));
  EXPECT_EQ(start(caller({3}, 1)).status(), Status::busy);
  EXPECT_EQ(counted(Counter::refused_calls), 1U);
  release();
  EXPECT_EQ(first.status(), Status::ok);
  EXPECT_EQ(second.status(), Status::ok);
  EXPECT_THAT(nearest(*index, 3, 1), ElementsAre(3));
}

TEST_F(Batching, AFailureReachesOnlyTheCallerWhoCausesIt) {
  fill_slots();
  Caller& before = queue(caller({1}, 1));
  Caller& poisoned = queue(caller({kPoison}, 1));
  Caller& after = queue(caller({NAN, 2}, 1));
  release();
  EXPECT_EQ(before.status(), Status::ok);
  EXPECT_EQ(poisoned.status(), Status::over_budget);
  EXPECT_EQ(after.status(), Status::ok);
  EXPECT_THAT(before.labels, ElementsAre(1));
  EXPECT_THAT(after.labels, ElementsAre(-1, 2));
}

TEST_F(Batching, ACallLeavesItsBatchAtItsDeadline) {
  fill_slots();
  Caller& patient = queue(caller({1}, 1));
  Caller& hasty = caller({2, 3}, 1);
  hasty.call.options.deadline = Clock::now() + 20ms;
  EXPECT_EQ(start(hasty).status(), Status::deadline_passed);
  EXPECT_EQ(index->waiting(), 1U);
  release();
  EXPECT_EQ(patient.status(), Status::ok);
  EXPECT_THAT(batches, ElementsAre(1));
}

TEST_F(Batching, ABatchOutlivesTheDeadlineOfItsLeader) {
  fill_slots();
  Caller& leader = caller({1}, 1);
  const auto deadline = Clock::now() + 100ms;
  leader.call.options.deadline = deadline;
  start(leader);
  await([&] { return index->waiting() == 1 || has_passed(deadline); });
  Caller& second = start(caller({2}, 1));
  Caller& third = start(caller({3}, 1));
  EXPECT_EQ(leader.status(), Status::deadline_passed);
  await([&] { return index->waiting() == 2; });
  release();
  EXPECT_EQ(second.status(), Status::ok);
  EXPECT_EQ(third.status(), Status::ok);
  EXPECT_THAT(batches, ElementsAre(2));
  EXPECT_THAT(third.labels, ElementsAre(3));
}

TEST_F(Batching, ACallSeesAChangeThatReturnedBeforeItBeganWhateverBatchItJoins) {
  fill_slots();
  Caller& earlier = caller({500}, 1);
  earlier.selection.selector = range(0, 200);
  queue(earlier);
  Caller& unfiltered = queue(caller({500}, 1));
  index->add(rows_of({500}), nullptr, {});
  Caller& later = queue(caller({500}, 2));
  release();
  threads.clear();
  EXPECT_THAT(earlier.labels, ElementsAre(99));
  EXPECT_THAT(unfiltered.labels, ElementsAre(AnyOf(99, 100)));
  EXPECT_THAT(later.labels, ElementsAre(100, 99));
}

TEST_F(Batching, DeadlinesAtAnyMomentLoseNoCallerAndNoSlot) {
  spy->on_search = [](const Search&) { std::this_thread::sleep_for(50us); };
  for (int thread = 0; thread < 12; ++thread) {
    threads.emplace_back([this, thread] {
      for (int i = 0; i < 200; ++i) {
        Query query({static_cast<float>(thread)}, 1 + i % 40);
        if (thread % 3 != 0) query.call.options.deadline = Clock::now() + 2us * i;
        const Status status = status_of([&] { index->search(query.call, {}); });
        ASSERT_THAT(status, AnyOf(Eq(Status::ok), Eq(thread % 3 != 0 ? Status::deadline_passed : Status::ok)));
        ASSERT_TRUE(status != Status::ok || query.labels[0] == thread);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(index->waiting(), 0U);
  spy->on_search = [this](const Search&) {
    ++held;
    gate.wait();
  };
  fill_slots();
}

// Such callers are awaited, so groups also take calls after they have their slots.
TEST_F(Batching, CallersWithNoPauseGetTheirOwnAnswersAndNeverFindTheQueueFull) {
  constexpr int kThreads = 6;
  spy->on_search = [](const Search&) { std::this_thread::sleep_for(200us); };
  index->set_queue_limit(kThreads - 1);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([this, thread] {
      Query query({static_cast<float>(thread)}, thread == 0 ? 40 : 1);
      for (int i = 0; i < 300; ++i) {
        query.labels[0] = -1;
        ASSERT_EQ(status_of([&] { index->search(query.call, {}); }), Status::ok);
        ASSERT_EQ(query.labels[0], thread);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(index->waiting(), 0U);
  EXPECT_GT(counted(Counter::merged_calls), 0U);
}

using Snapshots = HeldIndex;

TEST_F(Snapshots, ChangesAndMergesEndWhileASearchIsHeldUp) {
  Caller& slow = start(caller({kHold}, 2));
  await([&] { return held == 1; });
  for (int round = 0; round < 5; ++round) {
    index->add(rows_of(counting(1000.0F, 300)), nullptr, {});
    EXPECT_EQ(index->remove(*range(0, 300)), 300);
  }
  EXPECT_GT(index->statistics().merges, 0);
  release();
  EXPECT_EQ(slow.status(), Status::ok);
  EXPECT_THAT(slow.distances, ElementsAre(1, 4));
}

TEST_F(Snapshots, ASearchEndsWhileOneWriteIsHeldUpAndAnotherIsQueued) {
  const std::vector<float> row{500};
  const int64_t id = 7;
  threads.emplace_back([&] {
    index->change({}, [&](Engine& engine) {
      engine.upsert(rows_of(row), {&id, 1}, {});
      ++held;
      gate.wait();
    });
  });
  await([&] { return held == 1; });
  EXPECT_EQ(status_of([&] { index->add(rows_of(row), nullptr, {{}, Clock::now() + 1ms}); }), Status::deadline_passed);
  threads.emplace_back([&] { index->add(rows_of(row), nullptr, {}); });
  await([&] { return index->waiting() == 1; });
  EXPECT_THAT(nearest(*index, 7, 1), ElementsAre(7));
  EXPECT_THAT(nearest(*index, 500, 1), ElementsAre(99));
  release();
  threads.clear();
  EXPECT_THAT(nearest(*index, 500, 2), ElementsAre(7, 100));
}

TEST_F(Snapshots, AWriteAndASearchEndWhileASaveIsHeldUp) {
  const auto save = [&](const std::function<void()>& hold) {
    std::vector<std::byte> file;
    Output output(
        [&](std::span<const std::byte> bytes) {
          if (file.empty()) hold();
          file.insert(file.end(), bytes.begin(), bytes.end());
        },
        {});
    write_index(output, *index, Holds::floats);
    return file;
  };
  const std::vector<std::byte> before = save([] {});
  auto slow = std::async(std::launch::async, save, [&] {
    ++held;
    gate.wait();
  });
  await([&] { return held == 1; });
  index->remove(*range(0, 50));
  index->add(rows_of({500}), nullptr, {});
  EXPECT_THAT(nearest(*index, 500, 1), ElementsAre(50));
  release();
  EXPECT_EQ(slow.get(), before);
}

using Submitting = HeldIndex;

TEST_F(Submitting, MergesWhatQueuesAndKeepsFailuresApart) {
  hold_dispatcher();
  Caller& first = submit(caller({1.1F}, 2));
  Caller& large = submit(caller(std::vector<float>(40, 9), 1));
  Caller& selected = caller({0}, 1);
  selected.selection.selector = range(70, 80);
  submit(selected);
  Caller& late = caller({4}, 1);
  late.call.options.deadline = Clock::now();
  submit(late);
  Caller& poisoned = submit(caller({kPoison}, 64));
  Caller& beside_poison = submit(caller({5}, 64));
  Caller& empty = submit(caller({}, 1));
  release();

  for (Caller* who : {&first, &large, &selected, &beside_poison, &empty}) EXPECT_EQ(who->status(), Status::ok);
  EXPECT_EQ(late.status(), Status::deadline_passed);
  EXPECT_EQ(poisoned.status(), Status::over_budget);
  EXPECT_THAT(batches, ElementsAre(2, 40, 2, 1, 1));
  EXPECT_THAT(first.labels, ElementsAre(1, 2));
  EXPECT_THAT(large.labels, Each(9));
  EXPECT_THAT(selected.labels, ElementsAre(70));
  EXPECT_EQ(beside_poison.labels[0], 5);
}

TEST_F(Submitting, AFullQueueIsBusyAndNeverReports) {
  index->set_queue_limit(1);
  hold_dispatcher();
  Caller& queued = submit(caller({1}, 1));
  EXPECT_EQ(status_of([&] { submit(caller({2}, 1)); }), Status::busy);
  release();
  EXPECT_EQ(queued.status(), Status::ok);
  EXPECT_EQ(submit(caller({3}, 1)).status(), Status::ok);
  EXPECT_THAT(batches, ElementsAre(1, 1));
}

TEST_F(Submitting, ASearchEndsWhileAChangeHoldsTheIndex) {
  Caller& who = caller({2}, 1);
  index->write([&](Engine&) { EXPECT_EQ(submit(who).status(), Status::ok); });
  EXPECT_THAT(who.labels, ElementsAre(2));
}

TEST_F(Submitting, SearchesOutliveTheIndexWhoseMemoryGoesBeforeTheLastReport) {
  hold_dispatcher();
  Caller& queued = submit(caller({42}, 1));
  index.reset();
  release();
  EXPECT_EQ(queued.status(), Status::ok);
  EXPECT_THAT(queued.labels, ElementsAre(42));
  EXPECT_EQ(spy->accounts().usage(Pool::host).live, 0U);
}

TEST_F(Submitting, ACompletionMayChangeTheIndex) {
  Caller& who = caller({1}, 1);
  Index& self = *index;
  self.submit(who.call, {}, [&](const std::exception_ptr&) {
    who.outcome.set_value(status_of([&] { self.remove(*range(0, 10)); }));
    ++reported;
  });
  ++submitted;
  EXPECT_EQ(who.status(), Status::ok);
  EXPECT_EQ(index->size(), 90);
}

}  // namespace
}  // namespace nearside::test
