#pragma once

#include <memory>
#include <utility>

#include "c_api/support/handle.hpp"
#include "core/base/reentry.hpp"
#include "faiss/c_api/gpu/GpuResources_c.h"
#include "gpu/resources/resources.hpp"

namespace nearside::c_api {

/// Behind a FaissGpuResources. It is part of its provider.
struct ResourcesHandle : HandleOf<Kind::resources> {
  explicit ResourcesHandle(std::shared_ptr<gpu::Resources> shared) : resources(std::move(shared)) {}
  std::shared_ptr<gpu::Resources> resources;
};

/// Behind a FaissGpuResourcesProvider, which is also a FaissStandardGpuResources.
struct ProviderHandle : HandleOf<Kind::resources_provider> {
  explicit ProviderHandle(std::shared_ptr<gpu::Resources> shared) : lent(std::move(shared)) {}
  ResourcesHandle lent;
};

/// Throws invalid_argument, naming the argument, if the handle is null or of another kind. Also throws
/// inside a LeafCallback.
inline std::shared_ptr<gpu::Resources> unwrap_resources(const FaissGpuResourcesProvider* provider,
                                                        const char* name = "resources") {
  LeafCallback::refuse();
  return unwrap<ProviderHandle>(provider, name).lent.resources;
}

}  // namespace nearside::c_api
