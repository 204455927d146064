// k-means for very many clusters, whose rounds would each cost too much.
#pragma once

#include "core/quantize/kmeans.hpp"

namespace nearside {

/// From this many lists on, an IVF index finds its centroids in two levels.
inline constexpr int64_t kMinTwoLevelClusters = 65'536;

/// Splits the points into a few groups, gives each a share of the clusters in proportion to its size, which balances
/// them, and runs `settings.rounds` rounds within each. Two rounds over all points then mend the groups' borders.
/// There are at least as many points as clusters, and no `settings.ranks`.
Sample two_level_kmeans(Backend& backend, const Dense& points, const KMeansSettings& settings, Random& random,
                        const CallOptions& options);

}  // namespace nearside
