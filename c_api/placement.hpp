// From a device number and a resources handle to a back end. Nothing else in the ABI names a back end.
#pragma once

#include <memory>

#include "core/backend.hpp"
#include "faiss/c_api/gpu/GpuResources_c.h"

namespace nearside::c_api {

/// `device` is a GPU's number or a NEARSIDE_DEVICE_* value. Null `resources` gives the back end its own.
std::shared_ptr<Backend> make_backend(int device, const FaissGpuResourcesProvider* resources);

}  // namespace nearside::c_api
