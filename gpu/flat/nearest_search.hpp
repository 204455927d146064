#pragma once

#include "core/backend/operations.hpp"
#include "gpu/device/gpu.hpp"

namespace nearside::gpu {

/// Whether the search wants one row of a plain store for each of many queries that lie in device memory.
bool is_assignment(const Gpu& gpu, const StoreView& store, const Search& search);
/// TileOperations::search for such a search, by the kernels of gpu/flat/nearest.hpp.
void search_nearest(Gpu& gpu, const StoreView& store, const Search& search);

}  // namespace nearside::gpu
