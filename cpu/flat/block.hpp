// A run of stored rows and their screening copy, which is relative to a centre of the block's own.
#pragma once

#include <memory>

#include "cpu/base/memory.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

/// What all the rows of a store have in common.
struct Space {
  int dim;
  Metric metric;
  const Kernels* kernels;
};

/// Members that compute need DefaultFloatMode.
class Block {
 public:
  /// `capacity` is a multiple of kStripRows.
  Block(std::shared_ptr<Accounts> accounts, const Space& space, int capacity);
  static size_t bytes(int dim, int capacity);

  int count() const { return count_; }
  float* row(int i) { return rows_ + static_cast<ptrdiff_t>(i) * space_.dim; }
  const float* row(int i) const { return rows_ + static_cast<ptrdiff_t>(i) * space_.dim; }

  /// Takes in the rows that have been written from count() up to `count`.
  void grow(int count);
  /// Takes in a row below count() that has been written anew. Threads may do so for different rows at once.
  void refresh(int i);
  /// Drops the rows from `count` on.
  void truncate(int count);

  /// Whether there is a screening copy. A few rows are quicker to score than to prepare a query for.
  bool screened() const { return centred_at_ > 0; }
  /// The screening copy of the rows from `first` on, a multiple of kStripRows.
  Strip strip(int first) const { return {strip_codes(first), terms_ + first / kStripRows, groups()}; }
  /// Fills in all but the query's limit. False if the values are too large for the bound.
  bool prepare(const float* values, ScreenQuery& query) const;

 private:
  int groups() const { return ceil_div(space_.dim, kGroup); }
  int8_t* strip_codes(int first) const { return codes_ + static_cast<ptrdiff_t>(first) * groups() * kGroup; }
  void choose_centre();

  Space space_;
  HostMemory memory_;
  StripTerms* terms_;
  int8_t* codes_;
  float* rows_;
  float* centre_;
  double centre_norm_ = 0;
  int count_ = 0;
  int centred_at_ = 0;  ///< The count when the centre was chosen.
};

}  // namespace nearside::cpu
