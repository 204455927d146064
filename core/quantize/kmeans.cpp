#include "core/quantize/kmeans.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "core/backend/backend_memory.hpp"
#include "core/base/float_mode.hpp"
#include "core/ids/masks.hpp"
#include "core/quantize/reseeding.hpp"
#include "core/store/tile_store.hpp"

namespace nearside {
namespace {

/// Multiply-adds of assignment between two deadline checks: some tens of milliseconds on a GPU.
constexpr int64_t kProductsPerCheck = int64_t{1} << 42;

/// Gives each empty cluster half the points of another, picked in proportion to its size, and marks both in `split`.
/// The halves' means usually differ a little, so the next round cuts that cluster in two. A run is a cluster's range in
/// the list of points sorted by cluster; together the runs cover positions `first` to `end`.
/// With several ranks, `own` has this rank's part of each run, and is split alike.
void split_runs(std::span<Run> runs, std::span<Run> own, uint32_t first, uint32_t end, std::span<uint8_t> split,
                Random& random) {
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
    if (!own.empty()) {  // An odd point counts in both halves, so that neither can be empty on every rank.
      Run& half = own[&donor - runs.data()];
      const uint32_t rest = half.count / 2;
      half.count -= rest;
      own[&run - runs.data()] = {half.first + rest, half.count};
    }
    split[&donor - runs.data()] = split[&run - runs.data()] = 1;
    offer(donor);
    offer(run);
  }
}

/// The second half of a round: each centroid becomes the mean of its points.
///
/// An empty cluster is filled by splitting another. Where points repeat, the halves can have one mean, and one of them
/// is empty again in the next round. That subspace has then stalled, and its empty clusters are reseeded from then on.
/// Plain k-means has one subspace. With several ranks, all plan the same runs over the points of all ranks.
class Update {
 public:
  /// With no `reseeding`, empty clusters are only ever filled by splitting. `ranks` needs a single subspace.
  Update(Backend& backend, const Dense& points, const Assignment& assignment,
         const std::optional<Reseeder::Settings>& reseeding, const Ranks* ranks = nullptr)
      : backend_(backend),
        ranks_(ranks),
        points_(points),
        assignment_(assignment),
        order_(backend.make_buffer(sizeof(uint32_t) * points.count * assignment.parts, Purpose::scratch)),
        runs_(assignment.parts * assignment.clusters),
        split_(runs_.size()),
        stalled_(assignment.parts) {
    if (reseeding) reseeder_.emplace(backend, points, assignment, *reseeding, ranks);
  }

  KMeansRound plan(Random& random) {
    std::vector<uint32_t> sizes = points_.count > 0 ? backend_.dense().group(assignment_, order_->as<uint32_t>())
                                                    : std::vector<uint32_t>(runs_.size());
    if (ranks_ != nullptr) {
      own_runs_.clear();
      for (uint32_t first = 0; const uint32_t size : sizes)
        own_runs_.push_back({std::exchange(first, first + size), size});
      sizes = ranks_->totals(sizes);
    }
    KMeansRound round;
    round.imbalance = imbalance_of(sizes);
    to_reseed_.clear();
    for (int part = 0; part < assignment_.parts; ++part) round.splits += plan_part(part, sizes, random);
    return round;
  }

  void apply(float* centroids, bool whole_numbers, Random& random, const CallOptions& options) {
    options.check_deadline();
    if (ranks_ != nullptr) {
      average_over_ranks(centroids, whole_numbers);
    } else {
      backend_.dense().average(points_, assignment_.parts, order_->as<uint32_t>(), runs_, whole_numbers, centroids);
    }
    if (reseeder_ && !to_reseed_.empty()) reseeder_->reseed(to_reseed_, centroids, random, options);
  }

  /// Marks the clusters that this round split or reseeded.
  std::vector<uint8_t> refilled() const {
    std::vector<uint8_t> marks = split_;
    for (const int64_t cluster : to_reseed_) marks[cluster] = 1;
    return marks;
  }

 private:
  /// Fills in the runs of one subspace's clusters, and returns how many were empty.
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
      split_runs(std::span(runs_).subspan(base, clusters), own_runs_, first, end,
                 std::span(split_).subspan(base, clusters), random);
    }
    for (int64_t i = base; stalled_[part] && i < base + clusters; ++i) {
      if (sizes[i] > 0) continue;
      runs_[i] = {first, 1};  // Its centroid if reseeding runs out of points.
      if (ranks_ != nullptr) own_runs_[i] = {0, points_.count > 0 ? 1U : 0U};
      to_reseed_.push_back(i);
    }
    return empty;
  }

  /// Averages this rank's points on the device, and then the ranks' means in float64, weighted by their counts.
  void average_over_ranks(float* centroids, bool whole_numbers) {
    const DefaultFloatMode mode;
    std::vector<Run> runs = own_runs_;
    std::ranges::replace(runs, 0U, Run{0, 1}, &Run::count);  // average() takes no empty run. These get the weight 0.
    if (points_.count > 0) backend_.dense().average(points_, 1, order_->as<uint32_t>(), runs, false, centroids);
    const int64_t dim = points_.dim;
    for_each_chunk(std::ssize(runs), sizeof(double) * (dim + 1), [&](int64_t first, int64_t count) {
      std::vector<float> means = download(backend_, centroids + first * dim, count * dim);
      std::vector<double> sums(count * dim + count);
      const std::span weights = std::span(sums).last(count);
      for (int64_t i = 0; i < count; ++i) weights[i] = own_runs_[first + i].count;
      for (int64_t i = 0; i < count * dim; ++i) sums[i] = means[i] * weights[i / dim];
      ranks_->sum(sums);
      for (int64_t i = 0; i < count * dim; ++i) {
        const double mean = sums[i] / weights[i / dim];
        means[i] = static_cast<float>(whole_numbers ? std::round(mean) : mean);
      }
      backend_.copy(centroids + first * dim, means.data(), sizeof(float) * means.size(), {});
    });
  }

  Backend& backend_;
  const Ranks* ranks_;
  Dense points_;
  Assignment assignment_;
  std::unique_ptr<Buffer> order_;
  std::vector<Run> runs_;
  std::vector<Run> own_runs_;   ///< With several ranks, this rank's part of each run.
  std::vector<uint8_t> split_;  ///< Whether each cluster took part in the latest split.
  std::vector<bool> stalled_;   ///< For each subspace.
  std::vector<int64_t> to_reseed_;
  std::optional<Reseeder> reseeder_;
};

/// Round after round, a centroid creeps the same way, so a step past its mean gets there in fewer rounds. The
/// first round's step is from a random point, and the last must end at the means, so those two stay as they are.
class Overshoot {
 public:
  Overshoot(Backend& backend, const Dense& centroids, int64_t rounds)
      : backend_(backend), centroids_(centroids), rounds_(rounds) {}

  /// Before the update of a round, counted from 1.
  void prepare(int64_t round) {
    due_ = round > 1 && round < rounds_;
    if (!due_) return;
    if (!before_) before_.emplace(backend_, centroids_.count, centroids_.dim);
    backend_.copy(before_->dense().data, centroids_.data, sizeof(float) * centroids_.values(), {});
  }

  /// After the update. Returns whether it moved the centroids on.
  bool apply(const Update& update) {
    if (due_) backend_.dense().overshoot(centroids_, before_.value().dense().data, update.refilled());
    return due_;
  }

 private:
  Backend& backend_;
  Dense centroids_;
  int64_t rounds_;
  bool due_ = false;
  std::optional<Sample> before_;
};

/// Runs the search in slices, and waits for each but the last, so that the deadline is checked between them.
void assign_points(Backend& backend, const TileStore& centroids, const Search& nearest) {
  const int64_t step = std::max<int64_t>(kProductsPerCheck / (centroids.size() * nearest.queries.dim), 1);
  for (int64_t first = 0; first < nearest.queries.count; first += step) {
    if (first > 0) download(backend, nearest.labels + first - 1, 1);
    nearest.options.check_deadline();
    centroids.search(nearest.slice(first, std::min(step, nearest.queries.count - first)));
  }
}

/// One random point from each of `count` equal strata of the points of all ranks. Every rank gets the same sample.
Sample pick_over_ranks(Backend& backend, const Dense& points, int64_t count, const Ranks& ranks, Random& random) {
  const auto [first, total] = ranks.place(points.count);
  std::vector<uint32_t> picks;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t begin = i * total / count;
    const int64_t own = begin + random.below((i + 1) * total / count - begin) - first;
    if (own >= 0 && own < points.count) picks.push_back(static_cast<uint32_t>(own));
  }
  Sample picked(backend, count, points.dim);
  if (!picks.empty()) backend.dense().gather(points, picks, picked.dense().data);
  const std::vector<float> all = ranks.concatenate(download(backend, picked.dense().data, picks.size() * points.dim));
  backend.copy(picked.dense().data, all.data(), sizeof(float) * all.size(), {});
  return picked;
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
  Update update(backend, points, {points.count, 1, settings.clusters, nearest.labels, nullptr}, reseeding,
                settings.ranks);
  Overshoot overshoot(backend, centroids, settings.overshoots ? settings.rounds : 0);
  TileStore store(backend.shared_from_this(), points.dim, settings.metric);

  const auto project = [&] {
    Rows scaled = centroids.rows();
    scaled.unit_length = true;
    if (settings.spherical) backend.dense().convert(scaled, centroids.data, /*check=*/false, {});
  };

  std::vector<KMeansRound> rounds;
  double search_seconds = 0;
  project();
  while (std::ssize(rounds) < settings.rounds) {
    store.rewind();
    store.write(centroids.rows(), {}, options.stops());
    const Clock::time_point searching = Clock::now();
    assign_points(backend, store, nearest);
    const double objective = points.count > 0 ? backend.dense().total(nearest.distances, points.count) : 0;
    search_seconds += seconds_since(searching);
    KMeansRound& round = rounds.emplace_back(update.plan(random));
    if (!settings.frozen) {
      overshoot.prepare(std::ssize(rounds));
      update.apply(centroids.data, settings.whole_numbers, random, options);
      project();
      if (overshoot.apply(update)) project();
    }
    round.objective = settings.ranks != nullptr ? settings.ranks->totals<double>({objective})[0] : objective;
    round.seconds = seconds_since(start);
    round.search_seconds = search_seconds;
    options.report("centroids", std::ssize(rounds), settings.rounds);
  }
  return rounds;
}

KMeansRun best_kmeans(Backend& backend, const Dense& points, std::span<const float> start,
                      const KMeansSettings& settings, int runs, Random& random, const CallOptions& options) {
  const Ranks* ranks = settings.ranks;
  // Ranks must make the same random choices, so they share a seed. Sums of 32 bits are exact in float64.
  if (ranks != nullptr) random = Random(ranks->totals<uint64_t>({random.bits() >> 32})[0]);
  const auto run = [&] {
    options.check_deadline();
    KMeansRun made{ranks != nullptr ? pick_over_ranks(backend, points, settings.clusters, *ranks, random)
                                    : pick_points(backend, points, settings.clusters, random),
                   {}};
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
  Sample codewords(backend, format.levels(), format.dim);
  const auto resident = resident_copy<uint32_t>(backend, order, Purpose::scratch);
  backend.dense().average(points, format.fields, resident->as<uint32_t>(), runs, false, codewords.dense().data);
  return codewords;
}

void train_codebooks(Backend& backend, const Dense& points, const CodeFormat& format, float* codewords, int rounds,
                     Random& random, const CallOptions& options) {
  const auto nearest = backend.make_buffer(points.count * format.fields * format.codeword_bytes(), Purpose::scratch);
  Update update(backend, points, {points.count, format.fields, format.levels(), nullptr, nearest->as<uint8_t>()},
                Reseeder::Settings{});
  Overshoot overshoot(backend, {codewords, int64_t{format.fields} * format.levels(), format.dim / format.fields},
                      rounds);
  for (int round = 1; round <= rounds; ++round) {
    backend.dense().nearest_codewords(points, {format, codewords}, nearest->as<uint8_t>(), options.stops());
    options.check_deadline();
    update.plan(random);
    overshoot.prepare(round);
    update.apply(codewords, /*whole_numbers=*/false, random, options);
    overshoot.apply(update);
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
