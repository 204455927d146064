#pragma once

#include <cstdint>

#include "gpu/resources/runtime.hpp"

namespace nearside::gpu {

/// Where a launcher puts its kernel. Launchers neither allocate nor wait, and are given at least one item of work.
struct Queue {
  Runtime& runtime;
  Stream stream;

  template <typename Arguments>
  void launch(void (*kernel)(Arguments), const LaunchShape& shape, Arguments arguments) const {
    void* address = &arguments;
    runtime.launch(reinterpret_cast<const void*>(kernel), shape, &address, stream);
  }
};

}  // namespace nearside::gpu
