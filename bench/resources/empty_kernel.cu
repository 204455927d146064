#include "bench/resources/empty_kernel.hpp"

namespace nearside::gpu {
namespace {

__global__ void nothing() {}

}  // namespace

const void* empty_kernel() { return reinterpret_cast<const void*>(nothing); }

}  // namespace nearside::gpu
