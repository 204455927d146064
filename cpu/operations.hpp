#pragma once

#include <memory>

#include "core/operations.hpp"
#include "cpu/kernels.hpp"

namespace nearside::cpu {

std::unique_ptr<DenseOperations> make_dense_operations(const Kernels& kernels);
std::unique_ptr<ListOperations> make_list_operations(const Kernels& kernels, const std::shared_ptr<Accounts>& accounts);

}  // namespace nearside::cpu
