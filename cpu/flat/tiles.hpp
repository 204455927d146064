#pragma once

#include <memory>

#include "core/backend/operations.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

std::unique_ptr<TileOperations> make_tile_operations(const Kernels& kernels, const std::shared_ptr<Accounts>& accounts);

}  // namespace nearside::cpu
