#pragma once

#include "core/backend/tiles.hpp"
#include "gpu/device/gpu.hpp"

namespace nearside::gpu {

/// Scores every selected row with `search.distance`, and keeps the least.
void search_by_distance(Gpu& gpu, StoreView store, const Search& search);

}  // namespace nearside::gpu
