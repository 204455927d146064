// Keeps a store's screening copy in step with its float32 rows.
#pragma once

#include "gpu/kernels/layout.hpp"
#include "gpu/kernels/queue.hpp"

namespace nearside::gpu {

/// Sets the frame from a sample of the rows. Every tile must then be encoded again.
void launch_fit_frame(const Queue& queue, const StoreView& store);

void launch_encode_tiles(const Queue& queue, const StoreView& store, const Numbers& tiles);

}  // namespace nearside::gpu
