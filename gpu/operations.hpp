#pragma once

#include <memory>

#include "core/operations.hpp"
#include "gpu/gpu.hpp"

namespace nearside::gpu {

/// Small matrices are factored by `host`.
std::unique_ptr<DenseOperations> make_dense_operations(Gpu& gpu, DenseOperations& host);
std::unique_ptr<ListOperations> make_list_operations(Gpu& gpu);

}  // namespace nearside::gpu
