// Training vectors distributed over the ranks.
#pragma once

#include "mpi/group.hpp"

namespace nearside::mpi {

/// The vectors of all ranks, concatenated in rank order. A sample depends only on that sequence, so it is the same for
/// any number of ranks.
class Points {
 public:
  /// Collective. `rows` must outlive this object.
  Points(Group& group, int dim, int64_t count, const float* rows);

  int dim() const { return dim_; }
  int64_t count() const { return counts_[group_.rank()]; }
  int64_t total() const { return total_; }
  const float* row(int64_t i) const { return rows_ + i * dim_; }

  /// This rank's part of a sample of `wanted` vectors, without replacement. `wanted` is at most total().
  std::vector<float> pick(int64_t wanted, uint64_t seed) const;
  /// Collective. Gathers the sample of pick() on rank 0, or on every rank if `to_all`. `wanted` is from 1 to INT_MAX.
  std::vector<float> gather(int64_t wanted, uint64_t seed, bool to_all) const;

 private:
  Group& group_;
  int dim_;
  const float* rows_;
  std::vector<int64_t> counts_;
  int64_t first_ = 0;
  int64_t total_ = 0;
};

}  // namespace nearside::mpi
