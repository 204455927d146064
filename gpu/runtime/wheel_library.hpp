#pragma once

#include <dlfcn.h>

#include <string_view>

#include "core/base/error.hpp"

namespace nearside::gpu {

/// Loads a library by its soname from one of NVIDIA's wheels, which pip puts beside the Python package. Null if none
/// has it.
inline void* open_from_wheel(std::string_view soname) {
  for (const char* folder : {"cu13", "cublas", "cuda_nvrtc", "nvjitlink"}) {
    if (void* library = dlopen(join("$ORIGIN/../nvidia/", folder, "/lib/", soname).c_str(), RTLD_LAZY)) return library;
  }
  return nullptr;
}

}  // namespace nearside::gpu
