#pragma once

#include <span>
#include <vector>

#include "core/base/call_options.hpp"
#include "core/base/rows.hpp"

namespace nearside {

/// Arithmetic that always runs on the host, whatever the index's device. Matrices are row-major. The factorisations
/// come from LAPACK, and call options.report() as they go, so that they can be stopped.
class HostMath {
 public:
  /// From one query to at most 32 rows, by L2 or inner product. It needs DefaultFloatMode.
  virtual void distances(Metric metric, int dim, const float* query, std::span<const float* const> rows,
                         float* out) const = 0;
  /// The same for several queries, to `out[32 * query + row]`.
  virtual void distances(Metric metric, int dim, std::span<const float* const> queries,
                         std::span<const float* const> rows, float* out) const = 0;

  /// The nearest matrix whose rows or columns, whichever are fewer, are orthonormal.
  virtual std::vector<float> orthonormalise(std::span<const float> matrix, int rows, int columns,
                                            const CallOptions& options) const = 0;
  /// Replaces a symmetric matrix with its eigenvectors, a row each, and returns the eigenvalues, greatest first.
  virtual std::vector<float> diagonalise(std::span<float> matrix, int size, const CallOptions& options) const = 0;

 protected:
  ~HostMath() = default;
};

}  // namespace nearside
