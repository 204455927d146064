// Keeps a store's screening copy in step with its float32 rows.
#pragma once

#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

/// Sets the centering from a sample of the rows. Every tile must then be encoded again.
void launch_fit_centering(const KernelQueue& queue, const StoreView& store);

void launch_encode_tiles(const KernelQueue& queue, const StoreView& store, const IndexList& tiles);

}  // namespace nearside::gpu
