#include "core/quantize/kmeans.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "core/backend/backend_memory.hpp"
#include "core/ids/masks.hpp"
#include "core/quantize/reseeding.hpp"

namespace nearside {
namespace {

/// A GPU assigns this many products in some tens of milliseconds, so a longer search is cut up for its deadline.
constexpr int64_t kProductsPerCheck = int64_t{1} << 42;

/// Gives each empty run half the points of another, picked in proportion to its size, and marks both in `split`. The
/// halves' means usually differ a little, so the next round cuts that cluster in two. The runs cover `first` to `end`.
void split_runs(std::span<Run> runs, uint32_t first, uint32_t end, std::span<uint8_t> split, Random& random) {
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
    split[&donor - runs.data()] = split[&run - runs.data()] = 1;
    offer(donor);
    offer(run);
  }
}

/// The second half of a round: each centroid becomes the mean of its points.
///
/// An empty cluster is filled by splitting another. Where points repeat, the halves can have one mean, and one of them
/// is empty again in the next round. That part has then stalled, and from there on its empty clusters are reseeded.
class Update {
 public:
  /// With no `reseeding`, empty clusters are only ever filled by splitting.
  Update(Backend& backend, const Dense& points, const Assignment& assignment,
         const std::optional<Reseeder::Settings>& reseeding)
      : dense_(backend.dense()),
        points_(points),
        assignment_(assignment),
        order_(backend.make_buffer(sizeof(uint32_t) * points.count * assignment.parts, Purpose::scratch)),
        runs_(assignment.parts * assignment.clusters),
        split_(runs_.size()),
        stalled_(assignment.parts) {
    if (reseeding) reseeder_.emplace(backend, points, assignment, *reseeding);
  }

  KMeansRound plan(Random& random) {
    const std::vector<uint32_t> sizes = dense_.group(assignment_, order_->as<uint32_t>());
    KMeansRound round;
    round.imbalance = imbalance_of(sizes);
    to_reseed_.clear();
    for (int part = 0; part < assignment_.parts; ++part) round.splits += plan_part(part, sizes, random);
    return round;
  }

  void apply(float* centroids, bool whole_numbers, Random& random, const CallOptions& options) {
    options.check_deadline();
    dense_.average(points_, assignment_.parts, order_->as<uint32_t>(), runs_, whole_numbers, centroids);
    if (reseeder_ && !to_reseed_.empty()) reseeder_->reseed(to_reseed_, centroids, random, options);
  }

 private:
  /// Fills in the runs of one part's clusters, and returns how many were empty.
  int plan_part(int part, std::span<const uint32_t> sizes, Random& random) {
    const int64_t clusters = assignment_.clusters;
    const int64_t base = part * clusters;
    const auto first = static_cast<uint32_t>(part * points_.count);
    uint32_t end = first;
    int empty = 0;
    for (int64_t i = base; i < base + clusters; end += sizes[i++]) {
      runs_[i] = {end, sizes[i]};
      const bool was_split = std::exchange(split_[i], 0) != 0;
      if (sizes[i] > 0) continue;
      ++empty;
      if (was_split && reseeder_) stalled_[part] = true;
    }
    if (empty > 0 && !stalled_[part]) {
      split_runs(std::span(runs_).subspan(base, clusters), first, end, std::span(split_).subspan(base, clusters),
                 random);
    }
    for (int64_t i = base; stalled_[part] && i < base + clusters; ++i) {
      if (sizes[i] > 0) continue;
      runs_[i] = {first, 1};  // Any point will do for a cluster that gets no seed.
      to_reseed_.push_back(i);
    }
    return empty;
  }

  DenseOperations& dense_;
  Dense points_;
  Assignment assignment_;
  std::unique_ptr<Buffer> order_;
  std::vector<Run> runs_;
  std::vector<uint8_t> split_;  ///< Whether a cluster is a half from the round before.
  std::vector<bool> stalled_;   ///< For each part.
  std::vector<int64_t> to_reseed_;
  std::optional<Reseeder> reseeder_;
};

/// Runs the search in slices, and waits for each but the last, so that the deadline is checked between them.
void assign_points(Backend& backend, const RowStore& centroids, const Search& nearest) {
  const int64_t step = std::max<int64_t>(kProductsPerCheck / (centroids.size() * nearest.queries.dim), 1);
  for (int64_t first = 0; first < nearest.queries.count; first += step) {
    if (first > 0) download(backend, nearest.labels + first - 1, 1);
    nearest.options.check_deadline();
    centroids.search(nearest.slice(first, std::min(step, nearest.queries.count - first)));
  }
}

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
  nearest.options = options.stops();
  // By plain inner product a point need not prefer a centroid that equals it, so a seed would not fill a cluster.
  std::optional<Reseeder::Settings> reseeding;
  if (settings.spherical || settings.metric == Metric::l2) {
    reseeding = {settings.spherical, settings.whole_numbers, settings.spherical ? nullptr : nearest.distances};
  }
  Update update(backend, points, {points.count, 1, settings.clusters, nearest.labels, nullptr}, reseeding);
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
    store->write(centroids.rows(), positions, options.stops());
    const Clock::time_point searching = Clock::now();
    assign_points(backend, *store, nearest);
    const double objective = backend.dense().total(nearest.distances, points.count);
    search_seconds += seconds_since(searching);
    KMeansRound& round = rounds.emplace_back(update.plan(random));
    if (!settings.frozen) {
      update.apply(centroids.data, settings.whole_numbers, random, options);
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
    options.check_deadline();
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

Sample pick_codewords(Backend& backend, const Dense& points, const CodeFormat& format, Random& random) {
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

void train_codebooks(Backend& backend, const Dense& points, const CodeFormat& format, float* words, int rounds,
                     Random& random, const CallOptions& options) {
  const auto nearest = backend.make_buffer(points.count * format.fields, Purpose::scratch);
  Update update(backend, points, {points.count, format.fields, format.levels(), nullptr, nearest->as<uint8_t>()},
                Reseeder::Settings{});
  for (int round = 1; round <= rounds; ++round) {
    backend.dense().nearest_codewords(points, {format, words}, nearest->as<uint8_t>(), options.stops());
    options.check_deadline();
    update.plan(random);
    update.apply(words, /*whole_numbers=*/false, random, options);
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
