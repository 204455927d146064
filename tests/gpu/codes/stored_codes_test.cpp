// The bound on stored codes, pair by pair, and each way of searching them against the plain loop.
#include <gtest/gtest.h>

#include "tests/gpu/codes/one_list.hpp"
#include "tests/gpu/with_gpu.hpp"
#include "tests/support/found.hpp"

namespace nearside::gpu {
namespace {

constexpr std::array<std::string_view, 5> kStoredCodes{"SQfp16", "SQbf16", "SQ8", "SQ8_direct", "SQ8_direct_signed"};

float pair_cost(const OneList& list, const float* query, int64_t place) {
  const float distance = support::distance(list.measure(), query, list.rows.row(list.key_of(place)), list.rows.dim);
  return list.lists.view.metric == Metric::l2 ? distance : -distance;
}

/// No live row costs less than its bound. No bound of a page is more than `slack` times the query's greatest cost
/// below what it stands for.
void check_page_bounds(OneList& list, const support::Matrix& queries, float slack = INFINITY) {
  const CodeSearch search = list.screen(queries, 1, 1);
  const std::vector bounds = list.read(search.bounds, queries.rows * search.page_count());
  const std::vector strips = list.read(search.strip_bounds, queries.rows * search.strips);
  std::vector<float> costs(size_t{search.strips} * kStripRows, INFINITY);
  for (int64_t q = 0; q < queries.rows; ++q) {
    float greatest = 0;
    for (int64_t at = 0; at < list.rows.rows; ++at) {
      if (OneList::is_live(at))
        greatest = std::max(greatest, std::abs(costs[at] = pair_cost(list, queries.row(q), at)));
    }
    for (uint32_t page = 0; page < search.page_count(); ++page) {
      const GridBounds own = bounds[q * search.page_count() + page];
      ASSERT_LE(strips[q * search.strips + page / kStripPages], own.best) << "query " << q << ", page " << page;
      for (const auto& [gap, named] :
           {std::pair{0.0F, 0U}, {own.row_gap(), own.named_row()}, {own.run_gap(), own.named_runs()}}) {
        float cost = INFINITY;
        for (uint32_t row = 0; row < kPageRows; ++row) {
          if ((named >> row & 1) == 0) cost = std::min(cost, costs[page * kPageRows + row]);
        }
        const double bound = double{from_ordered_bits(own.least())} + gap;
        ASSERT_TRUE(!(bound > cost) && (std::isinf(slack) || std::isinf(cost) || cost - bound <= slack * greatest))
            << "query " << q << ", page " << page << ", rows but " << named << ": bound " << bound << ", cost " << cost;
      }
    }
  }
}

support::Found plain_loop(const OneList& list, const support::Matrix& queries, int64_t k,
                          std::span<const RowMask> masks = {}) {
  return support::nearest(list.measure(), list.rows, queries, k, [&](int64_t query, int64_t key) {
    const uint32_t* mask = masks.empty() ? nullptr : masks[masks.size() > 1 ? query : 0].host;
    return OneList::is_live(list.key_of(key)) && (mask == nullptr || (mask[key / 32] >> key % 32 & 1) != 0);
  });
}

class StoredCodeSearch : public WithGpu {
 protected:
  /// Calls check(OneList&, queries) for both metrics and each of `codes`.
  template <typename Check>
  void on(const support::Dataset& data, std::span<const std::string_view> codes, Check check, float centre = 0) {
    for (const std::string_view code : codes) {
      for (const Metric metric : {Metric::l2, Metric::inner_product}) {
        if (HasFailure()) return;
        SCOPED_TRACE(testing::Message() << code << ", " << data.base.rows << " x " << data.base.dim << ", metric "
                                        << static_cast<int>(metric));
        OneList list(gpu, data.base, code, metric, centre);
        check(list, data.queries);
      }
    }
  }

  static constexpr auto kEachElement = std::span(kStoredCodes).first(3);
};

class StoredCodeScreen : public StoredCodeSearch {
 protected:
  void SetUp() override {
    StoredCodeSearch::SetUp();
    if (gpu && gpu->card.loop != MainLoop::hopper) GTEST_SKIP() << "the screen needs wgmma";
  }
};

TEST_F(StoredCodeScreen, BoundsAreCloseAtEveryShape) {
  const auto check = [](OneList& list, const support::Matrix& queries) { check_page_bounds(list, queries, 0.15F); };
  for (const support::Shape& shape : {support::Shape{256, 64, 64},
                                      {700, 128, 192},
                                      {33, 1, 2},
                                      {300, 20, 65},
                                      {290, 100, 450},
                                      {513, 200, 130},
                                      {300, 777, 33},
                                      {40, 4100, 5},
                                      {80'000, 8, 3},
                                      {12'000, 4, 800}}) {
    on(support::make_dataset("gaussian", shape, 1), kEachElement, check);
  }
}

TEST_F(StoredCodeScreen, BoundsHoldForEveryKindOfData) {
  const auto check = [](OneList& list, const support::Matrix& queries) { check_page_bounds(list, queries); };
  for (const support::Generator& generator : support::kGenerators) {
    SCOPED_TRACE(generator.name);
    on(support::make_dataset(generator, {600, 3, 9}, 2), kStoredCodes, check);
    on(support::make_dataset(generator, {300, 136, 9}, 3), kEachElement, check);
  }
  on(support::make_dataset("far_offset", {300, 40, 9}, 4), kStoredCodes, check, /*centre=*/1e6F);
  on(support::make_dataset("gaussian", {300, 40, 9}, 5), kStoredCodes, check, /*centre=*/-3);
}

// Every rounding of the query and every truncation of a sum goes the same way, along rows that are parallel to it.
TEST_F(StoredCodeScreen, BoundsHoldWhereAllErrorsAddUp) {
  for (const int dim : {16, 1000, kMaxDim}) {
    for (const float size : {0x1p-22F, 1.0F, 127.0F}) {
      support::Dataset data{{8, dim}, {6, dim}};
      for (int row = 0; row < data.base.rows; ++row)
        std::fill_n(data.base.row(row), dim, size * (2 - 0x1p-7F * static_cast<float>(row)));
      for (int q = 0; q < data.queries.rows; ++q) {
        const float tie = std::array{0x1p-11F, 0x1p-14F, 0x1p-9F + 0x1p-17F}.at(q / 2);  // For each element.
        std::fill_n(data.queries.row(q), dim, q % 2 == 0 ? 1 + 0.99F * tie : -1 - 1.01F * tie);
      }
      on(data, std::span(kStoredCodes).first(4),
         [](OneList& list, const support::Matrix& queries) { check_page_bounds(list, queries); });
    }
  }
}

TEST_F(StoredCodeScreen, RankingEqualsThePlainLoopOnEveryKindOfData) {
  for (const support::Generator& generator : support::kGenerators) {
    SCOPED_TRACE(generator.name);
    on(support::make_dataset(generator, {5'000, 12, 7}, 6), kEachElement,
       [](OneList& list, const support::Matrix& queries) {
         for (const auto& [k, slices] : {std::pair{1U, 1U}, {2U, 7U}, {20U, 1U}, {300U, 3U}}) {
           ASSERT_TRUE(support::same_bits(list.rank(list.screen(queries, k, slices)), plain_loop(list, queries, k)))
               << "k " << k;
         }
       });
  }
}

TEST_F(StoredCodeSearch, OneQueryEqualsThePlainLoop) {
  const auto check = [](OneList& list, const support::Matrix& queries) {
    for (const int64_t k : {1, 10, 5'000})
      ASSERT_TRUE(support::same_bits(list.search(queries, k), plain_loop(list, queries, k))) << "k " << k;
  };
  for (const support::Shape& shape : {support::Shape{1, 1, 1}, {300, 777, 1}, {9'000, 36, 1}}) {
    on(support::make_dataset("small_integers", shape, 7), kStoredCodes, check, /*centre=*/-2);
  }
  on(support::make_dataset("best_last", {300'000, 4, 1}, 8), kEachElement.first(1), check);
}

TEST_F(StoredCodeSearch, BatchesWithMasksEqualThePlainLoop) {
  support::Dataset data = support::make_dataset("clusters", {20'000, 24, 700}, 9);
  data.queries.row(3)[5] = NAN;
  data.queries.row(4)[0] = 1e30F;
  support::Random random(10);
  std::vector<std::vector<uint32_t>> words;
  for (const int one_in : {2, 50, 5'000}) {
    std::vector<uint32_t>& mask = words.emplace_back(mask_words(data.base.rows));
    for (int64_t key = 0; key < data.base.rows; ++key) mask[key / 32] |= random.below(one_in) == 0 ? 1U << key % 32 : 0;
  }
  std::vector<RowMask> masks(data.queries.rows);
  for (size_t q = 0; q < masks.size(); ++q) masks[q].host = q % 4 < 3 ? words[q % 4].data() : nullptr;
  on(data, kEachElement, [&](OneList& list, const support::Matrix& all) {
    for (const int64_t count : {1, 60, 700}) {
      const support::Matrix queries = all.slice(0, count);
      const std::span each = std::span(masks).first(count);
      for (const std::span<const RowMask> some :
           {each.first(0), each, std::span(masks).subspan(1, 1), std::span(masks).subspan(2, 1)}) {
        ASSERT_TRUE(support::same_bits(list.search(queries, 10, some), plain_loop(list, queries, 10, some)))
            << count << " queries, " << some.size() << " masks";
      }
    }
  });
}

TEST_F(StoredCodeSearch, AListOfManyStripsEqualsThePlainLoop) {
  on(support::make_dataset("gaussian", {1'100'000, 4, 140}, 11), kEachElement.first(1),
     [](OneList& list, const support::Matrix& queries) {
       ASSERT_TRUE(support::same_bits(list.search(queries, 100), plain_loop(list, queries, 100)));
     });
}

TEST(StoredCodePlans, FitTheirRoomOrLeaveTheSearchToTheLists) {
  const Card hopper{132, 227 << 10, MainLoop::hopper, 50 << 20, true};
  const Card other{24, 99 << 10, MainLoop::portable, 24 << 20, false};
  const auto shape_for = [](int64_t queries, uint32_t k) {
    return SearchShape{Geometry::of(768), 1'000'000, queries, k, sizeof(float) * 768, size_t{12} * k};
  };
  for (const size_t room : {size_t{32} << 20, size_t{1} << 30}) {
    for (const int64_t queries : {1, 2, 191, 577, 10'000}) {
      const SearchShape shape = shape_for(queries, 10);
      const CodePlan plan = plan_codes(shape, CodeElement::f16, hopper, room).value_or(CodePlan{.batch = 0});
      EXPECT_EQ(plan.screened, queries > 1);
      EXPECT_TRUE(0 < plan.first_batch && plan.first_batch <= plan.batch && plan.batch <= queries);
      EXPECT_LE(CodeWorkspace(shape, plan, nullptr).bytes, room);
      EXPECT_EQ(plan_codes(shape, CodeElement::f16, other, room).has_value(), queries == 1);
    }
  }
  EXPECT_FALSE(plan_codes(shape_for(1'000, 10), CodeElement::f16, hopper, 1 << 20));
  EXPECT_FALSE(plan_codes(shape_for(1'000, 100'000), CodeElement::f16, hopper, 1 << 30));
}

}  // namespace
}  // namespace nearside::gpu
