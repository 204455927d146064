// A random rotation that takes d log d steps in place of d^2.
//
// Each of its rounds permutes the values, flips some signs, and applies an orthonormal Walsh-Hadamard transform to each
// block, where the blocks are the powers of two that add up to d, largest first. Every sum has two terms, so both
// devices give the same bits. Files hold the matrix, by which a reader knows the rotation again.
#pragma once

#include <span>
#include <vector>

#include "core/backend/backend.hpp"

namespace nearside {

/// Below the first, few steps are saved and the rotation is less random. Above the second, a row would not fit a GPU's
/// shared memory twice.
inline constexpr int kMinHadamardDim = 64;
inline constexpr int kMaxHadamardDim = 4096;

/// The Stage::shuffles of the one such rotation that each dimension has.
std::vector<uint32_t> hadamard_shuffles(int dim);
/// Its matrix, row-major. It calls options.report().
std::vector<float> hadamard_matrix(Backend& host, int dim, const CallOptions& options);
/// Whether a matrix of `dim` columns is that one, bit for bit.
bool is_hadamard_matrix(Backend& host, std::span<const float> matrix, int dim);

}  // namespace nearside
