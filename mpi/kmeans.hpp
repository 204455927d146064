#pragma once

#include "mpi/options.hpp"
#include "mpi/points.hpp"
#include "mpi/shard.hpp"

namespace nearside::mpi {

/// Lloyd's algorithm over the points of all ranks, at least `clusters` of them. Every rank gets the same centroids,
/// which for the inner product have unit length.
std::vector<float> cluster(Group& group, const Points& points, int64_t clusters, FaissMetricType metric,
                           const Place& place, const Options& options);

}  // namespace nearside::mpi
