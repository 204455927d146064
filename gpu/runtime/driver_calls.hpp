#pragma once

#include <cuda.h>

#include "core/base/error.hpp"
#include "gpu/runtime/cuda_interop.hpp"

namespace nearside::gpu {

/// The base of a table of driver functions, with those that every table needs.
struct DriverCalls {
  template <typename Call>
  static Call* find(const char* name) {
    void* address = find_driver_function(name, 12000);
    if (address == nullptr) fail(Status::no_device, "the CUDA driver has no ", name);
    return reinterpret_cast<Call*>(address);
  }

  decltype(cuCtxGetCurrent)* get_context = find<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set_context = find<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  decltype(cuPointerGetAttributes)* describe = find<decltype(cuPointerGetAttributes)>("cuPointerGetAttributes");
};

}  // namespace nearside::gpu
