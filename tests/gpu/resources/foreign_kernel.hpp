#pragma once

namespace nearside::gpu {

/// A kernel with no arguments that is built for sm_75 alone and has no PTX, so that no later card can run it.
const void* foreign_kernel();

}  // namespace nearside::gpu
