#include "nearside/training.h"

#include "c_api/support/arguments.hpp"
#include "core/backend/caller_arrays.hpp"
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
    const bool graph = layer_of<Hnsw>(self) != nullptr;
    const auto probes = static_cast<size_t>(found.probes);
    const nearside_tuning whole{size,         graph ? 0 : probes, found.rerank_factor,
                                found.recall, found.seconds,      graph ? probes : 0};
    std::memcpy(result, &whole, std::min(size, sizeof whole));
    if (found.recall < recall) return;
    self.configure([&] {
      if (found.probes > 0)
        self.engine().set_parameter(graph ? "efSearch" : "nprobe", static_cast<double>(found.probes));
      if (found.probes > 0) self.engine().set_parameter("max_codes", 0);
      if (found.rerank_factor > 0) self.engine().set_parameter("k_factor_rf", found.rerank_factor);
    });
  });
}
