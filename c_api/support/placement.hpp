// From a device number and a resources handle to a back end. Nothing else in the ABI names a back end.
#pragma once

#include <memory>

#include "core/serving/index.hpp"
#include "faiss/c_api/gpu/GpuResources_c.h"

namespace nearside::c_api {

/// `device` is a GPU's number or a NEARSIDE_DEVICE_* value. Null `resources` gives the back end its own.
std::shared_ptr<Backend> make_backend(int device, const FaissGpuResourcesProvider* resources);

/// The back end that the environment variable NEARSIDE_DEVICE names.
std::shared_ptr<Backend> default_backend();

/// A CPU back end for calls that have no index and hold no memory. Never destroyed, so it works at exit.
Backend& shared_host();

/// Returns `index`, or throws if `device` is a GPU's number and the index stayed on the CPU.
std::shared_ptr<Index> placed_on(int device, std::shared_ptr<Index> index);

/// Shards or replicas of `source`, one on each device. `resources` has an entry for each, or is null.
std::shared_ptr<Index> distributed(const Index& source, bool shards, std::span<const int> devices,
                                   FaissGpuResourcesProvider* const* resources, bool float16);

}  // namespace nearside::c_api
