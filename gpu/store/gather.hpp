#pragma once

#include "core/backend/search.hpp"
#include "gpu/device/gpu.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

/// Whether it is quicker to copy the rows of a search's one mask to a store of their own, and search that.
bool is_worth_gathering(const StoreView& store, const Search& search);

/// Does so, if scratch has room for them, and otherwise searches them where they are.
void search_gathered(Gpu& gpu, const StoreView& store, const Search& search);

}  // namespace nearside::gpu
