#pragma once

#include <memory>

#include "faiss/c_api/gpu/GpuResources_c.h"
#include "gpu/resources/resources.hpp"

namespace nearside::c_api {

/// Throws invalid_argument, naming the argument, if the handle is null or of another kind.
std::shared_ptr<gpu::Resources> unwrap_resources(const FaissGpuResourcesProvider* provider,
                                                 const char* name = "resources");

}  // namespace nearside::c_api
