#pragma once

#include <memory>

#include "core/links/graph_operations.hpp"
#include "gpu/device/gpu.hpp"

namespace nearside::gpu {

std::unique_ptr<GraphOperations> make_graph_operations(Gpu& gpu);

}  // namespace nearside::gpu
