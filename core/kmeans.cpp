#include "core/kmeans.hpp"

#include <algorithm>
#include <map>

#include "core/backend_memory.hpp"
#include "core/masks.hpp"

namespace nearside {
namespace {

/// Fills in the runs of one part's clusters, from `first` on, and returns how many were empty. Such a cluster takes
/// half the points of another, picked in proportion to its size. The halves' means differ a little, so the next round
/// cuts that cluster in two.
int plan_runs(std::span<const uint32_t> sizes, uint32_t first, std::span<Run> runs, Random& random) {
  uint32_t end = first;
  for (size_t i = 0; i < sizes.size(); end += sizes[i++]) runs[i] = {end, sizes[i]};
  const auto empty = static_cast<int>(std::ranges::count(sizes, 0U));
  if (empty == 0) return 0;
  std::map<uint32_t, Run*> divisible;
  const auto offer = [&](Run& run) {
    if (run.count > 1) divisible.emplace(run.first + run.count, &run);
  };
  for (Run& run : runs) offer(run);
  for (Run& run : runs) {
    if (run.count > 0) continue;
    // There are at least as many points as clusters, so while one is empty another is divisible.
    auto found = divisible.upper_bound(first + static_cast<uint32_t>(random.below(end - first)));
    if (found == divisible.end()) found = divisible.begin();
    Run& donor = *found->second;
    divisible.erase(found);
    run.count = donor.count / 2;
    donor.count -= run.count;
    run.first = donor.first + donor.count;
    offer(donor);
    offer(run);
  }
  return empty;
}

/// The second half of a round: each centroid becomes the mean of its points.
class Update {
 public:
  Update(Backend& backend, const Dense& points, const Assignment& assignment)
      : dense_(backend.dense()),
        points_(points),
        assignment_(assignment),
        order_(backend.make_buffer(sizeof(uint32_t) * points.count * assignment.parts, Purpose::scratch)),
        runs_(assignment.parts * assignment.clusters) {}

  KMeansRound plan(Random& random) {
    const std::vector<uint32_t> sizes = dense_.group(assignment_, order_->as<uint32_t>());
    KMeansRound round;
    round.imbalance = imbalance_of(sizes);
    const auto clusters = static_cast<size_t>(assignment_.clusters);
    for (size_t part = 0; part < static_cast<size_t>(assignment_.parts); ++part) {
      round.splits += plan_runs(std::span(sizes).subspan(part * clusters, clusters), part * points_.count,
                                std::span(runs_).subspan(part * clusters, clusters), random);
    }
    return round;
  }

  void apply(float* centroids, bool whole_numbers) {
    dense_.average(points_, assignment_.parts, order_->as<uint32_t>(), runs_, whole_numbers, centroids);
  }

 private:
  DenseOperations& dense_;
  Dense points_;
  Assignment assignment_;
  std::unique_ptr<Buffer> order_;
  std::vector<Run> runs_;
};

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

}  // namespace

Sample pick_points(Backend& backend, const Dense& points, int64_t count, Random& random) {
  Sample picked(backend, count, points.dim);
  backend.dense().gather(points, random.pick(count, points.count), picked.dense().data);
  return picked;
}

std::vector<KMeansRound> run_kmeans(Backend& backend, const Dense& points, const Dense& centroids,
                                    const KMeansSettings& settings, Random& random, const CallOptions& options) {
  const Clock::time_point start = Clock::now();
  const auto labels = backend.make_buffer(sizeof(int64_t) * points.count, Purpose::scratch);
  const Sample distances(backend, points.count, 1);
  Search nearest;
  nearest.queries = points.rows();
  nearest.k = 1;
  nearest.distances = distances.dense().data;
  nearest.labels = labels->as<int64_t>();
  Update update(backend, points, {points.count, 1, settings.clusters, nearest.labels, nullptr});
  const std::unique_ptr<RowStore> store = backend.make_store(points.dim, settings.metric);
  const std::vector<int64_t> positions = run_of(0, settings.clusters);
  const auto project = [&] {
    Rows scaled = centroids.rows();
    scaled.unit_length = true;
    if (settings.spherical) backend.dense().convert(scaled, centroids.data, /*check=*/false, {});
  };

  std::vector<KMeansRound> rounds;
  double search_seconds = 0;
  project();
  while (std::ssize(rounds) < settings.rounds) {
    store->write(centroids.rows(), positions, {});
    const Clock::time_point searching = Clock::now();
    store->search(nearest);
    const double objective = backend.dense().total(nearest.distances, points.count);
    search_seconds += seconds_since(searching);
    KMeansRound& round = rounds.emplace_back(update.plan(random));
    if (!settings.frozen) {
      update.apply(centroids.data, settings.whole_numbers);
      project();
    }
    round.objective = objective;
    round.seconds = seconds_since(start);
    round.search_seconds = search_seconds;
    options.report("centroids", std::ssize(rounds), settings.rounds);
  }
  return rounds;
}

KMeansRun best_kmeans(Backend& backend, const Dense& points, std::span<const float> start,
                      const KMeansSettings& settings, int runs, Random& random, const CallOptions& options) {
  const auto run = [&] {
    KMeansRun made{pick_points(backend, points, settings.clusters, random), {}};
    if (!start.empty()) backend.copy(made.centroids.dense().data, start.data(), start.size_bytes(), {});
    made.rounds = run_kmeans(backend, points, made.centroids.dense(), settings, random, options);
    return made;
  };
  const auto cost = [&](const KMeansRun& made) {
    return made.rounds.empty() ? 0 : (settings.metric == Metric::l2 ? 1 : -1) * made.rounds.back().objective;
  };
  KMeansRun best = run();
  for (int done = 1; done < runs; ++done) {
    if (KMeansRun other = run(); cost(other) < cost(best)) best = std::move(other);
  }
  return best;
}

Sample pick_words(Backend& backend, const Dense& points, const CodeFormat& format, Random& random) {
  std::vector<uint32_t> order;
  std::vector<Run> runs;
  for (int part = 0; part < format.fields; ++part) {
    for (const uint32_t point : random.pick(format.levels(), points.count)) {
      runs.push_back({static_cast<uint32_t>(order.size()), 1});
      order.push_back(point);
    }
  }
  Sample words(backend, format.levels(), format.dim);
  const auto resident = resident_copy<uint32_t>(backend, order, Purpose::scratch);
  backend.dense().average(points, format.fields, resident->as<uint32_t>(), runs, false, words.dense().data);
  return words;
}

void train_words(Backend& backend, const Dense& points, const CodeFormat& format, float* words, int rounds,
                 Random& random, const CallOptions& options) {
  const auto nearest = backend.make_buffer(points.count * format.fields, Purpose::scratch);
  Update update(backend, points, {points.count, format.fields, format.levels(), nullptr, nearest->as<uint8_t>()});
  for (int round = 1; round <= rounds; ++round) {
    backend.dense().nearest_words(points, {format, words}, nearest->as<uint8_t>(), {});
    update.plan(random);
    update.apply(words, /*whole_numbers=*/false);
    options.report("codebooks", round, rounds);
  }
}

double imbalance_of(std::span<const uint32_t> sizes) {
  double sum = 0;
  double squares = 0;
  for (const double size : sizes) {
    sum += size;
    squares += size * size;
  }
  return sum > 0 ? squares * static_cast<double>(sizes.size()) / (sum * sum) : 1;
}

}  // namespace nearside
