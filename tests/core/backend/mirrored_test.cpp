#include "core/backend/mirrored.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "tests/core/spy_backend.hpp"

namespace nearside::test {
namespace {

class Mirror : public testing::Test {
 protected:
  static constexpr size_t kItems = 20'000;

  Mirror() {
    array.allocate(spy, kItems, Purpose::rows);
    array.resize(kItems);
  }
  size_t replicas() const { return spy->accounts().usage(Pool::host).live / Mirrored<uint64_t>::bytes_for(kItems); }

  std::shared_ptr<SpyBackend> spy = std::make_shared<SpyBackend>();
  Mirrored<uint64_t> array;
};

TEST_F(Mirror, AnItemMayHaveSeveralValues) {
  constexpr size_t kWidth = 6;
  std::mt19937 random(1);
  std::vector<uint32_t> model;
  Mirrored<uint32_t> wide(kWidth);
  for (int step = 0; step < 40; ++step) {
    model.resize(model.size() + kWidth * (1 + random() % 90));
    wide.reserve(spy, model.size() / kWidth, Purpose::rows, /*ahead=*/true);
    wide.resize(model.size() / kWidth);
    for (size_t edits = size_t{1} << random() % 12; edits > 0; --edits) {
      const size_t at = random() % model.size();
      (&wide.edit(at / kWidth))[at % kWidth] = model[at] = static_cast<uint32_t>(random());
    }
    ASSERT_TRUE(std::equal(model.begin(), model.end(), Mirrored<uint32_t>(wide).resident(false).get())) << step;
  }
}

TEST_F(Mirror, EachReaderKeepsItsVersion) {
  std::mt19937_64 random(1);
  std::vector<uint64_t> model(kItems);
  std::deque<std::pair<Mirrored<uint64_t>::Resident, std::vector<uint64_t>>> readers;
  for (int step = 0; step < 200; ++step) {
    if (step % 5 == 0) model.resize(1 + random() % kItems);
    array.resize(model.size());
    for (size_t edits = size_t{1} << random() % 13; edits > 0; --edits) {
      const size_t at = random() % model.size();
      array.edit(at) = model[at] = random();
    }
    readers.emplace_back(array.resident(false), model);
    for (const auto& [resident, items] : readers)
      ASSERT_TRUE(std::equal(items.begin(), items.end(), resident.get())) << step;
    if (readers.size() > 2) readers.pop_front();
  }
  EXPECT_EQ(replicas(), 3);
}

TEST_F(Mirror, ASearchMaySkipVersionsOrGoBack) {
  std::mt19937_64 random(2);
  std::vector<uint64_t> model(kItems);
  std::deque<std::pair<Mirrored<uint64_t>, std::vector<uint64_t>>> snapshots;
  for (int step = 0; step < 400; ++step) {
    if (step % 3 == 0) model.resize(kItems - random() % 50);
    array.resize(model.size());
    for (size_t edits = size_t{1} << random() % 7; edits > 0; --edits) {
      const size_t at = model.size() - 1 - random() % (edits % 2 == 0 ? 100 : model.size());  // Some, again and again.
      array.edit(at) = model[at] = random();
    }
    snapshots.emplace_front(array, model);
    if (snapshots.size() > 6) snapshots.pop_back();
    if (random() % 2 == 0) continue;
    const auto& [snapshot, items] = snapshots[random() % 4 == 0 ? random() % snapshots.size() : 0];
    ASSERT_TRUE(std::equal(items.begin(), items.end(), snapshot.resident(false).get())) << step;
  }
}

TEST_F(Mirror, PatchesAnIdleReplicaAndRecoversFromAFailedPatch) {
  const uint64_t* first = array.resident(false).get();
  array.edit(7) = 1;
  spy->on_change = [] { fail(Status::device_fault, "the patch fails"); };
  EXPECT_THROW(array.resident(false), Error);
  int uploads = 0;
  spy->on_change = [&] { ++uploads; };
  for (int i = 0; i < 3; ++i) EXPECT_EQ(array.resident(false).get()[7], 1);
  EXPECT_EQ(array.resident(false).get(), first);
  EXPECT_EQ(uploads, 1);
}

TEST_F(Mirror, LeavesAReplicaAloneWhileQueuedSearchesMayReadIt) {
  const uint64_t* queued = array.resident(/*outlives_call=*/true).get();
  spy->busy = true;
  array.edit(7) = 1;
  EXPECT_EQ(array.resident(false).get()[7], 1);
  EXPECT_EQ(queued[7], 0);
}

}  // namespace
}  // namespace nearside::test
