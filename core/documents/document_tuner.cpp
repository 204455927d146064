#include "core/documents/document_tuner.hpp"

#include <algorithm>

#include "core/groups/group.hpp"
#include "core/indexes/hnsw.hpp"
#include "core/indexes/ivf.hpp"

namespace nearside::documents {
namespace {

constexpr int64_t kMaxTunedResults = int64_t{1} << 26;
constexpr int64_t kMaxTunedBeam = 16'384;

/// Each document that a search has found, with its query, ascending.
std::vector<std::pair<int64_t, int64_t>> found_by(const Index& index, const DocumentSearch& search) {
  search_documents(index, search, {});
  std::vector<std::pair<int64_t, int64_t>> found;
  for (int64_t i = 0; i < search.count() * search.k; ++i) {
    if (search.ids[i] != -1) found.emplace_back(i / search.k, search.ids[i]);
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

Tuning tune_documents(const Index& index, DocumentSearch search, double recall, const Index* exact) {
  require(search.count() >= 1 && search.count() <= kMaxTunedResults / search.k, "there are ", search.count(),
          " queries; with k = ", search.k, " there must be from 1 to ", kMaxTunedResults / search.k);
  require(recall > 0 && recall <= 1, "recall is ", recall, "; it must be above 0 and at most 1");
  require(search.candidate_limits.empty(), "queries with candidates are ranked exactly, so there is nothing to tune");
  if (layer_of<Group>(index) != nullptr)
    fail(Status::unsupported, "index has shards or replicas; tune one index, whose settings they then take over");
  require(exact == nullptr ||
              (exact->dim() == index.dim() && exact->metric() == index.metric() &&
               exact->engine().ranks_by_cosine() == index.engine().ranks_by_cosine() && exact->size() == index.size()),
          "exact must have the vectors and the metric of the index, and rank by cosine if that does");

  const CallOptions reporting = search.options;
  std::vector<int64_t> ids(search.count() * search.k);
  search.ids = ids.data();
  search.options.progress = nullptr;
  search.exhaustive = true;
  const auto truth = found_by(exact != nullptr ? *exact : index, search);
  require(!truth.empty(), "the exact search found nothing, so there is no recall to measure");
  search.exhaustive = false;

  const auto* ivf = layer_of<Ivf>(index);
  const bool graph = ivf == nullptr && layer_of<Hnsw>(index) != nullptr;
  const int64_t most = ivf != nullptr ? ivf->nlist() : graph ? std::min(index.size(), kMaxTunedBeam) : 0;
  const auto steps = 2 * static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(most))) + 1;
  int64_t step = 0;
  const auto attempt = [&](int64_t probes) {
    reporting.report("tuning", step++, steps);
    if (ivf != nullptr) search.params.ivf = IvfParams{static_cast<uint64_t>(probes), 0, false};
    if (graph) search.params.ef_search = static_cast<int>(probes);
    const Clock::time_point start = Clock::now();
    const auto found = found_by(index, search);
    const std::chrono::duration<double> taken = Clock::now() - start;
    const auto hits =
        std::ranges::count_if(found, [&](const auto& hit) { return std::ranges::binary_search(truth, hit); });
    return Tuning{probes, 0, static_cast<double>(hits) / static_cast<double>(truth.size()), taken.count()};
  };
  // It doubles until there are enough, and then bisects.
  Tuning best = attempt(std::min<int64_t>(most, 1));
  for (int64_t too_few = 0; best.recall < recall ? best.probes < most : best.probes - too_few > 1;) {
    if (best.recall < recall) {
      too_few = best.probes;
      best = attempt(std::min(2 * too_few, most));
    } else if (const Tuning middle = attempt((too_few + best.probes) / 2); middle.recall >= recall) {
      best = middle;
    } else {
      too_few = middle.probes;
    }
  }
  reporting.report("tuning", steps, steps);
  return best;
}

}  // namespace nearside::documents
