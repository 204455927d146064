#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/runtime/runtime.hpp"

namespace nearside::gpu {

enum class MainLoop : int {
  portable,  ///< mma.sync and cp.async: compute capability 8.0 and later.
  hopper,    ///< wgmma and bulk copies: 9.0 alone.
};

/// What the code that the driver has loaded for a device can do. That is less than the card can if the driver compiled
/// it from PTX.
struct LoadedCode {
  bool hopper_loop = false;   ///< It was built for sm_90a, and so has wgmma.
  bool early_launch = false;  ///< Supports programmatic dependent launch.
};

/// What plans need to know of a GPU and of the code that is loaded on it.
struct Card {
  uint32_t multiprocessors = 0;
  size_t shared_bytes = 0;  ///< Shared-memory limit of one block.
  MainLoop loop = MainLoop::portable;
  size_t cache_bytes = 0;     ///< Of the L2 cache.
  bool early_launch = false;  ///< Whether a kernel may start before its predecessor ends.
};

/// The card as it is, or a smaller one that the environment describes, so that one card can test the plans of others:
/// NEARSIDE_MAIN_LOOP=portable, NEARSIDE_SHARED_KB and NEARSIDE_MULTIPROCESSORS. Refuses a value that it cannot use.
Card card_for(const DeviceFacts& facts, const LoadedCode& code);

}  // namespace nearside::gpu
