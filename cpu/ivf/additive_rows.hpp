// Coding vectors with a residual quantizer.
#pragma once

#include "core/backend/operations.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

/// A beam search through the stages, which keeps the few partial codes that leave the shortest residuals, and then a
/// local search from the best.
void encode_additive(const Kernels& kernels, const Encoding& job, const CallOptions& options);

}  // namespace nearside::cpu
