// New centroids for the empty clusters of k-means, where splitting a cluster has not filled them.
#pragma once

#include <span>
#include <vector>

#include "core/backend/operations.hpp"
#include "core/base/random.hpp"

namespace nearside {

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

  Reseeder(Backend& backend, const Dense& points, const Assignment& assignment, const Settings& settings);

  /// `empty` ascends, and counts clusters through all parts. A cluster for which no point is left stays as it is.
  void reseed(std::span<const int64_t> empty, float* centroids, Random& random, const CallOptions& options);

 private:
  void fetch_candidates(Random& random, const CallOptions& options);
  /// Up to `wanted` distinct values of one part of the candidates, farthest first, and none that lies on its centroid.
  std::vector<const float*> farthest(const Assignment& on_host, int part, const float* centroids, size_t wanted) const;

  Backend& backend_;
  Dense points_;
  Assignment assignment_;
  Settings settings_;
  int width_;                         ///< The dimensions of a part.
  std::vector<uint32_t> candidates_;  ///< The points that are looked at.
  std::vector<float> values_;         ///< Those points, on the host.
};

}  // namespace nearside
