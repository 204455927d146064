// Exact search of rows of a few dimensions, whose neighbours lie closer than int8 resolves. One kernel finds each
// tile's least cost for each query, in float32 and with no lists to keep. The other ranks the rows of the k best tiles.
#pragma once

#include "gpu/device/kernel_queue.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

inline constexpr int kMaxMinimaDim = 8;
inline constexpr uint32_t kMinimaQueries = 128;           ///< A warp takes so many at a time.
inline constexpr uint32_t kMinimaBurst = 12 * kTileRows;  ///< The rows that a block ranks at a time.

/// For queries that share their mask.
struct TileMinima {
  SearchContext context;
  uint32_t* costs = nullptr;       ///< [query][tile], as the high half of a Key.
  uint32_t* least_keys = nullptr;  ///< Of each tile's rows that the mask has, or all ones if there are none.
  KeySpace keys;                   ///< For bursts of kMinimaBurst.
};
void launch_tile_minima(const KernelQueue& queue, const TileMinima& minima);
void launch_rank_best_tiles(const KernelQueue& queue, const TileMinima& minima);

}  // namespace nearside::gpu
