// How distances of NaN, infinity and -0.0 rank, as docs/exactness.md states it.
#include <gmock/gmock.h>

#include <cfloat>
#include <cmath>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

using testing::ElementsAre;

constexpr float kHuge = 1e30F;
constexpr float kTiny = 1e-30F;

class SpecialValues : public OnTrained {
 protected:
  /// Calls check(index, queries) for each kind of index that keeps float32 rows, with one query and with a batch.
  void for_each_kind(const Matrix& rows, Measure measure, const Floats& query,
                     const std::function<void(FaissIndex*, const Matrix&)>& check) const {
    const auto check_alone_and_in_a_batch = [&](FaissIndex* index) {
      Floats queries;
      for (int i = 0; i < 70; ++i) queries.insert(queries.end(), query.begin(), query.end());
      check(index, Matrix(rows.dim, query));
      check(index, Matrix(rows.dim, queries));
    };
    for (const std::string description : {"Flat", "IVF1,Flat", "Flat,RFlat", "HNSW8"}) {
      SCOPED_TRACE(description);
      const Index index = trained(description, Matrix(rows.dim, Floats(rows.dim, 1)), measure);
      add(index, rows);
      check_alone_and_in_a_batch(index);
      const std::array devices = {device(), device()};
      Index shards;
      must(nearside_index_distribute(shards.out(), index, NEARSIDE_SHARDS, 2, devices.data(), nullptr));
      check_alone_and_in_a_batch(shards);
    }
  }

  static Found last_row(const FaissIndex* index, const Matrix& queries, int64_t k) {
    return part_of(search(index, queries, k), queries.rows - 1, 1, k);
  }
  static Ids last_hits(const FaissIndex* index, const Matrix& queries, float radius) {
    return range_search(index, queries, radius).labels.back();
  }
};
NEARSIDE_ON_BOTH_BACKENDS(SpecialValues);

TEST_P(SpecialValues, AnL2DistanceThatOverflowsIsLastButBeforeThePadding) {
  const Matrix rows(2, {kHuge, 0, 3, 0, -FLT_MAX, FLT_MAX, 1, 0});
  for_each_kind(rows, Measure::l2, {0, 0}, [](FaissIndex* index, const Matrix& queries) {
    const Found found = last_row(index, queries, 5);
    EXPECT_THAT(found.labels, ElementsAre(3, 1, 0, 2, -1));
    EXPECT_THAT(found.distances, ElementsAre(1, 9, INFINITY, INFINITY, FLT_MAX));
    EXPECT_THAT(last_hits(index, queries, INFINITY), ElementsAre(3, 1));
  });
}

TEST_P(SpecialValues, AProductOfInfinityIsFirstAndNaNTiesWithMinusInfinity) {
  // With the query they give NaN, -inf, -kHuge, +inf, NaN and kHuge.
  const Matrix rows(2, {kHuge, -kHuge, -kHuge, 0, -1, 0, 0, kHuge, -kHuge, kHuge, 0, 1});
  for_each_kind(rows, Measure::inner_product, {kHuge, kHuge}, [](FaissIndex* index, const Matrix& queries) {
    const Found found = last_row(index, queries, 7);
    EXPECT_THAT(found.labels, ElementsAre(3, 5, 2, 0, 1, 4, -1));
    EXPECT_THAT(found.distances, ElementsAre(INFINITY, kHuge, -kHuge, -INFINITY, -INFINITY, -INFINITY, -FLT_MAX));
    EXPECT_THAT(last_hits(index, queries, -INFINITY), ElementsAre(3, 5, 2));
    EXPECT_THAT(last_hits(index, queries, FLT_MAX), ElementsAre(3));
    EXPECT_THAT(last_hits(index, queries, INFINITY), ElementsAre());
  });
}

TEST_P(SpecialValues, BothZerosTieAndAreReturnedAsPlusZero) {
  // A sum is -0.0 only if all 32 of its partial sums are.
  Matrix rows(32, Floats(4 * 32, -kTiny));
  std::fill_n(rows.row(1), 32, kTiny);
  std::fill_n(rows.row(3), 32, 0.0F);
  for_each_kind(rows, Measure::inner_product, Floats(32, kTiny), [](FaissIndex* index, const Matrix& queries) {
    const Found found = last_row(index, queries, 4);
    EXPECT_THAT(found.labels, ElementsAre(0, 1, 2, 3));
    for (const float distance : found.distances) EXPECT_TRUE(distance == 0 && !std::signbit(distance));
    EXPECT_THAT(last_hits(index, queries, -0.0F), ElementsAre());
    EXPECT_THAT(last_hits(index, queries, -FLT_TRUE_MIN), ElementsAre(0, 1, 2, 3));
  });
}

TEST_P(SpecialValues, RankAlikeAmongEnoughRowsToBeScreened) {
  Matrix rows = gaussian_matrix(on_gpu() ? 40'000 : 2'000, 16, 1);
  Matrix queries = gaussian_matrix(40, 16, 2);
  for (int64_t i = 0; i < queries.rows; ++i) std::fill_n(queries.row(i), 2, 1e10F);
  std::fill_n(rows.row(300), 2, -kHuge);
  std::fill_n(rows.row(900), 2, kHuge);
  rows.row(1'500)[0] = kHuge;
  rows.row(1'500)[1] = -kHuge;
  for (const std::string description : {"Flat", "IVF1,Flat"}) {
    const Index index = trained(description, queries, Measure::inner_product);
    add(index, rows);
    for (const int64_t count : {1, 40}) {
      const Found best = last_row(index, queries.slice(0, count), 3);
      EXPECT_EQ(best.labels[0], 900);
      EXPECT_EQ(best.distances[0], INFINITY);
      EXPECT_TRUE(std::isfinite(best.distances[1]) && std::isfinite(best.distances[2]));
      const Found worst = search_among(index, queries.slice(0, count), 3, select_ids({300, 1'500, 1'999}));
      EXPECT_THAT(part_of(worst, count - 1, 1, 3).labels, ElementsAre(1'999, 300, 1'500));
    }
  }
}

TEST(OtherMetrics, RankNaNAsInfinity) {
  Index index;
  must(faiss_IndexFlat_new_with(index.out(), 1, METRIC_JensenShannon));
  add(index, Matrix(1, {-0.5F, 1}));
  const Found found = search(index, Matrix(1, Floats{1}), 3);
  EXPECT_THAT(found.labels, ElementsAre(1, 0, -1));
  EXPECT_THAT(found.distances, ElementsAre(0, INFINITY, FLT_MAX));
}

}  // namespace
}  // namespace nearside::abi
