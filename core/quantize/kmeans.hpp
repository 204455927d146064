// Lloyd's algorithm. Points, labels and centroids stay on the device; the host sees only the clusters' sizes,
// unless it must reseed (core/quantize/reseeding.hpp). Assignment is exact and sums have one order, so a seed gives the
// same bits on every back end.
#pragma once

#include <vector>

#include "core/backend/row_source.hpp"

namespace nearside {

inline constexpr int64_t kMaxClusters = int64_t{1} << 24;
/// A sample of this many points for each centroid is as good as all of them.
inline constexpr int64_t kPointsPerCentroid = 256;
inline constexpr uint64_t kDefaultSeed = 1234;

struct KMeansSettings {
  int64_t clusters = 0;
  int rounds = 25;
  Metric metric = Metric::l2;
  bool spherical = false;      ///< Centroids have unit length.
  bool whole_numbers = false;  ///< Centroids are rounded.
  bool frozen = false;         ///< Centroids stay where they start.
};

struct KMeansRound {
  double objective = 0;  ///< The sum of the points' distances, before the round moved the centroids.
  double seconds = 0;    ///< Since the run began, like the next.
  double search_seconds = 0;
  double imbalance = 0;
  int splits = 0;
};

/// Distinct points, at random. There must be enough.
Sample pick_points(Backend& backend, const Dense& points, int64_t count, Random& random);

/// Moves `centroids` for exactly `settings.rounds` rounds.
std::vector<KMeansRound> run_kmeans(Backend& backend, const Dense& points, const Dense& centroids,
                                    const KMeansSettings& settings, Random& random, const CallOptions& options);

struct KMeansRun {
  Sample centroids;
  std::vector<KMeansRound> rounds;
};

/// The one with the best objective of `runs` runs, at least 1. Each starts from the centroids of `start`, on the host,
/// or with none from random points.
KMeansRun best_kmeans(Backend& backend, const Dense& points, std::span<const float> start,
                      const KMeansSettings& settings, int runs, Random& random, const CallOptions& options);

/// Codebooks to start from, as a QuantizerView's tables.
Sample pick_codewords(Backend& backend, const Dense& points, const CodeFormat& format, Random& random);
/// Moves the words of all parts together.
void train_codebooks(Backend& backend, const Dense& points, const CodeFormat& format, float* words, int rounds,
                     Random& random, const CallOptions& options);

/// 1 for lists of one size; a search takes about this many times as long as it would with those.
double imbalance_of(std::span<const uint32_t> sizes);

}  // namespace nearside
