#include "mpi/kmeans.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

namespace nearside::mpi {
namespace {

/// As many as one index runs for its lists.
constexpr int kRounds = 10;
/// Of the sums that are reduced at a time.
constexpr int64_t kMostSums = int64_t{1} << 20;
/// Less than this, 1 - cosine is the rounding of a float32 centroid.
constexpr double kMinCosineDistance = 1e-12;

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

/// The squared distance, or for inner product the cosine distance. 0 for a point that lies on the centroid.
double distance_from(const float* centroid, const float* point, int dim, FaissMetricType metric) {
  double difference = 0;
  double product = 0;
  double squares = 0;
  double centroid_squares = 0;
  for (int i = 0; i < dim; ++i) {
    difference += (double{point[i]} - centroid[i]) * (double{point[i]} - centroid[i]);
    product += double{point[i]} * centroid[i];
    squares += double{point[i]} * point[i];
    centroid_squares += double{centroid[i]} * centroid[i];
  }
  if (metric != METRIC_INNER_PRODUCT) return difference;
  if (squares == 0) return 0;
  const double distance = centroid_squares > 0 ? 1 - product / std::sqrt(squares * centroid_squares) : 1;
  return distance > kMinCosineDistance ? distance : 0;
}

struct Candidate {
  float distance;
  std::span<const float> values;
};

/// Keeps up to `wanted` distinct points, farthest first. Ties go by value, so the ranks' shares make no difference.
void keep_farthest(std::vector<Candidate>& candidates, size_t wanted) {
  std::ranges::sort(candidates, [](const Candidate& a, const Candidate& b) {
    return a.distance != b.distance ? a.distance > b.distance
                                    : std::ranges::lexicographical_compare(a.values, b.values);
  });
  candidates.erase(std::ranges::unique(candidates, std::ranges::equal, &Candidate::values).begin(), candidates.end());
  candidates.resize(std::min(wanted, candidates.size()));
}

/// Gives empty clusters new centroids.
///
/// Each starts again at a random point, and so splits another that is picked in proportion to its size. Where points
/// repeat, that point is often a centroid already. From the first such miss on, empty clusters take the points that lie
/// farthest from their centroids.
class Restarts {
 public:
  Restarts(Group& group, const Points& points, FaissMetricType metric)
      : group_(group), points_(points), metric_(metric) {}

  void fill(std::span<const int64_t> sizes, std::span<const idx_t> labels, uint64_t seed, std::span<float> centroids) {
    std::vector<int64_t> empty;
    for (int64_t i = 0; i < std::ssize(sizes); ++i) {
      if (sizes[i] == 0) empty.push_back(i);
    }
    stalled_ = stalled_ || std::ranges::any_of(restarted_, [&](int64_t cluster) { return sizes[cluster] == 0; });
    restarted_ = empty;
    if (empty.empty()) return;
    const int dim = points_.dim();
    const auto place = [&](const std::vector<float>& fresh) {
      for (size_t i = 0; i < fresh.size() / dim; ++i) std::copy_n(&fresh[i * dim], dim, &centroids[empty[i] * dim]);
    };
    place(points_.gather(std::ssize(empty), seed, /*to_all=*/true));
    stalled_ = stalled_ || has_equal_rows(centroids);
    if (stalled_) place(farthest(labels, centroids, empty.size()));
  }

 private:
  bool has_equal_rows(std::span<const float> centroids) const {
    std::unordered_set<std::string_view> seen;
    for (size_t at = 0; at < centroids.size(); at += points_.dim()) {
      if (!seen.emplace(reinterpret_cast<const char*>(&centroids[at]), sizeof(float) * points_.dim()).second)
        return true;
    }
    return false;
  }

  /// Collective: up to `wanted` distinct points of all ranks, none of which lies on its centroid.
  std::vector<float> farthest(std::span<const idx_t> labels, std::span<const float> centroids, size_t wanted) const {
    const auto dim = static_cast<size_t>(points_.dim());
    std::vector<Candidate> candidates;
    for (int64_t i = 0; i < points_.count(); ++i) {
      if (labels[i] < 0) continue;
      const double distance = distance_from(&centroids[labels[i] * dim], points_.row(i), points_.dim(), metric_);
      if (distance > 0) candidates.push_back({static_cast<float>(distance), {points_.row(i), dim}});
    }
    keep_farthest(candidates, wanted);
    std::vector<float> own;  // Each row is a distance and then its point.
    for (const Candidate& candidate : candidates) {
      own.push_back(candidate.distance);
      own.insert(own.end(), candidate.values.begin(), candidate.values.end());
    }
    const Shares shares = Shares::of(group_.collect(std::ssize(candidates)));
    const RowType type(points_.dim() + 1, MPI_FLOAT);
    std::vector<float> all(shares.total() * (dim + 1));
    group_.exchange([&](Transfers& transfers) {
      transfers.gather_to_all(own.data(), shares.counts[group_.rank()], all.data(), shares, type.get());
    });
    candidates.clear();
    for (size_t at = 0; at < all.size(); at += dim + 1) candidates.push_back({all[at], {&all[at + 1], dim}});
    keep_farthest(candidates, wanted);
    std::vector<float> chosen;
    for (const Candidate& candidate : candidates)
      chosen.insert(chosen.end(), candidate.values.begin(), candidate.values.end());
    return chosen;
  }

  Group& group_;
  const Points& points_;
  FaissMetricType metric_;
  std::vector<int64_t> restarted_;  ///< In the round before.
  bool stalled_ = false;
};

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
  Restarts restarts(group, points, metric);
  for (int round = 1; round <= kRounds; ++round) {
    const nearside_call_options step = options.for_step();
    check(faiss_Index_reset(nearest.get()));
    check(faiss_Index_add(nearest.get(), clusters, centroids.data()));
    check(nearside_index_search(nearest.get(), points.count(), points.row(0), 1, nullptr, labels.data(), &step));
    const Members members(labels, clusters);
    std::vector<int64_t> sizes = members.sizes;
    group.exchange([&](Transfers& transfers) { transfers.sum(sizes); });
    move_to_means(group, points, members, sizes, centroids);
    restarts.fill(sizes, labels, 1 + round, centroids);
    project();
    options.report("centroids", round, kRounds);
  }
  return centroids;
}

}  // namespace nearside::mpi
