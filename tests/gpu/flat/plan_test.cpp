// Launch planning is host arithmetic, so it is tested here for cards that are not at hand.
#include "gpu/flat/plan.hpp"

#include <gtest/gtest.h>

#include <array>

#include "gpu/flat/workspace.hpp"
#include "tests/support/datasets.hpp"

namespace nearside::gpu {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr Card kH100{132, 227 * size_t{1024}, MainLoop::hopper};
constexpr std::array kCards{kH100, Card{108, 163 * size_t{1024}, MainLoop::portable},
                            Card{58, 99 * size_t{1024}, MainLoop::portable},
                            Card{7, 99 * size_t{1024}, MainLoop::portable}};

SearchShape from_host(uint32_t rows, int dim, int64_t queries, uint32_t k) {
  return {Geometry::of(dim), rows, queries, k, sizeof(float) * dim, size_t{12} * k};
}

size_t bytes_of(const SearchShape& shape, const SearchPlan& plan) { return Workspace(shape, plan, nullptr).bytes; }

/// Calls check(shape, card) on seeded shapes of every order of magnitude.
template <typename Check>
void on_many_shapes(Check check) {
  support::Random random(1);
  const auto up_to = [&](int bits) { return 1 + random.below(int64_t{1} << random.below(bits + 1)); };
  for (int i = 0; i < 20'000 && !testing::Test::HasFailure(); ++i) {
    const auto rows = static_cast<uint32_t>(up_to(31));
    const auto k = static_cast<uint32_t>(std::min<int64_t>(up_to(20), rows));
    const SearchShape shape = from_host(rows, static_cast<int>(up_to(16)), up_to(24), k);
    SCOPED_TRACE(testing::Message() << rows << " x " << shape.geometry.dim << ", " << shape.queries << ", k " << k);
    check(shape, kCards.at(i % kCards.size()));
  }
}

TEST(Plan, PicksThePathByTheSizeOfTheJob) {
  const auto path = [](const SearchShape& shape) { return plan_search(shape, kH100, 1024 * kMiB).path; };
  EXPECT_EQ(path(from_host(1'000'000, 128, 1, 10)), Path::few);
  EXPECT_EQ(path(from_host(1'000'000, 128, 1'000, 10)), Path::tensor);
  EXPECT_EQ(path(from_host(1'000'000, 128, 1'000, 500'000)), Path::exact);
  EXPECT_EQ(path(from_host(1'000, 128, 1, 10)), Path::exact);
  EXPECT_EQ(path(from_host(1'000'000, 2, 1'000, 10)), Path::minima);
  EXPECT_EQ(path(from_host(1'000'000, 2, 1'000, 20'000)), Path::exact);
  EXPECT_EQ(path(from_host(50'000'000, 2, 8, 10)), Path::exact);
}

TEST(Plan, TakesTileMinimaInPlaceOfCellsOnlyForASmallJobUnderOneMask) {
  const auto path = [](uint32_t rows, bool mask_table) {
    SearchShape shape = from_host(rows, 5, 1'000, 10);
    shape.cells = 100;
    shape.mask_table = mask_table;
    return plan_search(shape, kH100, 1024 * kMiB).path;
  };
  EXPECT_EQ(path(100'000, false), Path::minima);
  EXPECT_EQ(path(100'000, true), Path::tensor);
  EXPECT_EQ(path(10'000'000, false), Path::tensor);
}

TEST(Plan, SplitsABatchWhoseResultsOutweighItsRows) {
  const auto batch = [](const SearchShape& shape) { return plan_search(shape, kH100, 1024 * kMiB).batch; };
  EXPECT_LT(batch(from_host(1'000'000, 64, 900, 1'000)), 900);
  EXPECT_EQ(batch(from_host(1'000'000, 64, 900, 10)), 900);
  EXPECT_EQ(batch(from_host(1'000'000, 1'024, 900, 1'000)), 900);
}

TEST(Plan, GivesKernelsWhatTheyAssume) {
  on_many_shapes([](const SearchShape& shape, const Card& card) {
    const SearchPlan plan = plan_search(shape, card, 256 * kMiB);
    EXPECT_TRUE(plan.first_batch >= 1 && plan.first_batch <= plan.batch && plan.batch <= shape.queries);
    if (plan.path == Path::few) {
      EXPECT_LE(plan.batch, kFewQueries);
      EXPECT_TRUE(shape.k <= plan.scan_blocks && plan.scan_blocks <= shape.tiles());
      return;
    }
    if (plan.path == Path::minima) {
      EXPECT_LE(shape.geometry.dim, kMaxMinimaDim);
      return;
    }
    EXPECT_TRUE(plan.exact_blocks >= 1 && plan.exact_slices >= 1);
    if (plan.path == Path::exact) return;
    EXPECT_LE(plan.screen.shared_bytes(), card.shared_bytes);
    EXPECT_TRUE(plan.screen.stages >= 2 && plan.screen.stages <= kMaxStages);
    EXPECT_TRUE(plan.screen.query_tiles >= 1 && plan.screen.query_tiles * plan.screen.warpgroups <= kBlockQueryTiles);
    EXPECT_EQ(plan.screen.stages % plan.screen.warpgroups, 0);
    EXPECT_TRUE(plan.samples.tiles >= 1 && plan.samples.tiles * plan.samples.stride <= shape.tiles());
    EXPECT_TRUE(plan.sample_rank >= 1 && plan.sample_rank <= shape.k);
    EXPECT_LE(plan_slices(card, plan.screen, plan.batch, shape.tiles()), card.multiprocessors);
  });
}

TEST(Plan, FitsAnyRoomThatOneQueryFits) {
  on_many_shapes([](const SearchShape& shape, const Card& card) {
    const size_t least = bytes_of(shape, plan_search(shape, card, 0));
    EXPECT_LE(least, 16 * shape.geometry.row_bytes() + size_t{64} * shape.k + kMiB / 16);
    for (const size_t room : {least, 3 * least, least + 64 * kMiB}) {
      EXPECT_LE(bytes_of(shape, plan_search(shape, card, room)), room);
    }
  });
}

TEST(Plan, SampleRankIsSeldomAmongTheBest) {
  support::Random random(2);
  for (const uint32_t k : {1, 10, 100, 1'000}) {
    for (const uint32_t stride : {1, 3, 8, 32}) {
      const uint32_t rank = plan_sample_rank(k, stride);
      EXPECT_LE(rank, 2 * k / stride + 12);
      for (int trial = 0; trial < 300; ++trial) {
        uint32_t sampled = 0;
        for (uint32_t better = 1; better < k; ++better) sampled += random.below(stride) == 0 ? 1 : 0;
        ASSERT_LT(sampled, rank) << "k " << k << ", stride " << stride;
      }
    }
  }
}

}  // namespace
}  // namespace nearside::gpu
