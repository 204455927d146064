// nearside bench: speed and recall, for each given set of search parameters.
#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>

#include "cli/failure.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"
#include "cli/trial.hpp"

namespace nearside::cli {
namespace {

constexpr size_t kMostTimedCalls = 10'000'000;
constexpr int64_t kTruthChunkIds = int64_t{1} << 20;

/// The ids of each query's neighbours, sorted and without padding.
using IdSets = std::vector<std::vector<idx_t>>;

IdSets search_all(const Index& index, const Trial& trial, int64_t k, int64_t batch, const char* stage) {
  Progress progress;
  IdSets sets;
  for (int64_t first = 0; first < trial.count; first += batch) {
    progress.show(stage, first, trial.count);
    const Neighbours best = index.search(trial.slice(first, batch), k);
    for (int64_t query = 0; query < best.queries(); ++query) {
      const auto start = best.ids.begin() + query * k;
      std::vector<idx_t>& ids = sets.emplace_back(start, start + best.found(query));
      std::sort(ids.begin(), ids.end());
    }
  }
  return sets;
}

IdSets read_truth(const Options& options, int64_t queries) {
  IdFile file(options.truth, 2);
  if (file.rows() != queries || file.columns() < options.k) {
    file.refuse(join(queries, " rows, one for each query, of at least ", options.k, " ids (-k)"));
  }
  IdSets sets;
  const int64_t step = std::max<int64_t>(kTruthChunkIds / file.columns(), 1);
  for (int64_t first = 0; first < queries; first += step) {
    const std::vector<idx_t> chunk = file.read(first, std::min(step, queries - first));
    for (auto row = chunk.begin(); row != chunk.end(); row += file.columns()) {
      std::vector<idx_t>& ids = sets.emplace_back(row, row + options.k);
      std::erase(ids, -1);
      std::sort(ids.begin(), ids.end());
    }
  }
  return sets;
}

/// The recall, or an absent value if there are no true neighbours.
Value recall_of(const IdSets& found, const IdSets& truth) {
  size_t hits = 0, wanted = 0;
  std::vector<idx_t> common;
  for (size_t query = 0; query < truth.size(); ++query) {
    common.clear();
    std::set_intersection(found[query].begin(), found[query].end(), truth[query].begin(), truth[query].end(),
                          std::back_inserter(common));
    hits += common.size();
    wanted += truth[query].size();
  }
  return wanted > 0 ? Value::real(static_cast<double>(hits) / static_cast<double>(wanted), 4) : Value{};
}

/// The parameter names in a text such as "nprobe=32,k_factor_rf=4".
std::set<std::string_view> names_in(std::string_view settings) {
  std::set<std::string_view> names;
  while (!settings.empty()) {
    const std::string_view item = settings.substr(0, settings.find_first_of(", "));
    if (!item.empty()) names.insert(item.substr(0, item.find('=')));
    settings.remove_prefix(std::min(item.size() + 1, settings.size()));
  }
  return names;
}

/// Tries all the settings before any is timed. A setting cannot be undone, so one that a row left out would keep the
/// value of another row.
void check_rows(Index& index, const std::vector<std::string>& rows) {
  for (const std::string& settings : rows) {
    index.set(settings);
    if (names_in(settings) != names_in(rows.front())) {
      fail("--set: found \"", settings, "\"; expected the same names as in the first, \"", rows.front(), "\"");
    }
  }
}

struct Timing {
  std::vector<double> calls;  ///< The seconds that each call took, ascending.
  double queries_per_second = 0;

  double milliseconds_at(double share) const {
    return 1000 * calls[static_cast<size_t>(std::ceil(share * static_cast<double>(calls.size()))) - 1];
  }
};

/// Makes whole passes over the queries, at least one, until the time is up.
Timing time_searches(const Trial& trial, const Options& options, int64_t batch) {
  std::vector<idx_t> ids(batch * options.k);
  std::vector<float> distances(ids.size());
  Timing timing;
  double queries = 0, seconds = 0;
  Progress progress;
  do {
    for (int64_t first = 0; first < trial.count; first += batch) {
      progress.show("timing", std::llround(1000 * std::min(seconds, options.seconds)),
                    std::llround(1000 * options.seconds));
      const float* x = trial.slice(first, batch).data();
      const int64_t count = std::min(batch, trial.count - first);
      const Stopwatch call;
      check(faiss_Index_search(trial.index.handle(), count, x, options.k, distances.data(), ids.data()));
      seconds += timing.calls.emplace_back(call.seconds());
      queries += static_cast<double>(count);
    }
  } while (seconds < options.seconds && timing.calls.size() < kMostTimedCalls);
  std::sort(timing.calls.begin(), timing.calls.end());
  timing.queries_per_second = queries / seconds;
  return timing;
}

}  // namespace

void run_bench(const Options& options) {
  Trial trial(options);
  check_rows(trial.index, options.settings);
  const int64_t batch = std::min(options.batch, trial.count);
  IdSets truth;
  if (trial.exact) truth = search_all(*trial.exact, trial, options.k, Options().batch, "searching exactly");
  if (!options.truth.empty()) truth = read_truth(options, trial.count);
  trial.exact.reset();

  Report report{{{"vectors", Value::whole(trial.index.size())},
                 {"queries", Value::whole(trial.count)},
                 {"k", Value::whole(options.k)},
                 {"batch", Value::whole(batch)},
                 {"device", Value::words(device_name(trial.index.device()))}},
                "runs"};
  for (const std::string& settings : options.settings.empty() ? std::vector<std::string>(1) : options.settings) {
    trial.index.set(settings);
    const Value recall = recall_of(search_all(trial.index, trial, options.k, batch, "warming up"), truth);
    const Timing timing = time_searches(trial, options, batch);
    report.table.push_back({{"settings", Value::words(settings)},
                            {"recall", recall},
                            {"queries_per_second", Value::real(timing.queries_per_second, 0)},
                            {"calls", Value::whole(std::ssize(timing.calls))},
                            {"p50_ms", Value::real(timing.milliseconds_at(0.5), 3)},
                            {"p99_ms", Value::real(timing.milliseconds_at(0.99), 3)}});
  }
  report.print(options.json);
}

}  // namespace nearside::cli
