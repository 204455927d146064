#include "tests/gpu/resources/foreign_kernel.hpp"

namespace nearside::gpu {
namespace {

__global__ void nothing() {}

}  // namespace

const void* foreign_kernel() { return reinterpret_cast<const void*>(nothing); }

}  // namespace nearside::gpu
