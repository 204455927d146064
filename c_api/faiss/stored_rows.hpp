// Reading an index's stored vectors into a caller's arrays, which may be in any kind of memory.
#pragma once

#include "c_api/support/arguments.hpp"
#include "core/backend/caller_arrays.hpp"
#include "core/serving/row_math.hpp"

namespace nearside::c_api {

/// Calls use(const Engine&) under the index's lock, once the arrays are ready.
template <typename Use>
void read_with(const Index& index, CallerArrays& arrays, Use use) {
  arrays.run([&](const CallOptions& /*options*/) { index.read(use); });
}

/// The distances from each of `n` queries to the `k` vectors that `labels` names for it.
inline void write_named_distances(const Index& index, idx_t n, const float* x, idx_t k, const idx_t* labels,
                                  float* distances) {
  CallerArrays arrays(*index.backend());
  const float* queries = arrays.input(x, n * index.dim());
  const idx_t* ids = arrays.input(labels, n * k);
  float* out = arrays.output(distances, n * k);
  read_with(index, arrays, [&](const Engine& engine) { compute_distances(engine, queries, n, k, ids, out); });
}

}  // namespace nearside::c_api
