#include "gpu/ivf/list_plan.hpp"

#include <gtest/gtest.h>

namespace nearside::gpu {
namespace {

constexpr size_t kPlenty = size_t{1} << 30;
const std::array<Card, 2> kListCards{Card{132, 227 << 10, MainLoop::hopper, 50 << 20, true},
                                     Card{24, 99 << 10, MainLoop::portable, 24 << 20, false}};

/// Lists of equal length, with the queries and results on the host.
ListShape even_lists(int dim, uint32_t rows, uint32_t lists, uint32_t nprobe, int64_t queries, uint32_t k) {
  ListShape shape{{Geometry::of(dim), rows, queries, k, sizeof(float) * dim, size_t{12} * k}, lists, {}};
  shape.scan.rows = rows;
  shape.scan.probes = nprobe;
  shape.scan.max_pages = nprobe * ceil_div(rows / lists, kPageRows);
  shape.scan.pages = shape.scan.entries = lists * ceil_div(rows / lists, kPageRows);
  shape.int8_width = int8_width_for(dim);
  return shape;
}

/// With one mask that keeps `kept` rows.
ListShape masked(ListShape shape, uint32_t kept) {
  shape.scan.budget = {shape.scan.rows, shape.scan.rows / shape.lists * shape.scan.probes};
  shape.masks = mask_shape(std::array{RowMask{.selected = kept}}, shape.scan, shape.lists);
  return shape;
}

size_t scratch_of(const ListShape& shape, const ListPlan& plan) { return ListWorkspace(shape, plan, nullptr).bytes; }

TEST(ListPlans, ScreenABatchAndSpreadALoneQueryOverBlocks) {
  for (const Card& card : kListCards) {
    const ListPlan lone = plan_lists(even_lists(128, 1'000'000, 4096, 32, 1, 10), card, kPlenty);
    EXPECT_EQ(lone.path.screen, ListScreen::none);
    EXPECT_TRUE(lone.path.chooses);
    EXPECT_GT(lone.slices, 1U);
    EXPECT_LE(lone.slices, 4 * card.multiprocessors);
    const ListPlan batch = plan_lists(even_lists(128, 1'000'000, 4096, 32, 10'000, 10), card, kPlenty);
    EXPECT_EQ(batch.path.screen, ListScreen::int8_by_list);
    EXPECT_TRUE(batch.path.defers);
    EXPECT_EQ(batch.slices, 1U);
    EXPECT_EQ(batch.batch, 10'000U);
    EXPECT_LT(batch.piece, batch.batch) << "the upload should overlap with choosing lists";
  }
}

TEST(ListPlans, ScreenByQueryUnlessQueriesShareLists) {
  const auto screen = [](const ListShape& shape) { return plan_lists(shape, kListCards[0], kPlenty).path.screen; };
  EXPECT_EQ(screen(even_lists(384, 10'000'000, 16'384, 256, 1, 10)), ListScreen::int8_by_query);
  EXPECT_EQ(screen(even_lists(128, 10'000'000, 16'384, 256, 256, 10)), ListScreen::int8_by_list);
  EXPECT_EQ(screen(even_lists(16, 10'000'000, 16'384, 256, 256, 10)), ListScreen::half);
}

TEST(ListPlans, GatherTheRowsOfNarrowMasksOnly) {
  const ListShape shape = even_lists(128, 10'000'000, 16'384, 32, 10'000, 10);
  const ListPlan wide = plan_lists(masked(shape, 5'000'000), kListCards[0], kPlenty);
  EXPECT_FALSE(wide.path.gathers);
  EXPECT_GT(wide.path.near_probes, 64U);
  EXPECT_GE(wide.batch, 5'000U) << "each batch reads the rows again";
  EXPECT_TRUE(plan_lists(masked(shape, 100'000), kListCards[0], kPlenty).path.gathers);
  const ListPlan narrow = plan_lists(masked(shape, 1'000), kListCards[0], kPlenty);
  EXPECT_TRUE(narrow.path.gathers);
  EXPECT_LT(scratch_of(masked(shape, 1'000), narrow), size_t{32} << 20) << "no centroid needs a distance";
}

TEST(ListPlans, KeepABatchWholeInShiftsWhereItsBoundsMightNotFit) {
  ListShape shape = even_lists(384, 10'000'000, 16'384, 256, 10'000, 10);
  EXPECT_EQ(plan_lists(shape, kListCards[0], kPlenty).shifts, 1U);
  shape.scan.max_pages *= 4;  // Some lists are long.
  const ListPlan plan = plan_lists(shape, kListCards[0], kPlenty);
  EXPECT_EQ(plan.batch, 10'000U);
  EXPECT_EQ(plan.shifts, 2U);
  EXPECT_GT(size_t{plan.shifts} * plan.path.shift_pages, size_t{plan.batch - 1} * plan.max_pages);
  EXPECT_LE(scratch_of(shape, plan), kPlenty);
  EXPECT_LT(plan_lists(shape, kListCards[0], kPlenty / 8).batch, 10'000U);
}

TEST(ListPlans, NeverScreenUnderAHammingFilter) {
  ListShape shape = even_lists(128, 1'000'000, 4096, 32, 10'000, 10);
  shape.scan.hamming.ht = 20;
  EXPECT_EQ(plan_lists(shape, kListCards[0], kPlenty).path.screen, ListScreen::none);
}

TEST(ListPlans, FitTheirRoomUnlessOneQueryDoesNot) {
  for (const Card& card : kListCards) {
    for (const int dim : {3, 128, 2000}) {
      for (const uint32_t nprobe : {1U, 64U, 1024U}) {
        for (const auto& [queries, k] : {std::pair{1, 1U}, {100, 2048U}, {50'000, 10U}}) {
          const ListShape shape = even_lists(dim, 4'000'000, 1024, nprobe, queries, k);
          for (size_t room = size_t{1} << 16; room <= kPlenty; room *= 4) {
            SCOPED_TRACE(testing::Message() << dim << " " << nprobe << " " << queries << " " << room);
            const ListPlan plan = plan_lists(shape, card, room);
            ASSERT_GE(plan.batch, 1U);
            ASSERT_LE(plan.batch, queries);
            ASSERT_LE(plan.piece, plan.batch);
            ASSERT_TRUE(scratch_of(shape, plan) <= room ||
                        (plan.batch == 1 && plan.slices == 1 && plan.path.screen == ListScreen::none));
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace nearside::gpu
