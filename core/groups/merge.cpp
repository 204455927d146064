#include "core/groups/merge.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

#include "core/base/error.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "core/base/ranking.hpp"

namespace nearside {
namespace {

constexpr int64_t kResultsPerMergeTask = 4'096;
constexpr int64_t kResultsPerCheckTask = 65'536;

/// The best result of a part that has not been taken.
struct PartHead {
  Key cost;
  int64_t label;
  const ResultRows* part;
  int64_t at;

  bool operator<(const PartHead& other) const { return std::tie(other.cost, other.label) < std::tie(cost, label); }
};

}  // namespace

void require_best_first(Metric metric, int64_t queries, int64_t k, std::span<const ResultRows> parts) {
  const int64_t step = ceil_div(kResultsPerCheckTask, k * std::ssize(parts) + 1);
  parallel_for(ceil_div(queries, step), [&](int64_t task) {
    const DefaultFloatMode mode;
    for (size_t i = 0; i < parts.size(); ++i) {
      for (int64_t query = task * step; query < std::min(queries, (task + 1) * step); ++query) {
        Key worst = 0;
        for (int64_t at = query * k; at < (query + 1) * k; ++at) {
          if (parts[i].labels[at] == -1) continue;
          const Key cost = make_key(metric, parts[i].distances[at], 0);
          if (cost < worst) {
            fail(Status::invalid_argument, "in part ", i, ", result ", at - query * k, " of query ", query,
                 " is better than the one before it; for metric ", static_cast<int>(metric), " each row must ",
                 metric == Metric::inner_product ? "descend" : "ascend");
          }
          worst = cost;
        }
      }
    }
  });
}

void merge_results(Metric metric, int64_t queries, int64_t k, std::span<const ResultRows> parts, float* distances,
                   int64_t* labels) {
  const int64_t step = ceil_div(kResultsPerMergeTask, k + std::ssize(parts));
  parallel_for(ceil_div(queries, step), [&](int64_t task) {
    const DefaultFloatMode mode;  // The caller's may take tiny distances for equal.
    std::vector<PartHead> heap;
    for (int64_t query = task * step; query < std::min(queries, (task + 1) * step); ++query) {
      const int64_t end = (query + 1) * k;
      const auto offer = [&](const ResultRows& part, int64_t at) {
        while (at < end && part.labels[at] == -1) ++at;
        if (at == end) return;
        heap.push_back({make_key(metric, part.distances[at], 0), part.labels[at], &part, at});
        std::push_heap(heap.begin(), heap.end());
      };
      heap.clear();
      for (const ResultRows& part : parts) offer(part, query * k);
      for (int64_t at = query * k; at < end; ++at) {
        PartHead best{kNoKey, -1, nullptr, 0};
        if (!heap.empty()) {
          std::pop_heap(heap.begin(), heap.end());
          best = heap.back();
          heap.pop_back();
          offer(*best.part, best.at + 1);
        }
        labels[at] = best.label;
        if (distances != nullptr) distances[at] = distance_of(metric, best.cost);
      }
    }
  });
}

}  // namespace nearside
