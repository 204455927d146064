// What a group does while one member is held up or failing.
#include <atomic>
#include <future>
#include <thread>

#include "core/groups/group.hpp"
#include "tests/core/line.hpp"

namespace nearside::test {
namespace {

class TwoMembers : public testing::Test {
 protected:
  std::shared_ptr<Index> group(Group::Mode mode, const char* description = "Flat") const {
    const std::array<Destination, 2> both = {{{first}, {second}}};
    return distribute(*make_line(description, first->host(), 10), mode, both);
  }

  std::shared_ptr<SpyBackend> first = std::make_shared<SpyBackend>();
  std::shared_ptr<SpyBackend> second = std::make_shared<SpyBackend>();
};

TEST_F(TwoMembers, ASearchGoesToTheReplicaThatIsIdle) {
  const auto replicas = group(Group::Mode::replicas);
  std::promise<void> entered;
  std::promise<void> released;
  int others = 0;
  first->on_search = [&](const Search&) {
    entered.set_value();
    released.get_future().wait();
  };
  second->on_search = [&](const Search&) { ++others; };
  const std::jthread slow([&] { EXPECT_EQ(nearest(*replicas, 7, 1), Labels{7}); });
  entered.get_future().wait();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(nearest(*replicas, 2, 1), Labels{2});
  released.set_value();
  EXPECT_EQ(others, 3);
}

TEST_F(TwoMembers, ARemovalWritesNothingToTheShards) {
  const auto shards = group(Group::Mode::shards, "IDMap2,Flat");
  second->on_change = [] { fail(Status::out_of_memory, "no room"); };
  EXPECT_EQ(shards->remove(*range(1003, 1008)), 5);
  EXPECT_EQ(layer_of<Group>(*shards)->members()[1]->size(), 2);

  second->on_change = [] {};
  EXPECT_EQ(nearest(*shards, 6, 6), (Labels{1008, 1009, 1002, 1001, 1000, -1}));
  const int64_t id = 7;
  shards->add(rows_of({6}), &id, {});
  EXPECT_EQ(nearest(*shards, 6, 2), (Labels{7, 1008}));
  EXPECT_EQ(layer_of<Group>(*shards)->members()[1]->size(), 3);
}

TEST_F(TwoMembers, ASearchDoesNotWaitForAChangeThatOneMemberHoldsUp) {
  const auto shards = group(Group::Mode::shards);
  std::promise<void> entered;
  std::promise<void> released;
  std::atomic<bool> held = false;
  second->on_change = [&] {  // A search patches its tables, so it comes here too.
    if (held.exchange(true)) return;
    entered.set_value();
    released.get_future().wait();
  };
  const Labels ids = {0, 9};
  std::jthread writer([&] { shards->upsert(rows_of({20, 21}), ids.data(), {}); });
  entered.get_future().wait();
  EXPECT_EQ(nearest(*shards, 30, 2), (Labels{9, 8}));
  released.set_value();
  writer.join();
  EXPECT_EQ(nearest(*shards, 30, 2), (Labels{9, 0}));
}

TEST_F(TwoMembers, AMemberMayCompactItsKeysThroughItsOwnHandle) {
  const auto shards = group(Group::Mode::shards, "IDMap2,Flat");
  shards->remove(*range(1004, 1007));
  shards->engine().members()[1]->compact();
  shards->remove(*range(1008, 1009));
  const int64_t id = 1009;
  shards->upsert(rows_of({6}), &id, {});
  EXPECT_EQ(nearest(*shards, 6, 4), (Labels{1009, 1007, 1003, 1002}));
  EXPECT_EQ(nearest(*shards, 6, 3, {range(1003, 1009), {}}), (Labels{1007, 1003, -1}));
}

}  // namespace
}  // namespace nearside::test
