#pragma once

#include "gpu/kernels/queue.hpp"
#include "gpu/kernels/rerank.hpp"

namespace nearside::gpu {

inline constexpr uint32_t kPickBurst = 2048;

/// Writes each query's results from its score for every row. NaN leaves a row out.
struct Pick {
  Rerank rerank;
  const float* scores = nullptr;
  KeySpace keys;
};
void launch_pick_least(const Queue& queue, const Pick& pick);

}  // namespace nearside::gpu
