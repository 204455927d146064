#pragma once

namespace nearside::gpu {

/// It takes no arguments.
const void* empty_kernel();

}  // namespace nearside::gpu
