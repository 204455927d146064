#pragma once

#include "core/indexes/flat.hpp"
#include "core/serving/index.hpp"
#include "gpu/buffers/share.hpp"

namespace nearside::gpu {

/// The Flat engine of a GPU index that has nothing but an IDMap and L2norm around it. Throws unsupported.
const Flat& bare_flat(const Index& index);

Share share_index(const Index& index);
std::shared_ptr<Index> open_index(const std::shared_ptr<Resources>& resources, std::string_view bytes,
                                  const std::function<std::shared_ptr<Backend>(int device)>& backend_on);

}  // namespace nearside::gpu
