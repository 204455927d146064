#include "mpi/kmeans.hpp"

#include <algorithm>
#include <numeric>

namespace nearside::mpi {
namespace {

/// As many as one index runs for its lists.
constexpr int kRounds = 10;
/// Of the sums that are reduced at a time.
constexpr int64_t kMostSums = int64_t{1} << 20;

/// This rank's points, by cluster.
struct Members {
  std::vector<int64_t> sizes;
  std::vector<uint32_t> order;

  /// A point whose distances all overflow has the label -1, and no cluster.
  Members(std::span<const idx_t> labels, int64_t clusters) : sizes(clusters), order(labels.size()) {
    for (const idx_t label : labels) {
      if (label >= 0) ++sizes[label];
    }
    std::vector<int64_t> next(clusters);
    std::exclusive_scan(sizes.begin(), sizes.end(), next.begin(), int64_t{0});
    for (size_t point = 0; point < labels.size(); ++point) {
      if (labels[point] >= 0) order[next[labels[point]]++] = static_cast<uint32_t>(point);
    }
  }
};

/// Moves each centroid to the mean of its points on all ranks, a block at a time. One rank divides a block's sums and
/// sends the means, since MPI does not promise that a reduction to all rounds alike on all.
void move_to_means(Group& group, const Points& points, const Members& members, std::span<const int64_t> sizes,
                   std::span<float> centroids) {
  const int dim = points.dim();
  const int64_t block = std::min(kMostSums / dim, std::ssize(sizes));
  std::vector<double> own(block * dim);
  std::vector<double> sums(own.size());
  auto member = members.order.begin();
  for (int64_t first = 0; first < std::ssize(sizes); first += block) {
    const int64_t count = std::min(block, std::ssize(sizes) - first);
    std::ranges::fill(own, 0);
    for (int64_t i = 0; i < count; ++i) {
      double* sum = &own[i * dim];
      for (int64_t left = members.sizes[first + i]; left > 0; --left) {
        std::transform(sum, sum + dim, points.row(*member++), sum, std::plus());
      }
    }
    const auto values = static_cast<int>(count * dim);
    const auto divider = static_cast<int>(first / block % group.size());
    float* means = &centroids[first * dim];
    group.exchange([&](Transfers& transfers) { transfers.sum_to(divider, own.data(), sums.data(), values); });
    for (int i = 0; group.rank() == divider && i < values; ++i) {
      means[i] = static_cast<float>(sums[i] / static_cast<double>(std::max<int64_t>(sizes[first + i / dim], 1)));
    }
    group.exchange([&](Transfers& transfers) { transfers.broadcast(means, values, MPI_FLOAT, divider); });
  }
}

/// Each empty cluster starts again at a random point, and so splits another that is picked in proportion to its size.
void restart_empty(const Points& points, std::span<const int64_t> sizes, uint64_t seed, std::span<float> centroids) {
  const int64_t empty = std::ranges::count(sizes, 0);
  if (empty == 0) return;
  const std::vector<float> fresh = points.gather(empty, seed, /*to_all=*/true);
  const float* next = fresh.data();
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] > 0) continue;
    std::copy_n(next, points.dim(), &centroids[i * points.dim()]);
    next += points.dim();
  }
}

}  // namespace

std::vector<float> cluster(Group& group, const Points& points, int64_t clusters, FaissMetricType metric,
                           const Place& place, const Options& options) {
  std::vector<float> centroids = points.gather(clusters, /*seed=*/1, /*to_all=*/true);
  const auto project = [&] {
    if (metric == METRIC_INNER_PRODUCT) faiss_fvec_renorm_L2(points.dim(), clusters, centroids.data());
  };
  project();
  const OwnedIndex nearest = place.make_index(points.dim(), "Flat", metric);
  std::vector<idx_t> labels(points.count());
  for (int round = 1; round <= kRounds; ++round) {
    const nearside_call_options step = options.for_step();
    check(faiss_Index_reset(nearest.get()));
    check(faiss_Index_add(nearest.get(), clusters, centroids.data()));
    check(nearside_index_search(nearest.get(), points.count(), points.row(0), 1, nullptr, labels.data(), &step));
    const Members members(labels, clusters);
    std::vector<int64_t> sizes = members.sizes;
    group.exchange([&](Transfers& transfers) { transfers.sum(sizes); });
    move_to_means(group, points, members, sizes, centroids);
    restart_empty(points, sizes, 1 + round, centroids);
    project();
    options.report("centroids", round, kRounds);
  }
  return centroids;
}

}  // namespace nearside::mpi
