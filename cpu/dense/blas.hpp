// The matrix work of training, done by OpenBLAS and its LAPACK. The library is loaded on first use: linking it would
// start its threads in every process. core/backend/operations.hpp describes each function.
#pragma once

#include "core/backend/operations.hpp"

namespace nearside::cpu {

std::vector<float> cross(const Dense& left, const Dense& right, const CallOptions& options);
std::vector<float> orthonormalise(std::span<const float> matrix, int rows, int columns, const CallOptions& options);
std::vector<float> diagonalise(std::span<float> matrix, int size, const CallOptions& options);

}  // namespace nearside::cpu
