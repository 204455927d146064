// How a test that needs a GPU behaves where there is none.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>

namespace nearside::support {

inline bool gpu_is_required() {
  const char* value = std::getenv("NEARSIDE_REQUIRE_GPU");
  return value != nullptr && std::string_view(value) == "1";
}

/// cuBLAS ships machine code only, so it cannot start while the driver is told to ignore that.
inline bool cublas_can_start() { return std::getenv("CUDA_FORCE_PTX_JIT") == nullptr; }

}  // namespace nearside::support

/// Unless `present`, leaves the test or its SetUp: as skipped, or with NEARSIDE_REQUIRE_GPU=1 as failed.
#define NEARSIDE_NEED_GPU(present)                                                                 \
  do {                                                                                             \
    if (present) break;                                                                            \
    if (::nearside::support::gpu_is_required()) FAIL() << "no GPU, and NEARSIDE_REQUIRE_GPU is 1"; \
    GTEST_SKIP() << "no GPU";                                                                      \
  } while (false)
