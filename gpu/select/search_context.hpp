#pragma once

#include "gpu/device/layout.hpp"
#include "gpu/select/key_space.hpp"

namespace nearside::gpu {

/// Surviving rows that a block rescores at a time.
inline constexpr uint32_t kRescoreBurst = 512;

/// What every kernel that writes results is given.
struct SearchContext {
  StoreView store;
  QueryView queries;
  ResultView results;
  uint64_t* statistics = nullptr;  ///< Indexed by DeviceCounter; null to count nothing.

  /// A bit for each row of a group that the queries may return. With a mask for each query, that any of them may.
  NEARSIDE_ANYWHERE uint32_t allowed_rows(uint32_t group) const {
    const uint32_t* mask = queries.masks != nullptr ? store.live : queries.shared_mask;
    const uint32_t stored = stored_rows(group, store.rows);
    return stored != 0 && mask != nullptr ? stored & mask[group] : stored;
  }
};

/// Queries that are left to the exact scan.
struct SlowQueries {
  uint32_t* numbers = nullptr;
  uint32_t* count = nullptr;  ///< Zero at the start, like the other count.
  /// Under one mask, queries of QueryKind::zero have one answer. Only the first of them is among the `numbers`.
  uint32_t* zeros = nullptr;
  uint32_t* zero_count = nullptr;
};

}  // namespace nearside::gpu
