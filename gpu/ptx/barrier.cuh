#pragma once

#include <cstdint>
#include <cuda/ptx>

namespace nearside::gpu {

/// An mbarrier, by its 32-bit shared-memory address, which takes one register where a pointer would take two.
struct Barrier {
  uint32_t address;

  __device__ uint64_t* pointer() const { return static_cast<uint64_t*>(__cvta_shared_to_generic(address)); }
  __device__ void init(uint32_t arrivals) const { cuda::ptx::mbarrier_init(pointer(), arrivals); }
  /// Must come before the memory is initialised again.
  __device__ void invalidate() const { asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(address) : "memory"); }
  __device__ void arrive() const { cuda::ptx::mbarrier_arrive(pointer()); }

  /// Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended.
  __device__ void wait(uint32_t parity) const {
#if __CUDA_ARCH__ >= 900
    while (!cuda::ptx::mbarrier_try_wait_parity(pointer(), parity)) {
    }
#else
    while (!cuda::ptx::mbarrier_test_wait_parity(pointer(), parity)) {
    }
#endif
  }
};

}  // namespace nearside::gpu
