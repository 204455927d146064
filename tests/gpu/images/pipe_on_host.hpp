// pipe.cuh for host threads, so that its protocol runs with no GPU. Include it before the library's headers.
#pragma once

#include <atomic>
#include <cstring>
#include <thread>

namespace nearside {

template <typename T>
T atomicAdd(T* counter, T amount) {
  return std::atomic_ref(*counter).fetch_add(amount);
}
inline void __threadfence() { std::atomic_thread_fence(std::memory_order_seq_cst); }
inline void __nanosleep(unsigned /*nanoseconds*/) { std::this_thread::yield(); }

}  // namespace nearside

#define __CUDACC__
#define __device__
#include "nearside/pipe.cuh"
#undef __device__
#undef __CUDACC__
