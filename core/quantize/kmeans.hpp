// Lloyd's k-means, for centroids and PQ codebooks. Points, labels and centroids stay on the device; the host sees only
// the clusters' sizes, unless it must reseed (core/quantize/reseeding.hpp) or add up several ranks' means. Assignment
// is exact and sums have a fixed order, so a seed gives the same bits on every back end.
#pragma once

#include <functional>
#include <vector>

#include "core/backend/row_source.hpp"

namespace nearside {

inline constexpr int64_t kMaxClusters = int64_t{1} << 24;
/// The default limit on training points per centroid, as Faiss's max_points_per_centroid.
inline constexpr int64_t kPointsPerCentroid = 256;
inline constexpr uint64_t kDefaultSeed = 1234;

struct Quantizer;
/// Trains the encoder on as many of the rows as it can use, drawn by the default seed. Some types need no training.
void train_on_sample(Quantizer& encoder, Backend& backend, const RowSource& rows, const CallOptions& options);

/// The processes or threads that run one k-means together, each on its own points. All make the same calls in order.
struct Ranks {
  int rank = 0;
  int count = 1;
  /// Replaces each value by its sum over the ranks, with the same bits on all. Throws if any rank has failed.
  std::function<void(std::span<double>)> sum;

  template <typename T>
  std::vector<T> totals(const std::vector<T>& own) const {
    std::vector<double> values(own.begin(), own.end());
    if (!values.empty()) sum(values);
    return {values.begin(), values.end()};
  }
  /// The sum of `own` over the lower ranks, and over all.
  std::pair<int64_t, int64_t> place(int64_t own) const {
    std::vector<int64_t> ends(rank + 1);
    ends.resize(count + 1, own);
    ends = totals(ends);
    return {ends[rank], ends.back()};
  }
  /// The arrays of all ranks, joined in rank order.
  std::vector<float> concatenate(std::vector<float> own) const {
    const auto [first, total] = place(std::ssize(own));
    own.insert(own.begin(), first, 0);
    own.resize(total);
    return totals(own);
  }
};

struct KMeansSettings {
  int64_t clusters = 0;
  int rounds = 25;
  Metric metric = Metric::l2;
  bool spherical = false;        ///< Centroids have unit length.
  bool whole_numbers = false;    ///< Centroids are rounded.
  bool frozen = false;           ///< Centroids stay where they start.
  const Ranks* ranks = nullptr;  ///< Null if this call has all the points.
  bool overshoots = false;       ///< Steps go past the means, to converge sooner. Not with `whole_numbers`.
};

struct KMeansRound {
  double objective = 0;       ///< The sum of the points' distances, before the round moved the centroids.
  double seconds = 0;         ///< Since the run began.
  double search_seconds = 0;  ///< The part of `seconds` spent assigning points.
  double imbalance = 0;
  int splits = 0;  ///< The number of empty clusters.
};

/// Samples `count` of the points without replacement. `count` is at most points.count.
Sample pick_points(Backend& backend, const Dense& points, int64_t count, Random& random);

/// Updates `centroids` in place for exactly `settings.rounds` rounds. Ranks must pass equal `centroids` and `random`.
std::vector<KMeansRound> run_kmeans(Backend& backend, const Dense& points, const Dense& centroids,
                                    const KMeansSettings& settings, Random& random, const CallOptions& options);

/// From this many lists on, an IVF index finds its centroids in two levels.
inline constexpr int64_t kMinTwoLevelClusters = 65'536;

/// For very many clusters, whose rounds would each cost too much. It splits the points into a few groups, gives each a
/// share of the clusters in proportion to its size, which balances them, and runs `settings.rounds` rounds within each.
/// Two rounds over all points then mend the groups' borders. There are at least as many points as clusters, and no
/// `settings.ranks`.
Sample two_level_kmeans(Backend& backend, const Dense& points, const KMeansSettings& settings, Random& random,
                        const CallOptions& options);

struct KMeansRun {
  Sample centroids;
  std::vector<KMeansRound> rounds;
};

/// Runs k-means `runs` times, at least once, and returns the run with the best objective. Each starts from the host
/// array `start`, or from random points if that is empty.
KMeansRun best_kmeans(Backend& backend, const Dense& points, std::span<const float> start,
                      const KMeansSettings& settings, int runs, Random& random, const CallOptions& options);

/// Initial PQ codebooks from random points, laid out as a QuantizerView's tables.
Sample pick_codewords(Backend& backend, const Dense& points, const CodeFormat& format, Random& random);
/// Runs k-means in all subspaces at once, updating `codewords` in place.
void train_codebooks(Backend& backend, const Dense& points, const CodeFormat& format, float* codewords, int rounds,
                     Random& random, const CallOptions& options);

/// Faiss's imbalance factor: the expected cost of a search relative to lists of equal size, for which it is 1.
double imbalance_of(std::span<const uint32_t> sizes);

}  // namespace nearside
