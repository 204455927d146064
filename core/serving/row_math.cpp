#include "core/serving/row_math.hpp"

#include <algorithm>
#include <iterator>
#include <limits>
#include <vector>

#include "core/backend/host_copy.hpp"
#include "core/backend/operations.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/metrics.hpp"
#include "core/base/ranking.hpp"

namespace nearside {

void compute_residuals(const Engine& engine, const float* vectors, int64_t count, const int64_t* ids,
                       float* residuals) {
  const DefaultFloatMode mode;
  Backend& backend = *engine.backend();
  const int dim = engine.dim();
  std::vector<float> rows;
  for_each_chunk(count, sizeof(float) * dim, [&](int64_t first, int64_t length) {
    rows.resize(length * dim);
    engine.reconstruct(HostCopy(backend, ids + first, length).span(), rows.data());
    const HostCopy given(backend, vectors + first * dim, length * dim);
    for (int64_t i = 0; i < length * dim; ++i) rows[i] = given[i] - rows[i];
    backend.copy(residuals + first * dim, rows.data(), sizeof(float) * rows.size(), {});
  });
}

void compute_distances(const Engine& engine, const float* queries, int64_t count, int64_t k, const int64_t* ids,
                       float* distances) {
  const DefaultFloatMode mode;
  Backend& backend = *engine.backend();
  const int dim = engine.dim();
  const float worst =
      (engine.metric() != Metric::inner_product ? 1.0F : -1.0F) * std::numeric_limits<float>::infinity();
  const Metric metric = engine.metric();
  std::vector<int64_t> stored;
  std::vector<float> rows;
  std::vector<float> results;
  // The chunks are of pairs, since one query alone may name more vectors than fit.
  for_each_chunk(count * k, sizeof(float) * dim + sizeof(int64_t), [&](int64_t first, int64_t pairs) {
    const HostCopy named(backend, ids + first, pairs);
    stored.clear();
    std::ranges::copy_if(named.span(), std::back_inserter(stored), [](int64_t id) { return id >= 0; });
    rows.resize(stored.size() * dim);
    if (!stored.empty()) engine.reconstruct(stored, rows.data());

    const int64_t first_query = first / k;
    const HostCopy asked(backend, queries + first_query * dim, (ceil_div(first + pairs, k) - first_query) * dim);
    results.assign(pairs, worst);
    const float* row = rows.data();
    for (int64_t i = 0; i < pairs; ++i) {
      if (named[i] < 0) continue;
      const float* query = &asked[((first + i) / k - first_query) * dim];
      if (is_screened(metric)) {
        backend.host_math().distances(metric, dim, query, {&row, 1}, &results[i]);
      } else {
        results[i] = other_distance(metric, engine.metric_argument(), query, row, dim);
      }
      results[i] = distance_of(metric, make_key(metric, results[i], 0));
      row += dim;
    }
    backend.copy(distances + first, results.data(), sizeof(float) * results.size(), {});
  });
}

}  // namespace nearside
