#pragma once

#include "core/backend/operations.hpp"
#include "gpu/device/gpu.hpp"

namespace nearside::gpu {

std::unique_ptr<DenseOperations> make_dense_operations(Gpu& gpu);

}  // namespace nearside::gpu
