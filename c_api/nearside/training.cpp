#include "nearside/training.h"

#include "c_api/nearside/document_queries.hpp"
#include "c_api/support/arguments.hpp"
#include "core/advice/advice.hpp"
#include "core/backend/caller_arrays.hpp"
#include "core/documents/document_tuner.hpp"
#include "core/indexes/hnsw.hpp"
#include "core/indexes/tuner.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

/// The tuner reports between its searches, with no lock held. This keeps the callback from using or freeing the index.
class GuardedProgress final : public Progress {
 public:
  GuardedProgress(const Index& index, const Progress& progress) : index_(index), progress_(progress) {}

  bool advance(const char* stage, int64_t done, int64_t total) const override {
    const InUse mark = index_.mark_in_use();
    return progress_.advance(stage, done, total);
  }

 private:
  const Index& index_;
  const Progress& progress_;
};

/// Reports the settings in the first `size` bytes of `result`, and if they reach the recall makes them the index's.
void adopt_tuning(Index& self, const Tuning& found, double recall, nearside_tuning* result, size_t size) {
  const bool graph = layer_of<Hnsw>(self) != nullptr;
  const auto probes = static_cast<size_t>(found.probes);
  const nearside_tuning whole{size,         graph ? 0 : probes, found.rerank_factor,
                              found.recall, found.seconds,      graph ? probes : 0};
  std::memcpy(result, &whole, std::min(size, sizeof whole));
  if (found.recall < recall) return;
  self.configure([&] {
    if (found.probes > 0) self.engine().set_parameter(graph ? "efSearch" : "nprobe", static_cast<double>(found.probes));
    if (found.probes > 0) self.engine().set_parameter("max_codes", 0);
    if (found.rerank_factor > 0) self.engine().set_parameter("k_factor_rf", found.rerank_factor);
  });
}

}  // namespace

nearside_status nearside_index_train(FaissIndex* index, idx_t n, const void* x, const nearside_call_options* options) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    const Options given(options);
    self.train(given.rows_to_store(self, n, x), given.long_call());
  });
}

nearside_status nearside_index_tune(FaissIndex* index, idx_t n, const void* x, idx_t k, double recall,
                                    const FaissIndex* exact, nearside_tuning* result,
                                    const nearside_call_options* options) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    const size_t size = size_to_fill(result, "result", offsetof(nearside_tuning, ef_search));
    const Options given(options);
    CallOptions reporting = given.long_call();
    const GuardedProgress progress(self, *reporting.progress);
    reporting.progress = &progress;
    CallerArrays arrays(*self.backend(), reporting);
    const Rows queries = arrays.input(given.rows_to_store(self, n, x));
    Tuning found;
    arrays.run([&](const CallOptions& call) {
      found =
          tune(self, {queries, checked_k(k), recall, exact != nullptr ? &unwrap_index(exact, "exact") : nullptr, call});
    });
    adopt_tuning(self, found, recall, result, size);
  });
}

nearside_status nearside_index_tune_documents(FaissIndex* index, const nearside_document_queries* queries, idx_t k,
                                              double recall, const FaissIndex* exact, nearside_tuning* result,
                                              const nearside_call_options* options) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    const size_t size = size_to_fill(result, "result", offsetof(nearside_tuning, ef_search));
    const Options given(options);
    given.rows_to_store(self, 0, nullptr);  // Refuses the options of searches.
    documents::DocumentSearch search = document_search(self, queries, k, given);
    const GuardedProgress progress(self, *given.long_call().progress);
    search.options.progress = &progress;
    const Index* truth = exact != nullptr ? &unwrap_index(exact, "exact") : nullptr;
    adopt_tuning(self, documents::tune_documents(self, std::move(search), recall, truth), recall, result, size);
  });
}

nearside_status nearside_index_advise(const FaissIndex* like, const nearside_need* need, idx_t n, const void* x,
                                      nearside_advice* advice, const nearside_call_options* options) {
  return guarded_status([&] {
    const Index& model = unwrap_index(like, "like");
    const nearside_need asked = read_sized(&pointee(need, "need"), "need");
    const Need checked{checked_range(asked.rows, 1, kMaxRows, "need.rows"), checked_k(asked.k), asked.recall,
                       asked.memory_bytes > 0 ? asked.memory_bytes : kUnlimited};
    const size_t size = size_to_fill(advice, "advice");
    const Options given(options);
    const std::shared_ptr<const Engine> engine = model.snapshot();
    const bool on_cpu = engine->backend()->device() == Backend::kCpu;
    CallerArrays arrays(*engine->backend(), given.long_call());
    const Rows sample = arrays.input(given.rows_to_store(model, n, x));
    Advice found;
    arrays.run([&](const CallOptions& call) { found = advise(*engine, checked, sample, call); });
    const Footprint& bytes = found.footprint;
    *advice = {size,
               {},
               static_cast<size_t>(found.probes),
               found.rerank_factor,
               found.recall,
               on_cpu ? 0 : bytes.backend,
               bytes.host + (on_cpu ? bytes.backend : 0)};
    found.description.copy(advice->description, sizeof advice->description - 1);
  });
}
