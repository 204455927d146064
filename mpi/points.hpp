// Training vectors that lie on all ranks.
#pragma once

#include "mpi/group.hpp"

namespace nearside::mpi {

/// The vectors of all ranks as one list, in the order of the ranks. Picks depend only on that list, and not on how it
/// is cut, so the same vectors give the same sample on any number of ranks.
class Points {
 public:
  /// Collective. It borrows this rank's rows.
  Points(Group& group, int dim, int64_t count, const float* rows);

  int dim() const { return dim_; }
  int64_t count() const { return counts_[group_.rank()]; }
  int64_t total() const { return total_; }
  const float* row(int64_t i) const { return rows_ + i * dim_; }

  /// This rank's part of `wanted` distinct vectors, of which there must be as many.
  std::vector<float> pick(int64_t wanted, uint64_t seed) const;
  /// Collective: all the parts of pick(), on rank 0 or on every rank. `wanted` is from 1 to what an int holds.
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
