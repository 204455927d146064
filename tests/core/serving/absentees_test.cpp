// Which callers a batch waits for. The times are given, so nothing here depends on the clock.
#include "core/serving/absentees.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace nearside {
namespace {

using namespace std::chrono_literals;

/// A thread remembers how prompt it was, so tests of that start one of their own.
class Absence : public testing::Test {
 protected:
  /// Answers this thread in a batch of 100 us, and returns whether it was awaited when it came back after `pause`.
  bool call(Absentees& absentees, Clock::duration pause) {
    const Clock::time_point start = std::exchange(now, now + 100us);
    absentees.leave(absentees.dismiss(Absentees::is_prompt() ? 1 : 0, 0, start, now), now);
    now += pause;
    const bool awaited = absentees.are_awaited(now);
    if (absentees.arrive(now)) absentees.count_back();
    return awaited;
  }

  Clock::time_point now = Clock::time_point() + 1s;
  Absentees first;
  Absentees second;
};

TEST_F(Absence, OnlyAThreadThatKeepsComingBackAtOnceIsAwaited) {
  std::jthread([&] {
    for (int i = 0; i < 10; ++i) EXPECT_FALSE(call(first, 50us));
    for (int i = 0; i < 10; ++i) {
      EXPECT_EQ(call(first, 5us), i >= 3) << i;
      EXPECT_FALSE(first.are_awaited(now));
    }
    for (int i = 0; i < 10; ++i) EXPECT_EQ(call(first, 50us), i < 2) << i;
  }).join();
}

TEST_F(Absence, AThreadThatGoesOnToAnotherIndexIsNotPrompt) {
  std::jthread([&] {
    for (int i = 0; i < 10; ++i) call(first, 5us);
    for (int i = 0; i < 2; ++i) {
      first.leave(now + 1ms, now);
      EXPECT_FALSE(second.arrive(now));
    }
    EXPECT_FALSE(Absentees::is_prompt());
  }).join();
}

TEST_F(Absence, LastsAsLongAsTheBatchUpToALimit) {
  EXPECT_EQ(first.dismiss(2, 0, now - 90us, now), now + 90us);
  first.count_back();
  EXPECT_TRUE(first.are_awaited(now + 89us));
  EXPECT_FALSE(first.are_awaited(now + 90us));

  now += 1s;
  EXPECT_EQ(first.dismiss(1, 0, now - 1s, now), now + 400us);
  first.count_back();
  EXPECT_FALSE(first.are_awaited(now)) << "who stayed away from the earlier batch is forgotten";
}

TEST_F(Absence, ACrowdThatTakesLongerToComeBackThanItsBatchIsNotAwaited) {
  first.dismiss(64, 0, now - 100us, now);
  EXPECT_FALSE(first.are_awaited(now));
  first.dismiss(20, 44, now - 100us, now);
  EXPECT_FALSE(first.are_awaited(now));
  first.dismiss(64, 0, now - 300us, now);
  EXPECT_TRUE(first.are_awaited(now));
}

}  // namespace
}  // namespace nearside
