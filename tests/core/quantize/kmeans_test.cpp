#include "core/quantize/kmeans.hpp"

#include <gtest/gtest.h>

#include "cpu/backend.hpp"
#include "tests/support/datasets.hpp"

namespace nearside::test {
namespace {

/// The objective and the imbalance of some centroids.
KMeansRound judged(Backend& backend, const Dense& points, const Dense& centroids) {
  Random random(1);
  return run_kmeans(backend, points, centroids, {.clusters = centroids.count, .rounds = 1, .frozen = true}, random,
                    {})[0];
}

TEST(KMeans, OvershootingConvergesSoonerAndLeavesNoClusterEmpty) {
  const std::shared_ptr<Backend> backend = cpu::make_backend(std::make_shared<Accounts>(), nullptr);
  support::Matrix rows = support::gaussian_matrix(20'000, 12, 1);
  const Dense points{rows.values.data(), rows.rows, rows.dim};
  for (const bool spherical : {false, true}) {
    const auto trained = [&](int rounds, bool overshoots) {
      Random random(3);
      const KMeansSettings settings{
          .clusters = 100, .rounds = rounds, .spherical = spherical, .overshoots = overshoots};
      return judged(*backend, points, best_kmeans(*backend, points, {}, settings, 1, random, {}).centroids.dense());
    };
    const KMeansRound quick = trained(10, true);
    EXPECT_LT(quick.objective, trained(12, false).objective);
    EXPECT_EQ(quick.splits, 0);
    EXPECT_EQ(trained(2, true).objective, trained(2, false).objective) << "the first and last steps end at the means";
  }
}

TEST(KMeans, AStepPastTheMeanStaysFinite) {
  EXPECT_EQ(overshot(15, 10), 19);
  EXPECT_EQ(overshot(3e38F, 0), 3e38F);
  EXPECT_EQ(overshot(-2e38F, 2e38F), -2e38F);
}

TEST(TwoLevelKMeans, IsAboutAsGoodAsPlainKMeansAndAsWellBalanced) {
  const std::shared_ptr<Backend> backend = cpu::make_backend(std::make_shared<Accounts>(), nullptr);
  support::Dataset data{support::gaussian_matrix(20'000, 12, 1), support::Matrix(0, 12)};
  support::Random centres(2);
  support::reshape::around_centres(data, centres, 20, 0.7F);
  const Dense points{data.base.values.data(), data.base.rows, data.base.dim};
  const KMeansSettings settings{.clusters = 500, .rounds = 10};
  Random random(3);
  const KMeansRound plain =
      judged(*backend, points, best_kmeans(*backend, points, {}, settings, 1, random, {}).centroids.dense());
  const KMeansRound two = judged(*backend, points, two_level_kmeans(*backend, points, settings, random, {}).dense());
  EXPECT_LT(two.objective, 1.02 * plain.objective);
  EXPECT_LT(two.imbalance, plain.imbalance + 0.02);
  EXPECT_EQ(two.splits, 0);
}

TEST(TwoLevelKMeans, TakesAsManyPointsAsClustersEvenIfAllAreEqual) {
  const std::shared_ptr<Backend> backend = cpu::make_backend(std::make_shared<Accounts>(), nullptr);
  std::vector<float> values(600, 3);
  Random random(1);
  const Sample centroids =
      two_level_kmeans(*backend, {values.data(), 300, 2}, {.clusters = 300, .rounds = 3}, random, {});
  EXPECT_EQ(download(*backend, centroids.dense().data, 600), values);
}

}  // namespace
}  // namespace nearside::test
