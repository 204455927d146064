#pragma once

#include "gpu/kernels/key_space.hpp"
#include "gpu/kernels/layout.hpp"

namespace nearside::gpu {

/// Survivors that a block scores at a time.
inline constexpr uint32_t kRescoreBurst = 512;

/// What every kernel that writes results is given.
struct Rerank {
  StoreView store;
  QueryView queries;
  ResultView results;
  uint64_t* statistics = nullptr;  ///< Indexed by DeviceCounter; null to count nothing.
};

/// Queries that are left to the exact scan.
struct SlowQueries {
  uint32_t* numbers = nullptr;
  uint32_t* count = nullptr;  ///< Zero at the start.
};

}  // namespace nearside::gpu
