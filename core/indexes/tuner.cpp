#include "core/indexes/tuner.hpp"

#include <algorithm>

#include "core/backend/host_copy.hpp"
#include "core/backend/host_results.hpp"
#include "core/base/heartbeat.hpp"
#include "core/base/ranking.hpp"
#include "core/indexes/flat.hpp"
#include "core/indexes/hnsw.hpp"
#include "core/indexes/ivf.hpp"
#include "core/indexes/pre_transform.hpp"
#include "core/indexes/refine.hpp"

namespace nearside {
namespace {

constexpr int64_t kMaxResults = int64_t{1} << 26;
constexpr int kFactors = 9;  // The k_factor values to try: 1, 2, 4, ... 256.
constexpr int kTimings = 3;
constexpr int64_t kMaxEfSearch = 16'384;

class Tuner {
 public:
  Tuner(const Index& index, const TuningGoal& goal)
      : index_(index),
        goal_(goal),
        queries_(*index.backend(), goal.queries.row(0), goal.queries.extent(), goal.options),
        ivf_(layer_of<Ivf>(index)),
        graph_(layer_of<Hnsw>(index)),
        refined_(layer_of<RefineIndex>(index)),
        max_probes_(ivf_ != nullptr     ? ivf_->nlist()
                    : graph_ != nullptr ? std::clamp<int64_t>(index.size(), 1, kMaxEfSearch)
                                        : 0),
        heartbeat_(goal.options, "tuning", factors()),
        labels_(goal.queries.count * goal.k),
        distances_(labels_.size()) {
    search_.queries = goal.queries;
    search_.queries.data = queries_.span().data();
    search_.k = goal.k;
    search_.labels = labels_.data();
    search_.distances = distances_.data();
    search_.options = goal.options.stops();
    find_ground_truth();
  }

  Tuning run() {
    std::optional<Tuning> best;
    Tuning nearest;
    Tuning most{.probes = max_probes_};
    for (int turn = 0; turn < factors(); ++turn) {
      most.rerank_factor = refined_ != nullptr ? static_cast<float>(1 << turn) : 0;
      Tuning found = fewest_probes(most);
      for (int timing = 1; timing < kTimings; ++timing) found.seconds = std::min(found.seconds, attempt(found).seconds);
      heartbeat_.finish_round();
      if (turn == 0 || found.recall > nearest.recall) nearest = found;
      if (found.recall < goal_.recall) continue;
      if (!best || found.seconds < best->seconds) best = found;
      // More candidates cost more, so they can pay only by saving probes.
      if (found.probes <= (graph_ != nullptr ? goal_.k : 1) || found.seconds > 2 * best->seconds) break;
      most.probes = found.probes;
    }
    return best.value_or(nearest);
  }

 private:
  int factors() const { return refined_ != nullptr ? kFactors : 1; }

  void find_ground_truth() {
    const Index* exact = goal_.exact;
    if (exact != nullptr && index_.engine().ranks_by_cosine() && layer_of<Flat>(*exact) != nullptr &&
        layer_of<PreTransform>(*exact) == nullptr) {
      const std::shared_ptr<const Engine> engine = exact->snapshot();
      scan_by_cosine(*layer_of<Flat>(*engine), engine->ids());
    } else if (exact != nullptr) {
      exact->search(search_, {});
    } else if (refined_ != nullptr && layer_of<RefineIndex>(*index_.snapshot())->coded() == nullptr &&
               only_normalizes(/*before_rerank=*/true)) {
      Search scan = search_;
      scan.queries.unit_length |= !refined_->unit_length() && index_.engine().ranks_by_cosine();
      const std::shared_ptr<const Engine> engine = index_.snapshot();
      layer_of<RefineIndex>(*engine)->search_exactly(scan);
      relabel(scan, [&](int64_t key) { return engine->ids().id_of(key); });
    } else if (graph_ != nullptr && !graph_->is_coded() && only_normalizes(/*before_rerank=*/false)) {
      Search scan = search_;
      scan.queries.unit_length |= index_.engine().ranks_by_cosine();
      const std::shared_ptr<const Engine> engine = index_.snapshot();
      layer_of<Hnsw>(*engine)->search_exactly(scan);
      relabel(scan, [&](int64_t key) { return engine->ids().id_of(key); });
    } else {
      require(keeps_exact_vectors(),
              "this index does not keep the vectors as they were added, or cannot search them all, so ",
              "exact must be a Flat index of them, with the same ids");
      attempt({.probes = max_probes_});
    }
    for (int64_t query = 0; query < goal_.queries.count; ++query) {
      std::vector<int64_t>& truth = truth_.emplace_back(found(query));
      truth_count_ += std::ssize(truth);
    }
    require(truth_count_ > 0, "the exact search found nothing, so there is no recall to measure");
  }

  /// Searches a Flat index as if its vectors and the queries had unit length, a chunk of vectors at a time.
  void scan_by_cosine(const Flat& flat, const RowIds& ids) {
    const float sign = flat.metric() == Metric::inner_product ? -1 : 1;
    std::vector<std::vector<std::pair<float, int64_t>>> best(goal_.queries.count);
    Search scan = search_;
    scan.queries.unit_length = true;
    std::vector<float> values;
    for_each_chunk(flat.size(), sizeof(float) * flat.dim(), [&](int64_t first, int64_t count) {
      values.resize(count * flat.dim());
      flat.reconstruct_run(first, count, values.data());
      Rows rows = Rows::dense(values.data(), count, flat.dim());
      rows.unit_length = true;
      TileStore::of(flat.backend(), rows, flat.metric()).search(scan);
      for (int64_t query = 0; query < goal_.queries.count; ++query) {
        auto& hits = best[query];
        const auto earlier = std::ssize(hits);
        for (int64_t i = query * goal_.k; i < (query + 1) * goal_.k && labels_[i] >= 0; ++i) {
          hits.emplace_back(sign * distances_[i], first + labels_[i]);
        }
        std::ranges::inplace_merge(hits, hits.begin() + earlier);
        hits.resize(std::min<size_t>(hits.size(), goal_.k));
      }
    });
    std::ranges::fill(labels_, -1);
    std::ranges::fill(distances_, distance_of(flat.metric(), kNoKey));
    for (int64_t query = 0; query < goal_.queries.count; ++query) {
      for (int64_t i = query * goal_.k; const auto& [score, position] : best[query]) {
        distances_[i] = sign * score;
        labels_[i++] = ids.id_of(ids.keys().key_at(position));
      }
    }
  }

  /// Whether the index has no transform but L2norm: anywhere, or in front of its re-rank.
  bool only_normalizes(bool before_rerank) const {
    const auto scales = [](const Transform& each) { return each.kind == Transform::Kind::unit_length; };
    const std::shared_ptr<const Engine> engine = index_.snapshot();
    const Engine* end = before_rerank ? layer_of<RefineIndex>(*engine) : nullptr;
    for (const Engine* at = engine.get(); at != end; at = at->inner_engine()) {
      const auto* front = dynamic_cast<const PreTransform*>(at);
      if (front != nullptr && !std::ranges::all_of(front->transforms(), scales)) return false;
    }
    return true;
  }

  /// Whether a search of every list is exact for the vectors as they were added, or at unit length.
  bool keeps_exact_vectors() const {
    const Flat* flat = layer_of<Flat>(index_);
    const bool floats = (flat != nullptr && flat->element() == Element::f32) ||
                        (ivf_ != nullptr && ivf_->encoder_settings()->is_float32());
    return floats && only_normalizes(/*before_rerank=*/false);
  }

  /// The latest search's labels for a query, sorted and without padding.
  std::vector<int64_t> found(int64_t query) const {
    std::vector<int64_t> labels;
    for (int64_t i = query * goal_.k; i < (query + 1) * goal_.k; ++i) {
      if (labels_[i] != -1 || distances_[i] != distance_of(index_.metric(), kNoKey)) labels.push_back(labels_[i]);
    }
    std::ranges::sort(labels);
    return labels;
  }

  Tuning attempt(Tuning settings) {
    heartbeat_.beat();
    search_.params.ivf = IvfParams{static_cast<uint64_t>(settings.probes), 0, false};
    search_.params.ef_search = graph_ != nullptr ? static_cast<int>(settings.probes) : 0;
    search_.params.rerank_factor = settings.rerank_factor;
    const Clock::time_point start = Clock::now();
    index_.search(search_, {});
    settings.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    std::vector<int64_t> hits;
    for (size_t query = 0; query < truth_.size(); ++query) {
      std::ranges::set_intersection(found(static_cast<int64_t>(query)), truth_[query], std::back_inserter(hits));
    }
    settings.recall = static_cast<double>(hits.size()) / static_cast<double>(std::max<int64_t>(truth_count_, 1));
    return settings;
  }

  /// Doubles nprobe or efSearch, up to most.probes, until the recall goal is met, and then bisects.
  Tuning fewest_probes(const Tuning& most) {
    const auto with = [&](int64_t probes) { return attempt({probes, most.rerank_factor}); };
    const int64_t least = std::min(graph_ != nullptr ? goal_.k : 1, most.probes);  // A beam is never narrower than k.
    int64_t too_few = std::max<int64_t>(least - 1, 0);
    Tuning enough = with(least);
    while (enough.recall < goal_.recall && enough.probes < most.probes) {
      too_few = enough.probes;
      enough = with(std::min(2 * too_few, most.probes));
    }
    while (enough.recall >= goal_.recall && enough.probes - too_few > 1) {
      const Tuning middle = with((too_few + enough.probes) / 2);
      if (middle.recall >= goal_.recall) {
        enough = middle;
      } else {
        too_few = middle.probes;
      }
    }
    return enough;
  }

  const Index& index_;
  const TuningGoal& goal_;
  HostCopy<std::byte> queries_;
  const Ivf* ivf_;
  const Hnsw* graph_;
  const RefineIndex* refined_;
  int64_t max_probes_;
  Heartbeat heartbeat_;
  std::vector<int64_t> labels_;
  std::vector<float> distances_;
  Search search_;
  std::vector<std::vector<int64_t>> truth_;
  int64_t truth_count_ = 0;
};

}  // namespace

Tuning tune(const Index& index, const TuningGoal& goal) {
  require(goal.queries.count >= 1 && goal.queries.count <= kMaxResults / goal.k, "n is ", goal.queries.count,
          "; with k = ", goal.k, " it must be from 1 to ", kMaxResults / goal.k);
  require(goal.recall > 0 && goal.recall <= 1, "recall is ", goal.recall, "; it must be above 0 and at most 1");
  for (const Index* layer = &index; layer != nullptr; layer = layer->engine().inner().get()) {
    if (!layer->engine().is_group()) continue;
    fail(Status::unsupported, "index has shards or replicas; tune one index, whose settings they then take over");
  }
  if (const Index* exact = goal.exact) {
    require(exact->dim() == index.dim() && exact->metric() == index.metric(), "exact has ", exact->dim(),
            " dimensions and metric ", static_cast<int>(exact->metric()), "; it must have those of the index, ",
            index.dim(), " and ", static_cast<int>(index.metric()));
    require(exact->size() == index.size(), "exact holds ", exact->size(), " vectors; it must hold the index's ",
            index.size());
  }
  return Tuner(index, goal).run();
}

}  // namespace nearside
