#pragma once

#include <cstdint>

#include "gpu/runtime/runtime.hpp"

namespace nearside::gpu {

/// Where a launcher puts its kernel. Launchers neither allocate nor wait, and are given at least one item of work.
struct KernelQueue {
  Runtime& runtime;
  Stream stream;
  bool overlaps = false;  ///< Whether the card, and the code built for it, can start a kernel early.

  template <typename Arguments>
  void launch(void (*kernel)(Arguments), const LaunchShape& shape, Arguments arguments) const {
    void* address = &arguments;
    runtime.launch(reinterpret_cast<const void*>(kernel), shape, &address, stream);
  }

  /// For a kernel that calls await_previous_kernel(). Its launch overlaps with that kernel, which is one of ours.
  template <typename Arguments>
  void launch_dependent(void (*kernel)(Arguments), LaunchShape shape, Arguments arguments) const {
    shape.early = overlaps;
    launch(kernel, shape, arguments);
  }
};

}  // namespace nearside::gpu
