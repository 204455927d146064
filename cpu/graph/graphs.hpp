#pragma once

#include <memory>

#include "core/links/graph_operations.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

std::unique_ptr<GraphOperations> make_graph_operations(const Kernels& kernels);

}  // namespace nearside::cpu
