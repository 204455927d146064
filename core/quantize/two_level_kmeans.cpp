#include "core/quantize/kmeans.hpp"

#include <numeric>

#include "core/base/heartbeat.hpp"
#include "core/store/tile_store.hpp"

namespace nearside {
namespace {

constexpr int kMendingRounds = 2;

Sample cluster_into(Backend& backend, const Dense& points, int64_t clusters, KMeansSettings settings, Random& random,
                    const CallOptions& options) {
  settings.clusters = clusters;
  Sample centroids = pick_points(backend, points, clusters, random);
  run_kmeans(backend, points, centroids.dense(), settings, random, options);
  return centroids;
}

struct PointGroups {
  std::vector<uint32_t> sizes;
  std::vector<uint32_t> order;  ///< The points, group after group.
};

PointGroups split_into_groups(Backend& backend, const Dense& points, int64_t groups, const KMeansSettings& settings,
                              Random& random, const CallOptions& options) {
  const Sample some = pick_points(backend, points, std::min(points.count, kPointsPerCentroid * groups), random);
  const Sample centres = cluster_into(backend, some.dense(), groups, settings, random, options);
  const auto labels = backend.make_buffer(sizeof(int64_t) * points.count, Purpose::scratch);
  const auto order = backend.make_buffer(sizeof(uint32_t) * points.count, Purpose::scratch);
  const TileStore store = TileStore::of(backend.shared_from_this(), centres.dense().rows(), settings.metric);
  store.search({.queries = points.rows(), .k = 1, .labels = labels->as<int64_t>(), .options = options.stops()});
  PointGroups made{backend.dense().group({points.count, 1, groups, labels->as<int64_t>()}, order->as<uint32_t>()), {}};
  made.order = download(backend, order->as<uint32_t>(), points.count);
  return made;
}

/// A search estimates its threshold from some tiles of centroids, which would miss whole groups if those lay together.
Sample shuffled(Backend& backend, const Dense& points, Random& random) {
  std::vector<uint32_t> order(points.count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 1; i < points.count; ++i) std::swap(order[i], order[random.below(i + 1)]);
  Sample made(backend, points.count, points.dim);
  backend.dense().gather(points, order, made.dense().data);
  return made;
}

}  // namespace

Sample two_level_kmeans(Backend& backend, const Dense& points, const KMeansSettings& settings, Random& random,
                        const CallOptions& options) {
  // Fewer groups than the square root have fewer borders, and still make the rounds within them a small part.
  const auto count = static_cast<int64_t>(std::ceil(std::sqrt(static_cast<double>(settings.clusters)) / 4));
  Heartbeat heartbeat(options, "centroids", count + 1);
  const PointGroups groups = split_into_groups(backend, points, count, settings, random, heartbeat.options());
  Sample centroids(backend, settings.clusters, points.dim);
  for (int64_t first = 0; const int64_t size : groups.sizes) {
    const int64_t before = settings.clusters * first / points.count;
    if (const int64_t share = settings.clusters * (first + size) / points.count - before; share > 0) {
      const Sample members(backend, size, points.dim);
      backend.dense().gather(points, std::span(groups.order).subspan(first, size), members.dense().data);
      const Sample own = cluster_into(backend, members.dense(), share, settings, random, heartbeat.options());
      backend.copy(centroids.dense().slice(before, share).data, own.dense().data, sizeof(float) * own.dense().values(),
                   {});
    }
    first += size;
    heartbeat.finish_round();
  }
  centroids = shuffled(backend, centroids.dense(), random);
  KMeansSettings mending = settings;
  mending.rounds = kMendingRounds;
  run_kmeans(backend, points, centroids.dense(), mending, random, heartbeat.options());
  heartbeat.finish_round();
  return centroids;
}

}  // namespace nearside
