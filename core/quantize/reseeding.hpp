// New centroids for the empty clusters of k-means, where splitting a cluster has not filled them.
#pragma once

#include <span>
#include <vector>

#include "core/backend/operations.hpp"
#include "core/base/random.hpp"

namespace nearside {

struct Ranks;

/// Moves empty clusters to the distinct points that lie farthest from their own centroids. It works on the host, in
/// float64, so every back end gives the same centroids.
class Reseeder {
 public:
  struct Settings {
    bool spherical = false;      ///< Only a point's direction counts.
    bool whole_numbers = false;  ///< Centroids are rounded.
    /// The squared distance of each point to its centroid, in the back end's memory, or null.
    const float* distances = nullptr;
  };

  /// With `ranks`, which may be null, seeds come from the points of all ranks, and all get the same.
  Reseeder(Backend& backend, const Dense& points, const Assignment& assignment, const Settings& settings,
           const Ranks* ranks);

  /// `empty` holds subspace * clusters + cluster, ascending. A cluster for which no point is left stays as it is.
  void reseed(std::span<const int64_t> empty, float* centroids, Random& random, const CallOptions& options);

 private:
  void fetch_candidates(Random& random, const CallOptions& options);
  /// Up to `wanted` distinct subvectors of the candidates in subspace `part`, farthest from their centroids first and
  /// none at distance 0. They are valid until the next call.
  std::vector<const float*> farthest(const Assignment& on_host, int part, const float* centroids, size_t wanted);

  Backend& backend_;
  Dense points_;
  Assignment assignment_;
  Settings settings_;
  const Ranks* ranks_;
  int width_;                         ///< The dimensions of a subspace.
  std::vector<uint32_t> candidates_;  ///< The points that may become seeds.
  std::vector<float> values_;         ///< Those points, on the host.
  std::vector<float> offers_;         ///< All ranks' farthest points, each after its negated distance.
};

}  // namespace nearside
