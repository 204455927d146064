// Keeps a store's screening copy in step with its float32 rows.
#pragma once

#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

/// Writes the codes of every tile, and with `norms` its TileBounds::norm there too.
void launch_encode_tiles(const KernelQueue& queue, const StoreView& store, float* norms = nullptr);

}  // namespace nearside::gpu
