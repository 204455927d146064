#include <cmath>

#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/backend/backend_memory.hpp"
#include "core/backend/caller_arrays.hpp"
#include "core/base/metrics.hpp"
#include "core/indexes/flat.hpp"
#include "core/quantize/kmeans.hpp"
#include "nearside/training.h"

using namespace nearside;
using namespace nearside::c_api;

/// Callers step through an array of these, so it has Faiss's layout.
struct FaissClusteringIterationStats_H {
  float obj;
  double time;
  double time_search;
  double imbalance_factor;
  int nsplit;
};
static_assert(sizeof(FaissClusteringIterationStats) == 40 && sizeof(FaissClusteringParameters) == 48);

namespace {

constexpr int kMaxRounds = 1'000'000;
constexpr FaissClusteringParameters kDefaults{25, 1, 0, 0, 0, 0, 0, 39, kPointsPerCentroid, kDefaultSeed, 32'768};

struct Clustering : HandleOf<Kind::clustering> {
  Clustering(idx_t d, idx_t k, const FaissClusteringParameters& given)
      : dim(checked_dim(d)), clusters(k), params(given) {
    checked_range(k, 1, kMaxClusters, "k");
    checked_range(params.niter, 0, kMaxRounds, "niter");
    checked_range(params.nredo, 1, kMaxRounds, "nredo");
    require(params.max_points_per_centroid >= 1, "max_points_per_centroid is ", params.max_points_per_centroid,
            "; it must be at least 1");
  }

  void train(Index& index, idx_t n, const void* x, const Options& options);
  KMeansRun run(const Index& index, const Rows& rows, const Ranks* ranks, const CallOptions& options) const {
    const InUse mark = index.mark_in_use();  // A callback cannot free the index.
    const int64_t total =
        ranks != nullptr ? checked_count(ranks->totals<idx_t>({rows.count})[0], "the sum of n") : rows.count;
    require(total >= clusters, ranks != nullptr ? "the sum of n" : "n", " is ", total, ", too few for ", clusters,
            " centroids; give at least one vector for each, and better 40 or more");
    // Each rank samples in proportion to its share of the vectors.
    const double share = static_cast<double>(rows.count) / static_cast<double>(total);
    const auto most =
        static_cast<int64_t>(std::ceil(share * static_cast<double>(clusters * params.max_points_per_centroid)));
    Backend& backend = *index.backend();
    Random random(params.seed >= 0 ? params.seed : Clock::now().time_since_epoch().count());
    CallerArrays arrays(backend, options);
    const Rows vectors = arrays.input(rows);
    std::optional<Sample> points;
    arrays.run([&](const CallOptions& call) { points = Sample::draw(backend, vectors, most, random, call); });
    const KMeansSettings settings{clusters,
                                  params.niter,
                                  index.metric(),
                                  params.spherical != 0,
                                  params.int_centroids != 0,
                                  params.frozen_centroids != 0 && !centroids.empty(),
                                  ranks};
    return best_kmeans(backend, points.value().dense(), centroids, settings, params.nredo, random, options);
  }

  int dim;
  int64_t clusters;
  FaissClusteringParameters params;
  std::vector<float> centroids;
  std::vector<FaissClusteringIterationStats> rounds;
};

void Clustering::train(Index& index, idx_t n, const void* x, const Options& options) {
  require(index.dim() == dim, "index has ", index.dim(), " dimensions; it must have d = ", dim);
  require_screened(index.metric());
  const Rows rows = options.rows_to_store(index, n, x);
  const std::optional<Ranks> ranks = options.ranks();
  Backend& backend = *index.backend();
  const KMeansRun best = run(index, rows, ranks ? &*ranks : nullptr, options.long_call());

  std::vector<float> values = download(backend, best.centroids.dense().data, best.centroids.dense().values());
  std::vector<FaissClusteringIterationStats> stats;
  stats.reserve(best.rounds.size());
  for (const KMeansRound& round : best.rounds) {
    stats.push_back(
        {static_cast<float>(round.objective), round.seconds, round.search_seconds, round.imbalance, round.splits});
  }
  const TileStore store = TileStore::of(index.backend(), best.centroids.dense().rows(), index.metric());
  index.change(options.call(), [&](Engine& engine) { engine.set_centroids(store, options.call()); });
  centroids = std::move(values);
  rounds = std::move(stats);
}

Clustering& unwrap_clustering(const FaissClustering* clustering) {
  return unwrap<Clustering>(clustering, "clustering");
}

template <typename T>
T get(const FaissClustering* clustering, T FaissClusteringParameters::*field) {
  return guarded_value([&] { return unwrap_clustering(clustering).params.*field; });
}

template <typename T>
T get(const FaissClusteringIterationStats* stats, T FaissClusteringIterationStats::*field) {
  return guarded_value([&] { return pointee(stats, "stats").*field; });
}

}  // namespace

void faiss_ClusteringParameters_init(FaissClusteringParameters* params) {
  guarded([&] { pointee(params, "params") = kDefaults; });
}

int faiss_Clustering_new(FaissClustering** p_clustering, int d, int k) {
  return faiss_Clustering_new_with_params(p_clustering, d, k, &kDefaults);
}

int faiss_Clustering_new_with_params(FaissClustering** p_clustering, int d, int k,
                                     const FaissClusteringParameters* cp) {
  return construct(p_clustering, "p_clustering", [&] { return new Clustering(d, k, pointee(cp, "cp")); });
}

void faiss_Clustering_free(FaissClustering* clustering) { destroy<Clustering>(clustering, "clustering"); }

int faiss_Clustering_train(FaissClustering* clustering, idx_t n, const float* x, FaissIndex* index) {
  return guarded([&] { unwrap_clustering(clustering).train(unwrap_index(index), n, x, Options()); });
}

nearside_status nearside_clustering_train(FaissClustering* clustering, idx_t n, const void* x, FaissIndex* index,
                                          const nearside_call_options* options) {
  return guarded_status([&] {
    unwrap_clustering(clustering).train(unwrap_index(index), n, x, Options(options, /*takes_reduction=*/true));
  });
}

void faiss_Clustering_centroids(FaissClustering* clustering, float** centroids, size_t* size) {
  lend_array(centroids, "centroids", size, [&] { return std::span(unwrap_clustering(clustering).centroids); });
}

void faiss_Clustering_iteration_stats(FaissClustering* clustering, FaissClusteringIterationStats** iteration_stats,
                                      size_t* size) {
  lend_array(iteration_stats, "iteration_stats", size, [&] { return std::span(unwrap_clustering(clustering).rounds); });
}

size_t faiss_Clustering_d(const FaissClustering* clustering) {
  return guarded_value([&] { return unwrap_clustering(clustering).dim; });
}

size_t faiss_Clustering_k(const FaissClustering* clustering) {
  return guarded_value([&] { return unwrap_clustering(clustering).clusters; });
}

int faiss_Clustering_niter(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::niter);
}

int faiss_Clustering_nredo(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::nredo);
}

int faiss_Clustering_verbose(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::verbose);
}

int faiss_Clustering_spherical(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::spherical);
}

int faiss_Clustering_int_centroids(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::int_centroids);
}

int faiss_Clustering_update_index(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::update_index);
}

int faiss_Clustering_frozen_centroids(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::frozen_centroids);
}

int faiss_Clustering_min_points_per_centroid(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::min_points_per_centroid);
}

int faiss_Clustering_max_points_per_centroid(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::max_points_per_centroid);
}

int faiss_Clustering_seed(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::seed);
}

size_t faiss_Clustering_decode_block_size(const FaissClustering* clustering) {
  return get(clustering, &FaissClusteringParameters::decode_block_size);
}

float faiss_ClusteringIterationStats_obj(const FaissClusteringIterationStats* stats) {
  return get(stats, &FaissClusteringIterationStats::obj);
}

double faiss_ClusteringIterationStats_time(const FaissClusteringIterationStats* stats) {
  return get(stats, &FaissClusteringIterationStats::time);
}

double faiss_ClusteringIterationStats_time_search(const FaissClusteringIterationStats* stats) {
  return get(stats, &FaissClusteringIterationStats::time_search);
}

double faiss_ClusteringIterationStats_imbalance_factor(const FaissClusteringIterationStats* stats) {
  return get(stats, &FaissClusteringIterationStats::imbalance_factor);
}

int faiss_ClusteringIterationStats_nsplit(const FaissClusteringIterationStats* stats) {
  return get(stats, &FaissClusteringIterationStats::nsplit);
}

int faiss_kmeans_clustering(size_t d, size_t n, size_t k, const float* x, float* centroids, float* q_error) {
  return guarded([&] {
    Clustering clustering(static_cast<idx_t>(d), static_cast<idx_t>(k), kDefaults);
    checked_array(centroids, 1, "centroids");
    const auto index = index_of<Flat>(default_backend(), clustering.dim, Metric::l2, Flat::Variant::plain);
    clustering.train(*index, static_cast<idx_t>(n), x, Options());
    CallerArrays arrays(*index->backend());
    float* out = arrays.output(centroids, std::ssize(clustering.centroids));
    arrays.run([&](const CallOptions& call) {
      index->backend()->copy(out, clustering.centroids.data(), sizeof(float) * k * d, call);
    });
    if (q_error != nullptr) *q_error = clustering.rounds.back().obj;
  });
}
