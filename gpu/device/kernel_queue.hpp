#pragma once

#include "core/base/rows.hpp"
#include "gpu/runtime/runtime.hpp"

namespace nearside::gpu {

/// Where a launcher puts its kernel. Launchers neither allocate nor wait, and are given at least one item of work.
struct KernelQueue {
  Runtime& runtime;
  Stream stream;
  bool overlaps = false;  ///< Whether programmatic dependent launch is enabled.

  template <typename Arguments>
  void launch(void (*kernel)(Arguments), LaunchShape shape, Arguments arguments) const {
    // The compiler may load the last values of an array in shared memory as one aligned vector.
    shape.shared_bytes = round_up(shape.shared_bytes, 16);
    void* address = &arguments;
    runtime.launch(reinterpret_cast<const void*>(kernel), shape, &address, stream);
  }

  /// Programmatic dependent launch. `kernel` must call await_previous_kernel() and follow a kernel of ours.
  template <typename Arguments>
  void launch_dependent(void (*kernel)(Arguments), LaunchShape shape, Arguments arguments) const {
    shape.early = overlaps;
    launch(kernel, shape, arguments);
  }
};

}  // namespace nearside::gpu
