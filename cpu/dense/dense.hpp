#pragma once

#include "core/backend/operations.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

const HostMath& host_math();
/// DenseOperations::cross, by OpenBLAS.
std::vector<float> cross(const Dense& left, const Dense& right, const CallOptions& options);
std::unique_ptr<DenseOperations> make_dense_operations(const Kernels& kernels);

}  // namespace nearside::cpu
