#include "core/store/block_pool.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "core/store/free_blocks.hpp"
#include "tests/core/spy_backend.hpp"

namespace nearside::test {
namespace {

struct Blocks {
  BlockPool pool;
  std::vector<std::pair<uint32_t, int>> stamps = {};  ///< Each block in use, and what was written to it.

  int& value(uint32_t block) const { return *reinterpret_cast<int*>(pool.address(block)); }
};

TEST(BlockPool, NeverHandsOutABlockThatACopyCanRead) {
  std::mt19937 random(1);
  Blocks now{{std::make_shared<SpyBackend>(), 64}};
  std::deque<Blocks> copies{now};
  for (int step = 0; step < 2000; ++step) {
    for (auto count = random() % 4; count > 0 && now.stamps.size() > 10; --count) {
      std::swap(now.stamps[random() % now.stamps.size()], now.stamps.back());
      now.pool.retire(now.stamps.back().first);
      now.stamps.pop_back();
    }
    const size_t count = now.stamps.size() < 30 ? random() % 4 : 0;
    now.pool.require_free(count, /*keep_spare=*/false);
    for (size_t i = 0; i < count; ++i) now.value(now.stamps.emplace_back(now.pool.take(), step).first) = step;
    if (random() % 4 == 0) now = copies.back();
    copies.push_back(now);
    if (copies.size() > 4) copies.erase(copies.begin() + static_cast<int>(random() % 4));
    for (const Blocks& copy : copies) {
      ASSERT_EQ(copy.pool.used(), copy.stamps.size());
      for (const auto& [block, stamp] : copy.stamps) ASSERT_EQ(copy.value(block), stamp) << step;
    }
  }
  EXPECT_LT(now.pool.capacity(), 100);
}

TEST(FreeBlocks, ComeOutLeastFirstWhetherUsedOrNot) {
  FreeBlocks free;
  free.add_unused(0, 4);
  for (const uint32_t block : {0, 1, 2}) EXPECT_EQ(free.take(), block);
  for (const uint32_t block : {2, 0}) free.give_back(block);
  free.add_unused(4, 6);
  EXPECT_EQ(free.size(), 5);
  for (const uint32_t block : {0, 2, 3, 4}) EXPECT_EQ(free.take(), block);
  free.clear();
  EXPECT_TRUE(free.empty());
  free.add_unused(3, 4);
  EXPECT_EQ(free.least(), 3);
  EXPECT_EQ(free.size(), 1);
}

TEST(BlockPool, ReusesABlockOnlyOnceQueuedSearchesHaveEnded) {
  const auto spy = std::make_shared<SpyBackend>();
  BlockPool pool(spy, 64);
  pool.reserve(1);
  pool.retire(pool.take());
  spy->busy = true;
  EXPECT_EQ(pool.offer(1, /*patient=*/false), 0);
  spy->busy = false;
  EXPECT_EQ(pool.offer(1, /*patient=*/false), 1);
}

}  // namespace
}  // namespace nearside::test
