// What the runtime and its interop share in a build with CUDA.
#pragma once

#include <cuda.h>

#include <atomic>

#include "core/base/error.hpp"
#include "gpu/runtime/cuda_error.hpp"

namespace nearside::gpu {

inline void clear_last_error() { static_cast<void>(cudaGetLastError()); }

/// The driver's codes have the values of the runtime's.
inline void check_driver(CUresult result, const char* call) { check_cuda(static_cast<cudaError_t>(result), call); }

/// Once set, CUDA may already have torn itself down, and the process's end frees what is left.
inline std::atomic<bool> exiting = false;

template <typename Release>
void release(const Release& call) noexcept {
  if (!exiting && call() != cudaSuccess) clear_last_error();
}

/// Null if the driver is older than `version`, or lacks the function.
inline void* find_driver_function(const char* name, int version) {
  int installed = 0;
  check_cuda(cudaDriverGetVersion(&installed), "cudaDriverGetVersion");
  if (installed < version) return nullptr;
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  check_cuda(cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault, nullptr),
             join("looking up ", name).c_str());
#else
  if (version > CUDART_VERSION) return nullptr;
  check_cuda(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr), join("looking up ", name).c_str());
#endif
  return address;
}

/// The base of a table of driver functions, with those that every table needs.
struct DriverCalls {
  template <typename Call>
  static Call* find(const char* name) {
    void* address = find_driver_function(name, 12000);
    if (address == nullptr) fail(Status::no_device, "the CUDA driver has no ", name);
    return reinterpret_cast<Call*>(address);
  }

  CUcontext current_context() const {
    CUcontext context = nullptr;
    check_driver(get_context(&context), "cuCtxGetCurrent");
    return context;
  }

  decltype(cuCtxGetCurrent)* get_context = find<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set_context = find<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  decltype(cuPointerGetAttributes)* describe = find<decltype(cuPointerGetAttributes)>("cuPointerGetAttributes");
};

}  // namespace nearside::gpu
