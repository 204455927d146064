// nearside_clustering_train() with a reduction, with threads as the ranks.
#include <algorithm>
#include <barrier>
#include <cmath>

#include "tests/c_api/harness.hpp"

namespace nearside::abi {
namespace {

/// Sums over threads. Once one has left, every later sum fails.
class ThreadSums {
 public:
  struct Member {
    ThreadSums* sums;
    int rank;
  };

  explicit ThreadSums(int ranks) : given_(ranks), barrier_(ranks) {}

  static int sum(void* context, double* values, size_t count) {
    const auto [self, rank] = *static_cast<Member*>(context);
    self->given_[rank].assign(values, values + count);
    self->barrier_.arrive_and_wait();
    if (std::ranges::any_of(self->given_, [&](const auto& given) { return given.size() != count; })) return 1;
    std::fill_n(values, count, 0);
    for (const auto& given : self->given_) std::transform(given.begin(), given.end(), values, values, std::plus());
    self->barrier_.arrive_and_wait();
    return 0;
  }

  /// For a rank whose own failure ended its call.
  void leave(int rank) {
    given_[rank].clear();
    barrier_.arrive_and_drop();
  }

 private:
  std::vector<std::vector<double>> given_;
  std::barrier<> barrier_;
};

class SharedTraining : public OnBackend {
 protected:
  using Clustering = Owned<FaissClustering, faiss_Clustering_free>;
  struct Outcome {
    nearside_status status = NEARSIDE_INTERNAL_ERROR;
    Floats centroids;
  };

  SharedTraining() {
    faiss_ClusteringParameters_init(&params);
    params.niter = 10;
  }

  /// Rank r gives the rows of `all` from ends[r - 1] up to ends[r]. The last rank has the options `last`.
  std::vector<Outcome> train(const Matrix& all, const Ids& ends, int k, const Options& last = {}) const {
    const auto ranks = static_cast<int>(ends.size());
    ThreadSums sums(ranks);
    std::vector<Outcome> outcomes(ranks);
    side_by_side(ranks, [&](int rank) {
      Clustering clustering;
      must(faiss_Clustering_new_with_params(clustering.out(), all.dim, k, &params));
      const Index index = empty_index(all.dim, params.spherical != 0 ? Measure::inner_product : Measure::l2);
      ThreadSums::Member member{&sums, rank};
      const nearside_reduction reduction{sizeof reduction, rank, ranks, ThreadSums::sum, &member};
      Options options = rank == ranks - 1 ? last : Options();
      options.reduction = &reduction;
      const idx_t first = rank > 0 ? ends[rank - 1] : 0;
      const idx_t n = ends[rank] - first;
      Outcome& outcome = outcomes[rank];
      outcome.status = nearside_clustering_train(clustering, n, n > 0 ? all.row(first) : nullptr, index, &options);
      if (outcome.status != NEARSIDE_OK && outcome.status != NEARSIDE_CANCELLED) sums.leave(rank);
      if (faiss_Index_ntotal(index) > 0) outcome.centroids = reconstruct(index, 0, k);
    });
    return outcomes;
  }

  /// Expects that all ranks succeed with the same centroids, and returns them.
  Floats centroids(const Matrix& all, const Ids& ends, int k) const {
    const std::vector<Outcome> outcomes = train(all, ends, k);
    for (const Outcome& outcome : outcomes) {
      EXPECT_EQ(outcome.status, NEARSIDE_OK);
      EXPECT_EQ(outcome.centroids, outcomes[0].centroids);
    }
    EXPECT_TRUE(std::ranges::all_of(outcomes[0].centroids, [](float value) { return std::isfinite(value); }));
    return outcomes[0].centroids;
  }

  FaissClusteringParameters params{};
};
NEARSIDE_ON_BOTH_BACKENDS(SharedTraining);

TEST_P(SharedTraining, OneCentroidIsTheMeanOfAllRanksRoundedOnce) {
  const Matrix all = points({0, 1, 0, 1, 0, 1, 0, 0});
  EXPECT_EQ(centroids(all, {0, 2, 2, 6, 8}, 1), (Floats{0.375, 0, 0, 0}));
  params.int_centroids = 1;
  EXPECT_EQ(centroids(all, {2, 6, 8}, 1), (Floats{0, 0, 0, 0}));
}

TEST_P(SharedTraining, RanksAgreeWithSamplingRestartsAndSeedsFromTheClock) {
  params.seed = -1;
  params.nredo = 3;
  params.max_points_per_centroid = 10;
  for (const int spherical : {0, 1}) {
    params.spherical = spherical;
    centroids(gaussian_matrix(500, 8, 1), {3, 3, 200, 500}, 16);
  }
}

TEST_P(SharedTraining, AnEmptyClusterTakesHalfOfEachRanksPointsOfAnother) {
  // Both clusters start at 0 unless the last two points are picked, so the first round finds one empty.
  Floats places(400, 0);
  places[398] = places[399] = 100;
  params.niter = 1;
  EXPECT_EQ(centroids(points(places), {0, 100, 400}, 2), points({0, 1}).values);
}

TEST_P(SharedTraining, RanksOfOnePointEachCanSplitACluster) {
  params.niter = 1;
  EXPECT_EQ(centroids(points({7, 7, 7}), {1, 2, 3}, 3), points({7, 7, 7}).values);
}

TEST_P(SharedTraining, ReseedingFindsEveryDistinctPointOnAnyRank) {
  Floats places(200, 3);
  for (int i = 0; i < 8; ++i)
    places[192 + i] = static_cast<float>(i % 2 == 0 ? 3 + 8 * (i / 4 + 1) : 3 - 8 * (i / 4 + 1));
  for (const int k : {5, 9}) {  // There are five distinct points.
    const Index found = flat(Matrix(4, centroids(points(places), {0, 193, 197, 200}, k)));
    EXPECT_EQ(std::ranges::max(search(found, points(places), 1).distances), 0) << k;
  }
}

TEST_P(SharedTraining, DistancesThatOverflowStillGiveCentroids) {
  centroids(points({-3e30F, -1e30F, 1e30F, 3e30F, 5e30F, 0}), {2, 6}, 2);
}

TEST_P(SharedTraining, AFailureOnOneRankEndsAll) {
  Options late;
  late.timeout_ns = -1;
  const std::vector<Outcome> outcomes = train(line(30), {10, 20, 30}, 4, late);
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(outcomes[rank].status, rank == 2 ? NEARSIDE_DEADLINE_PASSED : NEARSIDE_CANCELLED);
    EXPECT_TRUE(outcomes[rank].centroids.empty());
  }
}

TEST_P(SharedTraining, BadReductionsAndOtherCallsAreRefused) {
  const Matrix rows = line(3);
  const Index index = empty_index(rows.dim);
  Clustering clustering;
  must(faiss_Clustering_new(clustering.out(), rows.dim, 4));
  nearside_reduction reduction{};
  Options options;
  options.reduction = &reduction;
  const auto attempt = [&] { return nearside_clustering_train(clustering, rows.rows, rows.row(0), index, &options); };
  expect_invalid(attempt(), "options.reduction.size is 0");
  reduction.size = sizeof reduction;
  expect_invalid(attempt(), "sum is NULL");
  reduction.sum = [](void*, double*, size_t) { return 0; };
  expect_invalid(attempt(), "rank 0 of 0");
  reduction.ranks = 1;
  expect_invalid(attempt(), "the sum of n is 3, too few");
  expect_invalid(nearside_index_train(index, rows.rows, rows.row(0), &options), "options.reduction is for");
  expect_invalid(nearside_index_add(index, rows.rows, rows.row(0), nullptr, &options), "options.reduction is for");
}

}  // namespace
}  // namespace nearside::abi
