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

/// What the code that the driver has loaded for a device can do. That is less than the card can if the driver compiled
/// it from PTX.
struct LoadedCode {
  bool hopper_loop = false;   ///< It was built for sm_90a, and so has wgmma.
  bool early_launch = false;  ///< Its kernels wait for their predecessors themselves, as Queue::follow() needs.
};

/// For the current device. Throws unsupported if the build has no code for it.
LoadedCode load_first_kernels(Runtime& runtime);

}  // namespace nearside::gpu
