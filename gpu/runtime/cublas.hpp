// cuBLAS, loaded on first use. Linking it would cost every process its long load and its memory, GPU or not.
#pragma once

#include <cublas_v2.h>

namespace nearside::gpu {

struct Cublas {
  decltype(&cublasCreate) create;
  decltype(&cublasDestroy) destroy;
  decltype(&cublasSetStream) set_stream;
  decltype(&cublasGetStatusName) status_name;
};

/// Throws unsupported if it cannot be loaded. It is never unloaded.
const Cublas& cublas();

/// Throws an Error that names the call, unless it succeeded.
void check_blas(cublasStatus_t status, const char* call);

}  // namespace nearside::gpu
