#pragma once

#include <cstdint>

namespace nearside::gpu {

/// An mbarrier, by its shared-memory address.
struct Barrier {
  uint32_t address;

  __device__ void init(uint32_t arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  __device__ void arrive() const {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address) : "memory");
  }

  /// Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended.
  __device__ void wait(uint32_t parity) const {
#if __CUDA_ARCH__ >= 900
#define NEARSIDE_POLL "mbarrier.try_wait"
#else
#define NEARSIDE_POLL "mbarrier.test_wait"
#endif
    asm volatile("{ .reg .pred done; again: " NEARSIDE_POLL ".parity.shared.b64 done, [%0], %1; @!done bra again; }"
                 :
                 : "r"(address), "r"(parity)
                 : "memory");
#undef NEARSIDE_POLL
  }
};

}  // namespace nearside::gpu
