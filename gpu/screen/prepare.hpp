#pragma once

#include "gpu/device/card.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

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
void launch_prepare_queries(const KernelQueue& queue, const Prepare& prepare);

/// For the current device. Throws unsupported if the build has no code for it.
LoadedCode load_first_kernels(Runtime& runtime);

}  // namespace nearside::gpu
