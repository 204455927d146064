#pragma once

#include "core/base/rows.hpp"
#include "gpu/device/kernel_queue.hpp"

namespace nearside::gpu {

/// The rotation of core/quantize/hadamard.hpp. A row with NaN or infinity keeps some.
struct Rotate {
  Rows rows;
  const uint32_t* shuffles = nullptr;
  float* out = nullptr;  ///< Dense. It may be the rows themselves.
};
void launch_rotate(const KernelQueue& queue, const Rotate& rotate);

}  // namespace nearside::gpu
