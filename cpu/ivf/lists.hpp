#pragma once

#include "core/backend/operations.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

std::unique_ptr<ListOperations> make_list_operations(const Kernels& kernels, TileOperations& tiles,
                                                     DenseOperations& dense, const std::shared_ptr<Accounts>& accounts);

}  // namespace nearside::cpu
