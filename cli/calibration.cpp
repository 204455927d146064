#include "cli/calibration.hpp"

#include <algorithm>
#include <tuple>

namespace nearside::cli {
namespace {

constexpr int64_t kCalibrationK = 10;
constexpr int64_t kCalibrationQueries = 1'000;
constexpr int64_t kLeastSample = 1'000;

constexpr double kDefaultRecall = 0.95;
constexpr double kLeastGain = 0.005;  // The share by which twice the work must raise the recall.
constexpr double kFirstFactor = 4;
constexpr double kMostFactor = 256;

Index exact_index(const Options& options, int dim) {
  return {dim, options.measure == Measure::cosine ? "L2norm,Flat" : "Flat",
          options.measure == Measure::l2 ? METRIC_L2 : METRIC_INNER_PRODUCT, options.device};
}

/// Vectors of the file as queries, with their true neighbours.
class OwnQueries {
 public:
  OwnQueries(const Options& options, VectorFiles& vectors, const Index::IdSource& ids) {
    const int64_t count = std::min(kCalibrationQueries, vectors.rows());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = i * vectors.rows() / count;
      std::ranges::copy(vectors.read(row, 1), std::back_inserter(queries_));
      own_ids_.push_back(ids(row, 1)[0]);
    }
    truth_.resize(count);
    const Index chunk = exact_index(options, vectors.dim());
    const float sign = options.measure == Measure::l2 ? 1 : -1;
    Progress progress;
    for (int64_t first = 0; first < vectors.rows(); first += vectors.chunk_rows()) {
      progress.show("checking", first, vectors.rows());
      const std::span<const float> values = vectors.read(first, vectors.chunk_rows());
      const std::vector<idx_t> names = ids(first, std::ssize(values) / vectors.dim());
      check(faiss_Index_reset(chunk.handle()));
      check(faiss_Index_add(chunk.handle(), std::ssize(names), values.data()));
      const Neighbours best = chunk.search(queries_, kCalibrationK + 1);
      for (int64_t query = 0; query < count; ++query) {
        auto& hits = truth_[query];
        for (int64_t at = query * best.k; at < query * best.k + best.found(query); ++at) {
          if (names[best.ids[at]] != own_ids_[query]) hits.emplace_back(sign * best.distances[at], names[best.ids[at]]);
        }
        std::ranges::stable_sort(hits, {}, &Hit::first);
        hits.resize(std::min<size_t>(hits.size(), kCalibrationK));
      }
    }
  }

  /// Gives the index these settings. A `factor` of 0 leaves its own.
  Calibration attempt(Index& index, int64_t probes, double factor) const {
    Calibration tried{factor > 0 ? join("nprobe=", probes, ",k_factor_rf=", factor) : join("nprobe=", probes)};
    index.set(tried.settings);
    tried.recall = recall_of(index);
    return tried;
  }

  /// Bisects, to within a sixteenth.
  Calibration fewest_probes(Index& index, int64_t too_few, int64_t enough, double factor, double wanted) const {
    while (enough - too_few > 1 + enough / 16) {
      const int64_t middle = (too_few + enough) / 2;
      (attempt(index, middle, factor).recall >= wanted ? enough : too_few) = middle;
    }
    return attempt(index, enough, factor);
  }

 private:
  double recall_of(const Index& index) const {
    const Neighbours best = index.search(queries_, kCalibrationK + 1);
    double found = 0;
    double all = 0;
    for (int64_t query = 0; query < best.queries(); ++query) {
      const std::span row = std::span(best.ids).subspan(query * best.k, best.found(query));
      std::vector<idx_t> others(row.begin(), row.end());
      std::erase(others, own_ids_[query]);
      others.resize(std::min<size_t>(others.size(), kCalibrationK));
      for (const Hit& hit : truth_[query]) found += std::ranges::find(others, hit.second) != others.end() ? 1 : 0;
      all += static_cast<double>(truth_[query].size());
    }
    return all > 0 ? found / all : 1;
  }

  using Hit = std::pair<float, idx_t>;

  std::vector<float> queries_;
  std::vector<idx_t> own_ids_;
  std::vector<std::vector<Hit>> truth_;
};

}  // namespace

nearside_advice choose_index(const Options& options, const VectorFiles& vectors, std::span<const float> sample) {
  const int64_t rows = std::ssize(sample) / vectors.dim();
  const nearside_need need{sizeof need, vectors.rows(), kCalibrationK, options.wanted_recall.value_or(1),
                           static_cast<uint64_t>(options.memory)};
  nearside_advice advice{};
  advice.size = sizeof advice;
  Progress progress;
  const nearside_call_options call = progress.call_options();
  check(nearside_index_advise(exact_index(options, vectors.dim()).handle(), &need, rows >= kLeastSample ? rows : 0,
                              sample.data(), &advice, &call));
  if (advice.recall < need.recall) {
    fail("no index that fits reaches a recall of ", need.recall, "; the nearest is ", advice.description, ", with ",
         advice.recall);
  }
  return advice;
}

Calibration calibrate(Index& index, const Options& options, VectorFiles& vectors, const Index::IdSource& ids,
                      const nearside_advice& advice) {
  const auto lists = static_cast<int64_t>(index.setting("nlist"));
  if (lists == 0) return {};
  const OwnQueries queries(options, vectors, ids);
  const double wanted = options.wanted_recall.value_or(1);
  double factor = advice.rerank_factor;
  const auto attempt = [&](int64_t probes) { return queries.attempt(index, probes, factor); };
  int64_t too_few = 0;
  auto enough = static_cast<int64_t>(advice.nprobe);
  double before = -1;
  for (Calibration tried = attempt(enough); tried.recall < wanted; tried = attempt(enough)) {
    // Once four times the probes gain next to nothing, the codes set the limit.
    if (enough == lists || tried.recall < before + (wanted - before) / 20) return tried;
    before = tried.recall;
    too_few = factor > 0 ? 0 : enough;
    enough = std::min(4 * enough, lists);
    factor *= 2;
  }
  return queries.fewest_probes(index, too_few, enough, factor, wanted);
}

Calibration calibrate_by_default(Index& index, const Options& options, VectorFiles& vectors, const Index::IdSource& ids,
                                 bool choose_factor) {
  const auto lists = static_cast<int64_t>(index.setting("nlist"));
  const OwnQueries queries(options, vectors, ids);
  int64_t probes = 1;
  double factor = choose_factor && index.setting("k_factor_rf") > 0 ? kFirstFactor : 0;
  double recall = queries.attempt(index, probes, factor).recall;
  const auto gains = [&](int64_t more_probes, double more_factor) {
    const double found = queries.attempt(index, more_probes, more_factor).recall;
    if (found <= recall * (1 + kLeastGain)) return false;
    std::tie(probes, factor, recall) = std::tuple(more_probes, more_factor, found);
    return true;
  };
  for (bool rising = true; rising && recall < kDefaultRecall;) {
    rising = (probes < lists && gains(std::min(2 * probes, lists), factor)) ||
             (factor > 0 && factor < kMostFactor && gains(probes, 2 * factor));
  }
  return queries.fewest_probes(index, 0, probes, factor, std::min(recall, kDefaultRecall));
}

}  // namespace nearside::cli
