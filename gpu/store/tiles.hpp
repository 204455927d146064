#pragma once

#include <memory>

#include "core/backend/operations.hpp"
#include "gpu/device/gpu.hpp"

namespace nearside::gpu {

std::unique_ptr<TileOperations> make_tile_operations(Gpu& gpu);

}  // namespace nearside::gpu
