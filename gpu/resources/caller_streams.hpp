#pragma once

#include <memory>

#include "core/backend/caller_memory.hpp"
#include "gpu/resources/resources.hpp"

namespace nearside::gpu {

/// Orders calls on the streams of these resources, which it keeps alive. Making it touches no device.
std::shared_ptr<const CallerMemory> make_caller_memory(std::shared_ptr<Resources> resources);

}  // namespace nearside::gpu
