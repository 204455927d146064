// Keeps a store's screening copy in step with its float32 rows.
#pragma once

#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

/// Writes the codes of every tile, and with `norms` its TileBounds::norm there too.
void launch_encode_tiles(const KernelQueue& queue, const StoreView& store, float* norms = nullptr,
                         const float* const* sources = nullptr);

/// Room for what launch_encode_spread passes from kernel to kernel, or 0 if launch_encode_tiles is as quick.
size_t spread_encoding_bytes(const Geometry& geometry, size_t tiles);
/// The same as launch_encode_tiles, with a warp for each row where that has a block for each tile. `room` may be
/// pinned.
void launch_encode_spread(const KernelQueue& queue, const StoreView& store, float* norms, std::byte* room);

}  // namespace nearside::gpu
