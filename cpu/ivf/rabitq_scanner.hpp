#pragma once

#include "core/backend/operations.hpp"
#include "cpu/base/best.hpp"
#include "cpu/simd/rabitq_kernels.hpp"

namespace nearside::cpu {

/// Scans pages of one RaBitQ list for one query. Rows that their signs do not rule out wait, so that their other bits
/// can be fetched ahead, and the most promising scored first.
class RabitqScanner {
 public:
  /// `block` is as in a RabitqQuery.
  RabitqScanner(const Kernels& kernels, const ListsView& view, const StoreView& centroids, uint32_t list,
                const float* query, std::byte* block, Best& best);

  /// A bit for each row of a page, used or not, that may be among the best.
  uint32_t scan(const Page& page) { return kernels_.scan(view_, query_, page.data, best_.limit(), bounds_.data()); }
  /// Takes some of those rows of the page that was scanned last.
  void keep(uint32_t page, uint32_t rows);
  /// Offers the rows that wait. Returns how many rows it has scored in all.
  size_t flush();

 private:
  static constexpr size_t kMaxWaiting = 1024;

  const RabitqKernels& kernels_;
  const ListsView& view_;
  RabitqPage layout_;
  RabitqQuery query_;
  Best& best_;
  std::array<float, kPageRows> bounds_;
  std::array<Key, kMaxWaiting> waiting_;  ///< Of each bound and its slot.
  size_t count_ = 0;
  size_t scored_ = 0;
};

}  // namespace nearside::cpu
