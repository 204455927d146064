#pragma once

#include "gpu/device/kernel_queue.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

inline constexpr uint32_t kPickBurst = 2048;

/// Writes each query's results from its score for every row. NaN leaves a row out.
struct Pick {
  SearchContext context;
  const float* scores = nullptr;
  KeySpace keys;
};
void launch_pick_least(const KernelQueue& queue, const Pick& pick);

}  // namespace nearside::gpu
