#include "cpu/flat/tiles.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cfenv>
#include <thread>
#include <utility>

#include "core/store/tile_store.hpp"
#include "cpu/backend.hpp"
#include "cpu/flat/search.hpp"
#include "tests/support/found.hpp"
#include "tests/support/rough.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace nearside::cpu {
namespace {

using support::Dataset;
using support::Found;
using support::make_dataset;
using support::Matrix;
using support::Measure;
using testing::ElementsAre;
using testing::HasSubstr;
using Mask = std::vector<uint32_t>;

constexpr std::array kMeasures{std::pair{Metric::l2, Measure::l2},
                               std::pair{Metric::inner_product, Measure::inner_product}};

Rows rows_of(const Matrix& matrix) { return Rows::dense(matrix.values.data(), matrix.rows, matrix.dim); }
bool has(const Mask& mask, int64_t i) { return (mask[i / 32] >> (i % 32) & 1U) != 0; }

Mask random_mask(int64_t rows, float share, support::Random& random) {
  Mask mask(mask_words(rows));
  for (int64_t i = 0; i < rows; ++i) mask[i / 32] |= static_cast<uint32_t>(random.uniform() < share) << (i % 32);
  return mask;
}

Status status_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.status();
  }
  return Status::ok;
}

class CpuStore : public testing::Test {
 protected:
  void fill(const Matrix& base, Metric metric = Metric::l2) {
    store = std::make_unique<TileStore>(backend, base.dim, metric);
    store->write(rows_of(base), {}, {});
  }
  void fill_and_sort(const Matrix& base, Metric metric) {
    fill(base, metric);
    while (store->merge(MergeGoal::routine)) {
    }
  }
  /// The rows that a search scores in float32, for each query.
  uint64_t scored_by(const std::function<Found()>& search, const Found& want, int64_t queries) const {
    const uint64_t before = accounts->read(Counter::survivors);
    EXPECT_TRUE(same_bits(search(), want));
    return (accounts->read(Counter::survivors) - before) / queries;
  }
  Found find(const Matrix& queries, int64_t k, Search search = {}) const {
    Found found(queries.rows, k);
    search.queries = rows_of(queries);
    search.k = k;
    search.distances = found.distances.data();
    search.labels = found.labels.data();
    store->search(search);
    return found;
  }

  size_t estimate(int dim, int64_t rows) const {
    const Footprint footprint = TileStore::footprint(*backend, dim, rows);
    return footprint.backend + footprint.host;
  }
  size_t live() const { return accounts->usage(Pool::host).live; }

  std::shared_ptr<Accounts> accounts = std::make_shared<Accounts>();
  std::shared_ptr<Backend> backend = make_backend(accounts);
  std::unique_ptr<TileStore> store;
};

TEST_F(CpuStore, EveryInstructionSetFindsWhatAPlainLoopFinds) {
  for (const auto& generator : support::kGenerators) {
    const Dataset data = make_dataset(generator, {1500, 19, 11}, 1);
    for (const Metric metric : {Metric::l2, Metric::inner_product}) {
      const Found want =
          nearest(metric == Metric::l2 ? Measure::l2 : Measure::inner_product, data.base, data.queries, 7);
      for (const Kernels* kernels : supported_kernels()) {
        fill(data.base, metric);
        const TileStore::Pinned pinned = store->pin(false);
        const StoreView& view = pinned.view;
        const auto tiles = make_tile_operations(*kernels, accounts);
        tiles->encode({{view.geometry, metric, {view.tiles, view.tile_count()}, 0, view.rows}, view.centering}, {});
        Found found(data.queries.rows, 7);
        tiles->search(view, {rows_of(data.queries), 7, found.distances.data(), found.labels.data()});
        EXPECT_TRUE(same_bits(found, want)) << generator.name << ", " << kernels->name;
      }
    }
  }
}

TEST_F(CpuStore, AnswersAnyNumberOfQueriesWithAnyK) {
  const Dataset data = make_dataset("small_integers", {9001, 20, 600}, 2);
  fill(data.base);
  for (const auto& [count, k] : {std::pair{1, 1}, {9, 10}, {9, 500}, {600, 3}, {2, 9001}, {3, 10'000}}) {
    const Matrix queries = data.queries.slice(0, count);
    EXPECT_TRUE(same_bits(find(queries, k), nearest(Measure::l2, data.base, queries, k)))
        << count << " queries, k " << k;
  }
}

TEST_F(CpuStore, HoldsTheMostDimensions) {
  const Dataset data = make_dataset("clusters", {140, kMaxDim, 2}, 3);
  fill(data.base, Metric::inner_product);
  EXPECT_TRUE(same_bits(find(data.queries, 2), nearest(Measure::inner_product, data.base, data.queries, 2)));
}

TEST_F(CpuStore, AppliesSharedAndOwnMasks) {
  const Dataset data = make_dataset("gaussian", {9001, 20, 40}, 4);
  fill(data.base);
  support::Random random(4);
  std::vector<Mask> masks;
  std::vector<RowMask> each(40);
  for (const float share : {0.0F, 0.0005F, 0.05F, 0.5F, 0.99F}) {
    const Mask& mask = masks.emplace_back(random_mask(9001, share, random));
    const RowMask shared{.resident = mask.data()};
    EXPECT_TRUE(
        same_bits(find(data.queries, 10, {.queries = {}, .masks = {&shared, 1}, .options = {}}),
                  nearest(Measure::l2, data.base, data.queries, 10, [&](int64_t, int64_t i) { return has(mask, i); })));
  }
  for (size_t q = 0; q < 35; ++q) each[q].host = masks[q % 5].data();
  const auto allowed = [&](int64_t q, int64_t i) { return q >= 35 || has(masks[q % 5], i); };
  EXPECT_TRUE(same_bits(find(data.queries, 10, {.queries = {}, .masks = each, .options = {}}),
                        nearest(Measure::l2, data.base, data.queries, 10, allowed)));
}

TEST_F(CpuStore, LabelsByIdAndSparesTheNeighboursOfABadQuery) {
  fill(Matrix(1, {0, 1}));
  const std::array<int64_t, 2> ids{int64_t{1} << 40, -7};
  EXPECT_THAT(
      find(Matrix(1, {0, NAN, 1}), 1, {.queries = {}, .masks = {}, .naming = {ids.data()}, .options = {}}).labels,
      ElementsAre(ids[0], -1, -7));
}

TEST_F(CpuStore, ReadsEveryElementTypeWithAStride) {
  const auto stored = [&](Element element, const auto& values, bool unit_length = false) {
    store = std::make_unique<TileStore>(backend, 2, Metric::l2);
    store->write(Rows{values.data(), 2, 2, element, 3 * size_of(element), unit_length}, {}, {});
    return store->values();
  };
  using Halves = std::array<uint16_t, 5>;
  EXPECT_THAT(stored(Element::f16, Halves{0x3C00, 0x8001, 0x7C00, 0x7BFF, 0x0400}),
              ElementsAre(1, -0x1p-24F, 65504, 0x1p-14F));
  EXPECT_THAT(stored(Element::bf16, Halves{0x3F80, 0xC000, 0x7F80, 0x0001, 0}), ElementsAre(1, -2, 0x1p-133F, 0));
  EXPECT_THAT(stored(Element::i8, std::array<int8_t, 5>{-128, 127, 9, 0, -1}), ElementsAre(-128, 127, 0, -1));
  EXPECT_THAT(stored(Element::u8, std::array<uint8_t, 5>{255, 128, 9, 0, 1}), ElementsAre(255, 128, 0, 1));
  EXPECT_THAT(stored(Element::f32, std::array<float, 5>{0x3p100F, -0x4p100F, NAN, 0, 0}, true),
              ElementsAre(0.6F, -0.8F, 0, 0));
  EXPECT_THROW(stored(Element::f16, Halves{0, 0, 0, 0, 0xFC00}), Error);
  EXPECT_THROW(stored(Element::bf16, Halves{0x7FC0, 0, 0, 0, 0}), Error);
}

TEST_F(CpuStore, AddsOfAnySizeKeepTheCodesRightWhileTheDataDrifts) {
  support::Random random(5);
  for (const Metric metric : {Metric::l2, Metric::inner_product}) {
    const Dataset data = make_dataset("drift", {20'000, 9, 4}, 5);
    fill(Matrix(0, 9), metric);
    while (store->size() < data.base.rows) {
      const int64_t count = std::min(1 + random.below(int64_t{1} << random.below(12)), data.base.rows - store->size());
      store->write(rows_of(data.base.slice(store->size(), count)), {}, {});
      const Measure measure = metric == Metric::l2 ? Measure::l2 : Measure::inner_product;
      ASSERT_TRUE(
          same_bits(find(data.queries, 4), nearest(measure, data.base.slice(0, store->size()), data.queries, 4)));
    }
  }
}

TEST_F(CpuStore, FewRowsOfRoughDataAreScored) {
  for (const auto& generator : support::kRoughGenerators) {
    const Dataset data = make_dataset(generator, {20'000, 16, 12}, 6);
    for (const auto& [metric, measure] : kMeasures) {
      SCOPED_TRACE(testing::Message() << generator.name << ", metric " << static_cast<int>(metric));
      fill_and_sort(data.base, metric);
      EXPECT_LT(scored_by([&] { return find(data.queries, 5); }, nearest(measure, data.base, data.queries, 5), 12),
                1'000);
    }
  }
}

TEST_F(CpuStore, EqualCostsAreSettledByKeyWithoutScoring) {
  Dataset data = make_dataset("gaussian", {6'000, 8, 0}, 6);
  for (int64_t i = 0; i < data.base.rows; i += 2) std::fill_n(data.base.row(i), 8, 0.0F);
  const Matrix zero(1, 8);
  support::Random random(6);
  const Mask mask = random_mask(data.base.rows, 0.3F, random);
  const RowMask shared{.host = mask.data()};
  for (const auto& [metric, measure] : kMeasures) {
    fill_and_sort(data.base, metric);
    EXPECT_LT(scored_by([&] { return find(zero, 20); }, nearest(measure, data.base, zero, 20), 1), 600);
    EXPECT_TRUE(same_bits(find(zero, 20, {.queries = {}, .masks = {&shared, 1}, .options = {}}),
                          nearest(measure, data.base, zero, 20, [&](int64_t, int64_t i) { return has(mask, i); })));
  }
}

TEST_F(CpuStore, CellsAreSearchedWithoutRoomToOrderTheirTiles) {
  const Dataset data = make_dataset(
      *std::ranges::find(support::kRoughGenerators, "tight_clusters", &support::Generator::name), {12'000, 8, 5}, 7);
  const Found want = nearest(Measure::l2, data.base, data.queries, 9);
  fill_and_sort(data.base, Metric::l2);
  ASSERT_GT(store->pin(false).view.cells, 1);
  const size_t least = live() + plan_search({5, 12'000, 8, 9}, 1, 0).total_bytes();
  for (size_t spare = 0; spare < 4'000; spare += 200) {
    accounts->set_budget(Pool::host, least + spare);
    EXPECT_TRUE(same_bits(find(data.queries, 9), want)) << spare;
  }
}

TEST_F(CpuStore, RefusesAllOfAWriteWithABadRow) {
  fill(Matrix(1, {1, 2}));
  const TileStore before = *store;
  const std::array<int64_t, 4> positions{0, 2, 3, 1};
  EXPECT_THAT(
      [&] {
        store->write(rows_of(Matrix(1, {5, 6, INFINITY, NAN})), positions, {});
      },
      testing::ThrowsMessage<Error>(HasSubstr("row 2 ")));
  EXPECT_THAT(before.values(), ElementsAre(1, 2));
}

TEST_F(CpuStore, ChargesWhatItEstimatesAndGivesItBack) {
  fill(support::gaussian_matrix(10, 128, 6));
  EXPECT_EQ(live(), estimate(128, 10));
  EXPECT_LT(live(), 110'000);
  store->reserve(20'000);
  EXPECT_EQ(live(), estimate(128, 20'000));
  store->write(rows_of(support::gaussian_matrix(190, 128, 6)), {}, {});
  EXPECT_EQ(live(), estimate(128, 20'000));
  while (store->merge(MergeGoal::trim)) {
  }
  EXPECT_LE(live(), estimate(128, 200));
  store->clear();
  EXPECT_EQ(live(), 0);
  EXPECT_EQ(status_of([&] { TileStore(backend, kMaxDim, Metric::l2).reserve(kMaxRows); }), Status::out_of_memory);
}

TEST_F(CpuStore, EveryBudgetEitherRefusesCleanlyOrGivesTheSameAnswers) {
  const Dataset data = make_dataset("gaussian", {4500, 8, 20}, 7);
  const Found want = nearest(Measure::l2, data.base, data.queries, 50);
  const Matrix start = data.base.slice(0, 20);
  const Matrix rest = data.base.slice(20, 4480);
  for (size_t budget = estimate(8, 20);; budget += 997) {
    ASSERT_LT(budget, estimate(8, 4500) + estimate(8, 20));  // A snapshot keeps the old tables.
    store.reset();
    accounts->set_budget(Pool::host, budget);
    fill(start);
    const TileStore before = *store;
    if (if_memory_allows([&] { store->write(rows_of(rest), {}, {}); })) break;
    *store = before;
    ASSERT_EQ(live(), estimate(8, 20));
    ASSERT_EQ(store->values(), start.values);
  }
  const size_t enough = live();
  accounts->set_budget(Pool::host, enough);
  EXPECT_EQ(status_of([&] { find(data.queries, 50); }), Status::over_budget);
  for (size_t spare = 512; spare < 100'000; spare += spare / 3) {
    accounts->set_budget(Pool::host, enough + spare);
    EXPECT_TRUE(same_bits(find(data.queries, 50), want)) << spare;
    EXPECT_EQ(live(), enough);
  }
}

TEST_F(CpuStore, SearchesTakeTurnsWhenTheBudgetHoldsOnlyOne) {
  const Dataset data = make_dataset("gaussian", {3000, 8, 5}, 8);
  const Found want = nearest(Measure::l2, data.base, data.queries, 3);
  fill(data.base);
  accounts->set_budget(Pool::host, live() + plan_search({5, 3000, 8, 3}, 1, 0).total_bytes());
  std::vector<std::jthread> callers(8);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 30; ++round) EXPECT_TRUE(same_bits(find(data.queries, 3), want));
    });
  }
}

TEST_F(CpuStore, StopsAtAPassedDeadline) {
  const Matrix one(1, std::vector{1.0F});
  fill(one);
  const CallOptions late{.stream = {}, .deadline = Clock::now()};
  EXPECT_EQ(status_of([&] { find(one, 1, {.queries = {}, .masks = {}, .options = late}); }), Status::deadline_passed);
  EXPECT_EQ(status_of([&] { store->write(rows_of(one), {}, late); }), Status::deadline_passed);
}

TEST_F(CpuStore, TheScreenNarrowsOrdinaryDataAndGivesUpOnTies) {
  const auto scored_and_slow = [&](const char* name) {
    backend = make_backend(std::make_shared<Accounts>());
    const Dataset data = make_dataset(name, {30'000, 32, 8}, 9);
    fill(data.base);
    find(data.queries, 10);
    const Accounts& counts = backend->accounts();
    return std::pair{counts.read(Counter::survivors) / 8, counts.read(Counter::slow_path_queries)};
  };
  for (const char* name : {"gaussian", "far_offset", "scale_1e12", "scale_1e_12"}) {
    EXPECT_THAT(scored_and_slow(name), testing::Pair(testing::Lt(6000), 0)) << name;
  }
  for (const char* name : {"scale_1e30", "scale_1e_30"}) {
    EXPECT_THAT(scored_and_slow(name), testing::Pair(30'000, 8)) << name;
  }
}

TEST_F(CpuStore, IgnoresAndKeepsTheCallersFloatMode) {
  const Dataset data = make_dataset("scale_1e_21", {300, 40, 3}, 10);
  const Found want = nearest(Measure::l2, data.base, data.queries, 5);
  std::thread([&] {
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);  // Flushes denormal inputs and results to zero.
#endif
    fill(data.base);
    EXPECT_TRUE(same_bits(find(data.queries, 5), want));
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
#ifdef __x86_64__
    EXPECT_EQ(_mm_getcsr() & 0x8040, 0x8040);
#endif
  }).join();
}

TEST(CpuPlan, SharesRowsForFewQueriesAndTilesForMany) {
  const Plan few = plan_search({1, 1'000'000, 128, 10}, 16, kUnlimited);
  EXPECT_TRUE(few.by_rows);
  EXPECT_EQ(few.threads, 16);
  const Plan many = plan_search({1600, 1'000'000, 128, 10}, 16, kUnlimited);
  EXPECT_FALSE(many.by_rows);
  EXPECT_EQ(many.tile, 100);
  EXPECT_EQ(plan_search({1, 1000, 128, 10}, 16, kUnlimited).threads, 1);
  EXPECT_LE(plan_search({1, 100'000'000, 128, 1'000'000}, 64, 100'000).total_bytes(), 100'000);
}

}  // namespace
}  // namespace nearside::cpu
