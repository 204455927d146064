#include "core/graph/neighbours.hpp"

#include <cmath>

#include "core/base/parallel.hpp"
#include "core/graph/node_store.hpp"
#include "core/quantize/kmeans.hpp"

namespace nearside {
namespace {

constexpr int64_t kCellsPerNode = 8;
constexpr int64_t kSamplePerCell = 128;
constexpr int kCellRounds = 10;

struct Cell {
  std::vector<int32_t> rows;      ///< The indexes of the nodes whose nearest cell it is.
  std::vector<int32_t> searched;  ///< The nodes among whose nearest it is.
};

/// Calls visit(first, Dense) with the vectors of each chunk of the nodes, in the back end's memory.
template <typename Visit>
void for_each_gathered(const GraphContext& context, std::span<const int32_t> nodes, size_t more_bytes, Visit visit) {
  const Chunks chunks = chunks_of(context.backend, std::ssize(nodes), sizeof(float) * context.dim() + more_bytes);
  const Temporary<float> memory(context.backend, chunks.size() * context.dim());
  chunks.for_each([&](int64_t first, int64_t count) {
    context.options.check_deadline();
    context.operations().gather(context.vectors, nodes.subspan(first, count), memory.data());
    visit(first, Dense{memory.data(), count, context.dim()});
  });
}

TileStore train_cells(const GraphContext& context, std::span<const int32_t> nodes, int64_t cells) {
  Random random(kDefaultSeed);
  std::vector<int32_t> picked(std::min(cells * kSamplePerCell, std::ssize(nodes)));
  const int64_t stratum = std::ssize(nodes) / std::ssize(picked);
  for (int64_t i = 0; i < std::ssize(picked); ++i)
    picked[i] = nodes[i * std::ssize(nodes) / std::ssize(picked) + random.below(stratum)];
  const Sample points(context.backend, std::ssize(picked), context.dim());
  context.operations().gather(context.vectors, picked, points.dense().data);
  const Metric metric = context.vectors.store.metric;
  const Sample centroids = pick_points(context.backend, points.dense(), cells, random);
  run_kmeans(context.backend, points.dense(), centroids.dense(),
             {.clusters = cells, .rounds = kCellRounds, .metric = metric, .spherical = metric == Metric::inner_product},
             random, context.options.stops());
  return TileStore::of(context.backend.shared_from_this(), centroids.dense().rows(), metric);
}

std::vector<Cell> make_cells(const GraphContext& context, std::span<const int32_t> nodes, int64_t count) {
  const TileStore centroids = train_cells(context, nodes, count);
  std::vector<Cell> cells(count);
  std::vector<int64_t> labels;
  for_each_gathered(context, nodes, 0, [&](int64_t first, const Dense& chunk) {
    labels.resize(chunk.count * kCellsPerNode);
    centroids.search(
        {.queries = chunk.rows(), .k = kCellsPerNode, .labels = labels.data(), .options = context.options.stops()});
    const int64_t shares = std::min(parallel_width(), 8);
    parallel_for(shares, [&](int64_t share) {
      const int64_t begin = count * share / shares;
      const auto own = static_cast<uint64_t>(count * (share + 1) / shares - begin);
      for (size_t i = 0; i < labels.size(); ++i) {
        if (static_cast<uint64_t>(labels[i] - begin) >= own) continue;
        const auto row = static_cast<int32_t>(first + i / kCellsPerNode);
        cells[labels[i]].searched.push_back(nodes[row]);
        if (i % kCellsPerNode == 0) cells[labels[i]].rows.push_back(row);
      }
    });
  });
  return cells;
}

}  // namespace

void for_each_neighbours(const GraphContext& context, std::span<const int32_t> nodes, int64_t k, bool exact,
                         const std::function<void(const NeighbourChunk&)>& visit) {
  constexpr int64_t kScannedPerNeighbour = 64;
  constexpr double kScannedPerRoot = 32;  // So that choosing the cells costs less than searching them.
  const int64_t count = std::ssize(nodes);
  const int64_t scanned = std::max({context.limits().scanned_rows, kScannedPerNeighbour * k,
                                    static_cast<int64_t>(kScannedPerRoot * std::sqrt(static_cast<double>(count)))});
  const bool whole = exact || count <= 2 * scanned;
  std::vector<Cell> cells = whole ? std::vector<Cell>{{run_of_nodes(0, count), {nodes.begin(), nodes.end()}}}
                                  : make_cells(context, nodes, kCellsPerNode * count / scanned);

  TileStore store(context.backend.shared_from_this(), context.dim(), context.vectors.store.metric);
  int64_t done = 0;
  for (Cell& cell : cells) {
    if (cell.rows.empty()) continue;
    store.rewind();
    store.reserve(std::ssize(cell.searched));
    for_each_gathered(context, cell.searched, 0, [&](int64_t /*first*/, const Dense& chunk) {
      store.write(chunk.rows(), {}, context.options.stops());
    });
    while (whole && store.wants_merge(MergeGoal::routine) && store.merge(MergeGoal::routine))
      context.options.check_deadline();

    std::vector<int32_t> queries(cell.rows.size());
    std::ranges::transform(cell.rows, queries.begin(), [&](int32_t row) { return nodes[row]; });
    const bool named = cell.searched.back() != std::ssize(cell.searched) - 1;
    for_each_gathered(context, queries, k * (sizeof(int64_t) + sizeof(float)), [&](int64_t first, const Dense& chunk) {
      context.options.report("neighbours", done, count);
      const Temporary<int64_t> labels(context.backend, chunk.count * k);
      const Temporary<float> distances(context.backend, chunk.count * k);
      store.search({.queries = chunk.rows(),
                    .k = k,
                    .distances = distances.data(),
                    .labels = labels.data(),
                    .options = context.options.stops()});
      visit({std::span(cell.rows).subspan(first, chunk.count), std::span(queries).subspan(first, chunk.count),
             std::span(cell.searched).first(named ? cell.searched.size() : 0), labels.data(), distances.data()});
      done += chunk.count;
    });
    cell = {};
  }
}

void make_knn_graph(const std::shared_ptr<Backend>& backend, const Rows& rows, Metric metric, int64_t k, bool exact,
                    float* distances, int64_t* labels, const CallOptions& options) {
  TileStore store(backend, rows.dim, metric, /*read_by_key=*/true);
  store.write(rows, {}, options);
  const TileStore::Pinned pinned = store.pin(/*outlives_call=*/true, /*by_key=*/true);
  GraphContext context{*backend, {pinned.view}, options};
  context.options.stream.reset();
  const int64_t width = std::min(k + 1, rows.count);
  for_each_neighbours(context, run_of_nodes(0, rows.count), width, exact, [&](const NeighbourChunk& chunk) {
    const std::vector<int64_t> found = download(*backend, chunk.labels, chunk.nodes.size() * width);
    const std::vector<float> scores = download(*backend, chunk.distances, distances != nullptr ? found.size() : 0);
    for_each_node(std::ssize(chunk.nodes), [&](int64_t i) {
      int64_t out = chunk.nodes[i] * k;
      const int64_t end = out + k;
      for (int64_t at = i * width; at < (i + 1) * width && found[at] >= 0 && out < end; ++at) {
        const int64_t other = chunk.names.empty() ? found[at] : chunk.names[found[at]];
        if (other == chunk.nodes[i]) continue;
        if (distances != nullptr) distances[out] = scores[at];
        labels[out++] = other;
      }
      std::fill(labels + out, labels + end, -1);
      if (distances != nullptr) std::fill(distances + out, distances + end, distance_of(metric, kNoKey));
    });
  });
  options.report("neighbours", rows.count, rows.count);
}

}  // namespace nearside
