#pragma once

#include <cuda_runtime_api.h>

namespace nearside::gpu {

/// For a library that calls CUDA itself: throws the Error that Runtime would, unless the call succeeded.
void check_cuda(cudaError_t error, const char* call);

}  // namespace nearside::gpu
