#pragma once

#include <memory>

#include "core/backend/backend.hpp"

namespace nearside::gpu {

class Resources;

/// Throws no_device if the device is not there, and unsupported if this build has no code for it. `host` is a
/// CPU back end on the accounts of the resources.
std::shared_ptr<Backend> make_backend(std::shared_ptr<Resources> resources, int device,
                                      const std::shared_ptr<Backend>& host);

/// Null for any other back end.
std::shared_ptr<Resources> resources_of(const Backend& backend);

}  // namespace nearside::gpu
