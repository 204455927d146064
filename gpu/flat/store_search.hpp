#pragma once

#include "core/backend/backend.hpp"
#include "gpu/device/gpu.hpp"

namespace nearside::gpu {

/// RowStore::search and RowStore::rerank.
void search_store(Gpu& gpu, const StoreView& store, const Search& search);
void rerank_store(Gpu& gpu, const StoreView& store, const Search& search, const int64_t* candidates, int64_t count);

}  // namespace nearside::gpu
