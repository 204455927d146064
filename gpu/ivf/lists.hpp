#pragma once

#include "core/backend/operations.hpp"
#include "gpu/device/gpu.hpp"

namespace nearside::gpu {

std::unique_ptr<ListOperations> make_list_operations(Gpu& gpu);

}  // namespace nearside::gpu
