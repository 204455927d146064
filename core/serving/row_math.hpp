// Arithmetic between callers' vectors and stored ones that are named by id. It runs on the host, in chunks, and its
// arrays may be wherever the engine's back end can reach them.
#pragma once

#include <cstdint>

#include "core/serving/engine.hpp"

namespace nearside {

/// Writes row i of the dense `vectors` minus the stored vector ids[i].
void compute_residuals(const Engine& engine, const float* vectors, int64_t count, const int64_t* ids, float* residuals);

/// Writes the distance from each dense query to each of its `k` stored vectors. A negative id gets the worst, +-inf.
void compute_distances(const Engine& engine, const float* queries, int64_t count, int64_t k, const int64_t* ids,
                       float* distances);

}  // namespace nearside
