#include "core/ids/row_ids.hpp"

#include <gtest/gtest.h>

#include <random>

#include "tests/core/spy_backend.hpp"

namespace nearside {
namespace {

using Numbers = std::vector<int64_t>;

TEST(RowKeys, RanksAndMasksMatchAListOfTheLiveKeys) {
  const auto backend = cpu::make_backend(std::make_shared<Accounts>());
  std::mt19937 random(1);
  RowKeys keys;
  Numbers live;
  for (int step = 0; step < 120; ++step) {
    const auto added = static_cast<int64_t>(1 + random() % 200);
    std::ranges::copy(run_of(keys.end(), added), std::back_inserter(live));
    keys.reserve(backend, keys.end() + added, /*eager=*/true);
    keys.append(added);
    Numbers gone;
    const auto one_in = std::array{1U, 2U, 10U, 50U, 50U, 1000U}[step % 60 == 30 ? 0 : 1 + random() % 5];
    std::ranges::copy_if(live, std::back_inserter(gone), [&](int64_t) { return random() % one_in == 0; });
    std::erase_if(live, [&](int64_t key) { return std::ranges::binary_search(gone, key); });
    keys.erase(gone);
    if (step % 25 == 24) {
      keys.compact();
      live = run_of(0, std::ssize(live));
    }

    ASSERT_EQ(keys.keys_from(0, keys.size()), live);
    ASSERT_EQ(members_of(keys.live_mask()), live);
    const auto resident = keys.resident(false);
    std::vector<uint32_t> positions(mask_words(keys.size()));
    Numbers picked;
    for (int64_t i = 0; i < keys.size(); ++i) {
      ASSERT_EQ(keys.key_at(i), live[i]);
      ASSERT_EQ(keys.position_of(live[i]), i);
      ASSERT_EQ((KeyLabels{nullptr, resident.get()}(static_cast<uint32_t>(live[i]))), i);
      if (random() % 2 == 0) continue;
      positions[i / 32] |= 1U << i % 32;
      picked.push_back(live[i]);
    }
    const std::vector<uint32_t> mask = keys.mask_of_keys(positions);
    ASSERT_EQ(members_of(mask), picked);
    ASSERT_EQ(keys.mask_of_positions(mask.data()), positions);
  }
}

/// The ids in order, beside the table that is to follow them.
struct ModelledIds {
  RowIds ids;
  Numbers model = {};

  void check(int64_t span) const {
    ASSERT_EQ(ids.ids_from(0, ids.size()), model);
    const Numbers found = ids.find(run_of(0, span));
    for (int64_t id = 0; id < span; ++id) {
      const auto last = std::find(model.rbegin(), model.rend(), id);
      ASSERT_EQ(found[id], last == model.rend() ? kNotFound : ids.keys().key_at(model.rend() - last - 1)) << id;
    }
  }
};

TEST(RowIds, FollowAPlainArrayThroughChangesAndRollbacks) {
  constexpr int64_t kSpan = 150;
  const auto accounts = std::make_shared<Accounts>();
  std::mt19937 random(2);
  ModelledIds now{RowIds(cpu::make_backend(accounts))};
  ModelledIds published = now;
  for (int step = 0; step < 500; ++step) {
    Numbers some(1 + random() % 12);
    std::ranges::generate(some, [&] { return static_cast<int64_t>(random() % kSpan); });
    if (const auto kind = random() % 8; kind < 4) {
      if (step < 10) some = run_of(now.ids.size(), std::ssize(some));
      now.ids.append(std::ssize(some), some);
      now.model.insert(now.model.end(), some.begin(), some.end());
    } else if (kind < 7) {
      const BatchSelector selector(some);
      const Numbers keys = now.ids.select(selector);
      ASSERT_EQ(keys.size(), std::erase_if(now.model, [&](int64_t id) { return selector.contains(id); }));
      if (!keys.empty()) now.ids.erase(keys, IdPolicy::keep_ids);
    } else {
      now.ids.compact();
      if (step % 2 == 0) now.ids.trim();
    }
    ASSERT_NO_FATAL_FAILURE(published.check(kSpan)) << step;
    random() % 5 == 0 ? now = published : published = now;
    // With no room for the table, a look-up reads every id.
    if (step % 3 == 0) accounts->set_budget(Pool::host, accounts->usage(Pool::host).live);
    ASSERT_NO_FATAL_FAILURE(now.check(kSpan)) << step;
    accounts->set_budget(Pool::host, kUnlimited);
    for (const int64_t id : now.ids.unused(3)) ASSERT_EQ(std::ranges::count(now.model, id), 0);
  }
}

TEST(RowIds, SmallAddsShareOneUploadAndEachSearchFindsItsOwnIds) {
  const auto spy = std::make_shared<test::SpyBackend>();
  const auto on_device = [](const RowIds& ids) {
    Search search;
    search.label_kind = Labels::ids;
    const auto names = ids.label(search);
    return Numbers(search.naming.ids, search.naming.ids + ids.size());
  };
  RowIds ids(spy, /*always_stored=*/true);
  ids.reserve(2'000);
  int uploads = 0;
  spy->on_change = [&] { ++uploads; };
  for (const int64_t id : run_of(10, 5)) ids.append(1, Numbers{id});
  const RowIds published = ids;
  ids.append(1, Numbers{15});
  EXPECT_EQ(on_device(published), run_of(10, 5));
  EXPECT_EQ(on_device(published), run_of(10, 5));
  EXPECT_EQ(uploads, 1);

  ids.append(1'000, run_of(16, 1'000));
  EXPECT_EQ(uploads, 2);
  EXPECT_EQ(on_device(ids), run_of(10, 1'006));
  EXPECT_EQ(uploads, 2);
  ids = published;
  ids.append(1, Numbers{7});
  EXPECT_EQ(on_device(ids), (Numbers{10, 11, 12, 13, 14, 7}));
}

TEST(RowIds, AnUpsertKeepsTheLastRowOfEachIdAndDropsTheOthers) {
  RowIds ids(cpu::make_backend(std::make_shared<Accounts>()));
  ids.append(5, Numbers{7, 8, 7, 9, 7});
  const RowIds::Upsert plan = ids.plan_upsert(Numbers{3, 7, 9, 4});
  EXPECT_EQ(plan.keys, (Numbers{5, 4, 3, 6}));
  EXPECT_EQ(plan.new_ids, (Numbers{3, 4}));
  EXPECT_EQ(plan.older_keys, (Numbers{0, 2}));
}

}  // namespace
}  // namespace nearside
