// nearside tune: the quickest settings that reach a recall.
#include "cli/failure.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"
#include "cli/trial.hpp"

namespace nearside::cli {
namespace {

nearside_tuning find_settings(const Trial& trial, const Options& options) {
  Progress progress;
  progress.show("tuning", 0, 0);
  const nearside_call_options call = progress.call_options();
  nearside_tuning found{};
  found.size = sizeof found;
  const nearside_status status =
      nearside_index_tune(trial.index.handle(), trial.count, trial.queries.data(), options.k, options.recall,
                          trial.exact ? trial.exact->handle() : nullptr, &found, &call);
  if (status == NEARSIDE_INVALID_ARGUMENT && !trial.exact) {  // The other arguments have been checked.
    fail(options.index, " does not keep the vectors as they were added; give them with --vectors");
  }
  check(status);
  if (found.nprobe == 0 && found.ef_search == 0 && found.rerank_factor == 0) {
    fail(options.index,
         ": found an index with nothing to tune; expected IVF, HNSW or RFlat (bench measures any index)");
  }
  return found;
}

/// The tuned settings, in the syntax of --set.
std::string settings_of(const nearside_tuning& found) {
  const std::string probes = found.nprobe > 0      ? join("nprobe=", found.nprobe)
                             : found.ef_search > 0 ? join("efSearch=", found.ef_search)
                                                   : "";
  return found.rerank_factor > 0 ? join(probes, probes.empty() ? "" : ",", "k_factor_rf=", found.rerank_factor)
                                 : probes;
}

}  // namespace

void run_tune(const Options& options) {
  if (!options.output.empty()) check_index_output(options.output, options.vectors_and({options.queries, options.ids}));
  const Trial trial(options);
  const nearside_tuning found = find_settings(trial, options);
  const bool reached = found.recall >= options.recall;
  if (reached && !options.output.empty()) trial.index.save(options.output);

  Report{{{"settings", Value::words(settings_of(found))},
          {"recall", Value::real(found.recall, 4)},
          {"reached", Value::flag(reached)},
          {"queries_per_second", Value::real(static_cast<double>(trial.count) / found.seconds, 0)},
          {"device", Value::words(device_name(trial.index.device()))}}}
      .print(options.json);
  if (!reached) {
    fail("no settings reach a recall of ", options.recall, !options.output.empty() ? ", so nothing was written" : "",
         "; build the index with longer codes or with RFlat");
  }
}

}  // namespace nearside::cli
