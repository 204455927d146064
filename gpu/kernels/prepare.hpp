#pragma once

#include "gpu/kernels/layout.hpp"
#include "gpu/kernels/queue.hpp"

namespace nearside::gpu {

/// The first kernel of every search: fills `queries` from `source`, which the device can read, and clears the
/// counters that the later kernels add to.
struct Prepare {
  StoreView store;
  Rows source;
  QueryView queries;
  uint32_t* counters = nullptr;
  uint32_t counter_count = 0;
};
void launch_prepare_queries(const Queue& queue, const Prepare& prepare);

/// Throws unsupported if the build has no code for the current device.
void load_prepare_kernel(Runtime& runtime);

}  // namespace nearside::gpu
