#pragma once

#include "core/backend.hpp"
#include "gpu/gpu.hpp"

namespace nearside::gpu {

/// Plans the search, moves its queries and results, and runs it batch by batch.
void search_store(Gpu& gpu, const StoreView& store, const Search& search);

}  // namespace nearside::gpu
