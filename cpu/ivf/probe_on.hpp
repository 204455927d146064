#pragma once

#include "cpu/ivf/selections.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

/// Picks a query's lists under a mask, by the rule of ProbeBudget.
struct ProbeOn {
  const Kernels& kernels;
  Lists all;
  const ListScan& scan;
  const SelectedRows& selected;

  /// The keys of the centroids of the lists that have rows to scan, in no order. `nearest` and `distances` are the
  /// query's best centroids, at least `scan.probes` of them. The result lies in `memory`, which has a key for each
  /// list.
  std::span<Key> lists(const float* query, std::span<const int64_t> nearest, const float* distances, Key* memory) const;
};

}  // namespace nearside::cpu
