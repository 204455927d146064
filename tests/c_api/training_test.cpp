// k-means, transforms, re-ranking, settings and the tuner.
#include <gmock/gmock.h>

#include <set>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

using support::make_dataset;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using Clustering = Owned<FaissClustering, faiss_Clustering_free>;

FaissClusteringParameters defaults() {
  FaissClusteringParameters parameters;
  faiss_ClusteringParameters_init(&parameters);
  return parameters;
}

Clustering new_clustering(int dim, int k, const FaissClusteringParameters& parameters = defaults()) {
  Clustering clustering;
  must(faiss_Clustering_new_with_params(clustering.out(), dim, k, &parameters));
  return clustering;
}

Matrix centroids_of(FaissClustering* clustering) {
  float* values = nullptr;
  size_t size = 0;
  faiss_Clustering_centroids(clustering, &values, &size);
  return {static_cast<int>(faiss_Clustering_d(clustering)), Floats(values, values + size)};
}

template <typename T>
std::vector<T> rounds_of(FaissClustering* clustering, T (*field)(const FaissClusteringIterationStats*)) {
  FaissClusteringIterationStats* first = nullptr;
  size_t size = 0;
  faiss_Clustering_iteration_stats(clustering, &first, &size);
  std::vector<T> values;
  values.reserve(size);
  for (size_t i = 0; i < size; ++i) {
    values.push_back(field(reinterpret_cast<FaissClusteringIterationStats*>(reinterpret_cast<char*>(first) + 40 * i)));
  }
  return values;
}

/// Notes what a call reports, and cancels it at the report numbered `last`.
struct Watched : Options {
  explicit Watched(size_t stop = 0) : last(stop) {
    progress_context = this;
    progress = [](void* context, const char* stage, int64_t done, int64_t total) {
      auto& self = *static_cast<Watched*>(context);
      self.reports.push_back(std::string(stage) + " " + std::to_string(done) + "/" + std::to_string(total));
      return self.reports.size() == self.last ? 1 : 0;
    };
  }
  size_t last;
  std::vector<std::string> reports;
};

/// Rows near a plane of `rank` dimensions that is tilted, and far from the origin.
Matrix flat_cloud(int64_t rows, int dim, int rank) {
  const Matrix axes = gaussian_matrix(rank, dim, 1);
  const Matrix weights = gaussian_matrix(rows, rank, 2);
  Matrix cloud = gaussian_matrix(rows, dim, 3);
  for (int64_t i = 0; i < rows * dim; ++i) {
    cloud.values[i] = 100 + 0.01F * cloud.values[i];
    for (int r = 0; r < rank; ++r) cloud.values[i] += weights.row(i / dim)[r] * axes.row(r)[i % dim];
  }
  return cloud;
}

class Training : public OnTrained {
 protected:
  Clustering cluster(const Matrix& rows, int k, const FaissClusteringParameters& parameters = defaults(),
                     Measure measure = Measure::l2) const {
    Clustering clustering = new_clustering(rows.dim, k, parameters);
    const Index index = empty_index(rows.dim, measure);
    add(index, rows.slice(0, 1));
    must(faiss_Clustering_train(clustering, rows.rows, rows.row(0), index));
    EXPECT_EQ(vectors_of(index).values, centroids_of(clustering).values);
    return clustering;
  }

  nearside_tuning tune(FaissIndex* index, const Matrix& queries, double goal, const FaissIndex* exact = nullptr) const {
    nearside_tuning tuning{};
    tuning.size = sizeof tuning;
    must(nearside_index_tune(index, queries.rows, queries.row(0), 10, goal, exact, &tuning, nullptr));
    return tuning;
  }
};

TEST_P(Training, SmallKMeansRunsExactlyItsRoundsAndEndsAtTheMeans) {
  const Clustering clustering = cluster(points({0, 1, 2, 100, 104}), 2);
  const Matrix centroids = centroids_of(clustering);
  EXPECT_EQ((std::set{*centroids.row(0), *centroids.row(1)}), (std::set{1.0F, 102.0F}));
  const Floats objectives = rounds_of(clustering, faiss_ClusteringIterationStats_obj);
  EXPECT_EQ(objectives.size(), 25U);
  EXPECT_EQ(objectives.back(), 10);
  EXPECT_DOUBLE_EQ(rounds_of(clustering, faiss_ClusteringIterationStats_imbalance_factor).back(), 2 * 13.0 / 25);
}

TEST_P(Training, KMeansLowersItsObjectiveAndFollowsItsSeed) {
  const Matrix rows = make_dataset("clusters", {12'000, 20, 1}, 1).base;
  FaissClusteringParameters parameters = defaults();
  parameters.niter = 8;
  const Clustering first = cluster(rows, 40, parameters);
  const Floats objectives = rounds_of(first, faiss_ClusteringIterationStats_obj);
  EXPECT_TRUE(std::ranges::is_sorted(objectives, std::greater()));
  EXPECT_LT(objectives.back(), 0.7 * objectives.front());

  const Clustering on_cpu = new_clustering(rows.dim, 40, parameters);
  must(faiss_Clustering_train(on_cpu, rows.rows, rows.row(0),
                              new_index(NEARSIDE_DEVICE_CPU, resources, 20, Measure::l2)));
  EXPECT_EQ(centroids_of(on_cpu).values, centroids_of(first).values);
  EXPECT_EQ(rounds_of(on_cpu, faiss_ClusteringIterationStats_obj), objectives);
  parameters.nredo = 4;
  EXPECT_LE(rounds_of(cluster(rows, 40, parameters), faiss_ClusteringIterationStats_obj).back(), objectives.back());
  parameters.nredo = 1;
  parameters.seed = 5;
  EXPECT_NE(centroids_of(cluster(rows, 40, parameters)).values, centroids_of(first).values);
}

TEST_P(Training, KMeansSplitsClustersToFillEmptyOnes) {
  Matrix rows(900, 4);
  rows.append(gaussian_matrix(300, 4, 2).row(0), 300);
  const Clustering clustering = cluster(rows, 20);
  EXPECT_GT(rounds_of(clustering, faiss_ClusteringIterationStats_nsplit).front(), 5);
  const Ids labels = nearest(Measure::l2, centroids_of(clustering), rows, 1).labels;
  EXPECT_GE(std::set(labels.begin(), labels.end()).size(), 18U);
  EXPECT_THAT(centroids_of(cluster(Matrix(2, Floats(20, 3)), 10)).values, Each(3));
}

TEST_P(Training, KMeansKeepsCentroidsOnTheSphereOrWholeOrFrozen) {
  const Matrix rows = make_dataset("wide_dimensions", {500, 6, 1}, 3).base;
  FaissClusteringParameters parameters = defaults();
  parameters.spherical = 1;
  const Matrix unit = centroids_of(cluster(rows, 8, parameters, Measure::inner_product));
  EXPECT_LT(squared_error(unit, support::unit_length(unit)), 1e-14);
  parameters = defaults();
  parameters.int_centroids = parameters.frozen_centroids = 1;
  const Clustering clustering = cluster(rows, 8, parameters);
  const Floats whole = centroids_of(clustering).values;
  EXPECT_THAT(whole, Each(testing::Truly([](float value) { return value == std::round(value); })));
  must(faiss_Clustering_train(clustering, 100, gaussian_matrix(100, 6, 4).row(0), empty_index(6)));
  EXPECT_EQ(centroids_of(clustering).values, whole);
}

TEST_P(Training, KMeansLeavesAloneAnIndexThatCannotHoldItsCentroids) {
  const Matrix rows = line(200);
  FaissClusteringParameters parameters = defaults();
  parameters.niter = 1;
  const Clustering clustering = new_clustering(4, 100, parameters);
  const Index map = mapped(line(5), run_of(10, 5));
  expect_refused(faiss_Clustering_train(clustering, 200, rows.row(0), map), NEARSIDE_UNSUPPORTED, "IDMap");
  EXPECT_EQ(reconstruct(map, 10, 5), line(5).values);
  if (on_gpu()) return;
  const Index graph = filled("HNSW4096", line(5));  // A node takes 32 KiB.
  set_budget(2 * kMiB);
  expect_refused(faiss_Clustering_train(clustering, 200, rows.row(0), graph), NEARSIDE_OVER_BUDGET, "for rows");
  EXPECT_EQ(vectors_of(graph).values, line(5).values);
}

TEST(KMeans, InOneCall) {
  Floats centroids(8);
  float error = 0;
  must(faiss_kmeans_clustering(4, 4, 2, points({0, 2, 50, 54}).row(0), centroids.data(), &error));
  EXPECT_EQ(centroids[0] + centroids[4], 53);
  EXPECT_EQ(error, 10);
}

TEST_P(Training, ReportsEachRoundAndCanBeCancelledAtAny) {
  const Matrix rows = gaussian_matrix(300, 8, 5);
  const Index index = untrained("PCA4,IVF3,PQ2x4", 8);
  for (const size_t last : {1, 5, 36}) {
    const Watched options(last);
    expect_refused(nearside_index_train(index, rows.rows, rows.row(0), &options), NEARSIDE_CANCELLED, "cancelled");
    EXPECT_EQ(options.reports.size(), last);
    EXPECT_EQ(faiss_Index_is_trained(index), 0);
    EXPECT_EQ(memory().by_purpose[NEARSIDE_PURPOSE_ROWS].live_bytes, 0U);
  }
  const Watched options;
  must(nearside_index_train(index, rows.rows, rows.row(0), &options));
  EXPECT_EQ(faiss_Index_is_trained(index), 1);
  ASSERT_EQ(options.reports.size(), 36U);
  EXPECT_THAT((std::vector{options.reports[0], options.reports[1], options.reports[35]}),
              ElementsAre("transform 1/1", "centroids 1/10", "codebooks 25/25"));

  const Clustering clustering = new_clustering(8, 3);
  const Watched second(2);
  expect_refused(nearside_clustering_train(clustering, rows.rows, rows.row(0), empty_index(8), &second),
                 NEARSIDE_CANCELLED, "cancelled");
  EXPECT_EQ(centroids_of(clustering).rows, 0);
}

TEST_P(Training, SaysWhatWouldWork) {
  const Matrix rows = gaussian_matrix(100, 12, 6);
  const auto train_as = [&](const std::string& description) {
    return faiss_Index_train(untrained(description, 12), 100, rows.row(0));
  };
  expect_invalid(train_as("IVF200,Flat"), "n is 100, too few to train 200 lists; give at least one vector for each");
  expect_invalid(train_as("IVF2,PQ4"), "give at least 256 vectors, or use fewer bits");
  expect_invalid(train_as("OPQ4,Flat"), "give at least 256");
  expect_invalid(faiss_Index_train(untrained("PCA8,Flat", 12), 5, rows.row(0)), "give at least 8");
  expect_invalid(faiss_Clustering_train(new_clustering(12, 101), 100, rows.row(0), empty_index(12)), "too few for 101");
  expect_invalid(faiss_Clustering_train(new_clustering(11, 2), 100, rows.row(0), empty_index(12)), "must have d = 11");

  Index index;
  const auto make = [&](const char* description) {
    return faiss_index_factory(index.out(), 12, description, METRIC_L2);
  };
  expect_invalid(make("IVF4,PQ5"), "m is 5, which does not divide the dimension, 12; use one of 1, 2, 3, 4, 6, 12");
  expect_invalid(make("PCA8,PQ3"), "the dimension, 8; use one of 1, 2, 4, 8");
  expect_invalid(make("PQ0"), "m is 0");
  expect_invalid(make("PCA13,Flat"), "it can keep at most 12");
  expect_invalid(make("RR20000,Flat"), "from 1 to 16384");
  expect_invalid(make("IVF0,Flat"), "nlist is 0");
  expect_invalid(make("IVF17M,Flat"), "from 1 to 16777216");
  expect_invalid(make("IVF99999999999,Flat"), "too large");
  expect_refused(make("PQ4x17"), NEARSIDE_UNSUPPORTED, "from 1 to 16");
  expect_refused(make("IVF8"), NEARSIDE_UNSUPPORTED, "a comma and a code");
  expect_refused(make("IVF8,PQ4x8fs"), NEARSIDE_UNSUPPORTED, "fast-scan");
  expect_refused(make("IVF8, Flat"), NEARSIDE_UNSUPPORTED, "at \" Flat\"");

  for (const std::string description : {"IVF2,Flat", "SQ8", "RR,Flat", "PQ2,RFlat"}) {
    index = untrained(description, 12);
    Found found = blank(1, 1);
    expect_invalid(faiss_Index_add(index, 1, rows.row(0)), "not trained; call train");
    expect_invalid(faiss_Index_search(index, 1, rows.row(0), 1, found.distances.data(), found.labels.data()),
                   "not trained");
    EXPECT_EQ(remove_ids(index, select_range(0, 5)), 0U);
  }
}

TEST_P(Training, RefusesARowThatIsNotFiniteEvenOutsideItsSample) {
  Matrix rows = gaussian_matrix(50'000, 4, 7);
  const Index index = filled("IVF2,SQ8,RFlat", rows.slice(0, 100));
  rows.row(43'210)[2] = INFINITY;
  expect_invalid(faiss_Index_train(untrained("IVF2,Flat", 4), rows.rows, rows.row(0)), "row 43210");
  expect_invalid(faiss_Index_add(index, rows.rows, rows.row(0)), "row 43210");
  expect_invalid(faiss_Index_add(trained("RR,IVF2,Flat", rows.slice(0, 100)), rows.rows, rows.row(0)), "row 43210");
  expect_invalid(faiss_Index_add(trained("RR,Flat", rows), 1, Floats(4, FLT_MAX).data()), "overflows float32");
  EXPECT_EQ(faiss_Index_ntotal(index), 100);
}

TEST_P(Training, SmallPcaKeepsWhatVaries) {
  const Matrix rows = flat_cloud(600, 21, 5);
  for (const std::string description : {"PCA5,Flat", "PCAR5,Flat", "PCA9,RR,PCA5,Flat"}) {
    EXPECT_LT(squared_error(vectors_of(filled(description, rows)), rows), 1e-4) << description;
  }
  EXPECT_GT(squared_error(vectors_of(filled("PCA4,Flat", rows)), rows), 0.1);
  EXPECT_GT(recall(search(filled("PCA5,Flat", rows), rows, 5), nearest(Measure::l2, rows, rows, 5)), 0.98);
}

TEST_P(Training, WhiteningEvensOutTheDirections) {
  const Matrix rows = make_dataset("wide_dimensions", {1'000, 6, 1}, 8).base;
  const Index index = filled("PCAW6,Flat", rows);
  Matrix white(rows.rows, 6);
  must(faiss_Index_sa_encode(index, rows.rows, rows.row(0), reinterpret_cast<uint8_t*>(white.row(0))));
  for (int i = 0; i < 36; ++i) {
    double sum = 0;
    for (int64_t row = 0; row < rows.rows; ++row) sum += white.row(row)[i / 6] * white.row(row)[i % 6];
    EXPECT_THAT(sum, DoubleNear(i / 6 == i % 6 ? 1 : 0, 0.01));
  }
  expect_refused(faiss_Index_reconstruct(index, 0, white.row(0)), NEARSIDE_UNSUPPORTED, "whitening");
}

TEST_P(Training, RotationsKeepDistancesAndGiveAQueryTheSameBitsInAnyBatch) {
  const Dataset data = make_dataset("gaussian", {300, 37, 70}, 9);
  for (const std::string description : {"RR,Flat", "RR64,Flat"}) {
    const Index index = filled(description, data.base);
    const Found found = search(index, data.queries, 3);
    EXPECT_THAT(found.distances, testing::Pointwise(testing::FloatNear(1e-3),
                                                    nearest(Measure::l2, data.base, data.queries, 3).distances));
    expect_same(search(index, data.queries.slice(69, 1), 3), part_of(found, 69, 1, 3));
    EXPECT_LT(squared_error(vectors_of(index), data.base), 1e-10);
  }
}

TEST_P(Training, OpqSuitsItsCode) {
  Matrix rows = gaussian_matrix(1'000, 8, 10);
  for (int64_t i = 0; i < rows.rows * 8; ++i) rows.values[i] *= i % 8 < 4 ? 1 : 0.02F;
  EXPECT_LT(squared_error(vectors_of(filled("OPQ2,PQ2", rows)), rows),
            squared_error(vectors_of(filled("PQ2", rows)), rows) / 2);
}

TEST_P(Training, SmallRerankingIsExactAmongTheCandidatesWhereverTheRowsAre) {
  const Dataset data = make_dataset("clusters", {1'500, 16, 25}, 11);
  const Index base = filled("IVF8,PQ4x4", data.base);
  const Index index = filled("IDMap,IVF8,PQ4x4,RFlat", data.base);
  for (FaissIndex* each : {+base, +index}) adjust(each, "nprobe=3");
  const Found candidates = search(base, data.queries, 35);
  const Found expected = nearest(Measure::l2, data.base, data.queries, 10, [&](int64_t query, int64_t row) {
    return std::count(&candidates.labels[query * 35], &candidates.labels[query * 35] + 35, row) > 0;
  });
  Options options;
  options.rerank_factor = 3.5;
  expect_same(search(index, data.queries, 10, options), expected);
  const size_t before = memory().by_purpose[NEARSIDE_PURPOSE_ROWS].live_bytes;
  must(nearside_index_rerank_on_host(index, 1));
  EXPECT_LE(memory().by_purpose[NEARSIDE_PURPOSE_ROWS].live_bytes + (on_gpu() ? 1'500 * 16 * 4 : 0), before);
  expect_same(search(index, data.queries, 10, options), expected);
  expect_same(search(copy_to(index, device(), resources), data.queries, 10, options), expected);
  add(index, data.queries, run_of(-26, 25));
  adjust(index, "k_factor_rf=2000");
  EXPECT_EQ(search(index, data.queries, 1).labels, run_of(-26, 25));
  expect_invalid(nearside_index_rerank_on_host(base, 1), "RFlat");
}

TEST_P(Training, RerankingByCosine) {
  const Dataset data = make_dataset("mixed_norms", {500, 8, 10}, 12);
  const Index index = filled("L2norm,SQ4,Refine(L2norm,Flat)", data.base, Measure::inner_product);
  faiss_IndexRefineFlat_set_k_factor(index, 20);
  expect_same(search(index, data.queries, 5), nearest(Measure::cosine, data.base, data.queries, 5));
}

TEST_P(Training, SettingsReachThroughWrappers) {
  const Index index = filled("IDMap,L2norm,IVF4,Flat,RFlat", gaussian_matrix(100, 4, 13));
  Space space;
  must(faiss_ParameterSpace_new(space.out()));
  must(faiss_ParameterSpace_set_index_parameter(space, index, "k_factor_rf", 2.9));
  EXPECT_EQ(faiss_IndexRefineFlat_k_factor(faiss_IndexIDMap_sub_index(index)), 2);
  EXPECT_EQ(search(index, line(2), 100).labels.back(), -1);
  adjust(index, " nprobe=4e0,,max_codes=inf ");
  EXPECT_NE(search(index, line(2), 100).labels.back(), -1);
  expect_invalid(faiss_ParameterSpace_set_index_parameter(space, index, "efSearch", 1), "does not apply");
  expect_invalid(faiss_ParameterSpace_set_index_parameter(space, index, "nprobe", NAN), "at least 1");
  expect_invalid(faiss_ParameterSpace_set_index_parameter(space, empty_index(4), "nprobe", 1), "does not apply");
  expect_invalid(faiss_ParameterSpace_set_index_parameters(space, index, "nprobe=3x"), "a name and a number");
  EXPECT_EQ(faiss_ParameterSpace_n_combinations(space), 1U);
}

TEST_P(Training, TunerFindsTheFewestProbesThatReachTheGoal) {
  const Dataset data = make_dataset("gaussian", {4'000, 12, 60}, 14);
  const Found truth = nearest(Measure::l2, data.base, data.queries, 10);
  const Index index = filled("IVF64,Flat", data.base);
  const nearside_tuning tuning = tune(index, data.queries, 0.9);
  EXPECT_EQ(faiss_IndexIVF_nprobe(index), tuning.nprobe);
  EXPECT_EQ(tuning.rerank_factor, 0);
  EXPECT_GE(tuning.recall, 0.9);
  EXPECT_DOUBLE_EQ(recall(search(index, data.queries, 10), truth), tuning.recall);
  faiss_IndexIVF_set_nprobe(index, tuning.nprobe - 1);
  EXPECT_LT(recall(search(index, data.queries, 10), truth), 0.9);

  const Index refined = trained("IDMap,IVF64,PQ3x6,RFlat", data.base);
  const Ids ids = run_of(7'000, data.base.rows);
  add(refined, data.base, ids);
  EXPECT_GT(tune(refined, data.queries, 0.9).rerank_factor, 1);
  EXPECT_GE(recall(search(refined, data.queries, 10), labelled(truth, ids)), 0.9);

  const Index lossy = filled("IVF64,PQ3x6", data.base);
  EXPECT_THROW(tune(lossy, data.queries, 0.9), std::runtime_error);
  EXPECT_LT(tune(lossy, data.queries, 0.9, flat(data.base)).recall, 0.9);
  EXPECT_EQ(faiss_IndexIVF_nprobe(lossy), 1U);
}

TEST_P(Training, TunerTakesNoApproximateIndexForTheTruth) {
  const Matrix rows = gaussian_matrix(200, 8, 1);
  const Matrix queries = gaussian_matrix(10, 8, 2);
  Owned<FaissVectorTransform, faiss_VectorTransform_free> scaling;
  must(faiss_NormalizationTransform_new_with(scaling.out(), 8, 2));
  const auto behind_scaling = [&](const Index& inner) {
    Index index;
    must(faiss_IndexPreTransform_new_with_transform(index.out(), scaling, inner));
    train(index, rows);
    add(index, rows);
    return index;
  };
  const auto expect_no_truth = [&](FaissIndex* index, Here here = Here()) {
    nearside_tuning tuning{};
    tuning.size = sizeof tuning;
    expect_invalid(nearside_index_tune(index, 10, queries.row(0), 10, 0.9, nullptr, &tuning, nullptr), "exact must be",
                   here);
  };
  expect_no_truth(behind_scaling(untrained("PCA2,IVF4,Flat", 8)));
  EXPECT_EQ(tune(behind_scaling(untrained("L2norm,IVF4,Flat", 8)), queries, 1).recall, 1);
  EXPECT_EQ(tune(flat(rows), queries, 1).recall, 1);
  expect_no_truth(filled("HNSW4,SQ8", rows));
  if (!on_gpu()) expect_no_truth(filled("LSH", rows));
}

NEARSIDE_ON_BOTH_BACKENDS(Training);

}  // namespace
}  // namespace nearside::abi
