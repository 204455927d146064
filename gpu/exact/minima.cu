#include <array>
#include <utility>

#include "gpu/device/distance.cuh"
#include "gpu/exact/minima.hpp"
#include "gpu/select/best_keys.cuh"

namespace nearside::gpu {
namespace {

constexpr int kBlockTiles = 8;  // A warp for each. Their costs fill a sector.
constexpr int kLaneQueries = kMinimaQueries / kWarpSize;
constexpr int kLaneRows = kTileRows / kWarpSize;
constexpr uint32_t kBurstTiles = kMinimaBurst / kTileRows;
constexpr uint32_t kNoRows = ~0U;

/// Whether the queries may return the lane's row of a tile's group.
__device__ bool is_wanted(const SearchContext& context, uint32_t tile, int group) {
  return (context.allowed_rows(tile * kGroupsPerTile + group) >> lane_id() & 1) != 0;
}

/// The sum of term(kFirst) and the next, in the order of core/base/ranking.hpp. Those from kDim on are zero.
template <int kDim, int kFirst = 0, int kCount = kMaxMinimaDim, typename Term>
__device__ float sum_in_order(Term term) {
  if constexpr (kCount == 1) {
    return term(kFirst);
  } else if constexpr (kFirst + kCount / 2 >= kDim) {
    return sum_in_order<kDim, kFirst, kCount / 2>(term);
  } else {
    return __fadd_rn(sum_in_order<kDim, kFirst, kCount / 2>(term),
                     sum_in_order<kDim, kFirst + kCount / 2, kCount / 2>(term));
  }
}

/// Passes over NaN. Squares are in the order of their bits, of which Hopper compares three at once.
template <Metric kMetric>
__device__ float best_of(float a, float b, float c) {
  if constexpr (kMetric == Metric::l2) return float_of(__vimin3_u32(bits_of(a), bits_of(b), bits_of(c)));
  return fmaxf(fmaxf(a, b), c);
}

/// With a warp. Rows that are not wanted become NaN. Returns the least key of the others.
template <int kDim>
__device__ uint32_t load_columns(const SearchContext& context, uint32_t tile, float (&columns)[kDim][kTileRows]) {
  constexpr int kPitch = round_up(kDim, 4);
  const float* rows = context.store.tiles[tile].rows;
  uint32_t least_key = kNoRows;
#pragma unroll
  for (int group = 0; group < kLaneRows; ++group) {
    const int row = group * kWarpSize + lane_id();
    const bool wanted = is_wanted(context, tile, group);
    if (wanted) least_key = min(least_key, context.store.key(tile * kTileRows + row));
#pragma unroll
    for (int first = 0; first < kDim; first += 4) {
      const float4 four = wanted ? row_values(rows + row * kPitch, first) : float4{NAN, NAN, NAN, NAN};
      const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = first; i < min(first + 4, kDim); ++i) columns[i][row] = values[i - first];
    }
  }
  __syncwarp();
  return __reduce_min_sync(kAllLanes, least_key);
}

template <Metric kMetric, int kDim>
__global__ __launch_bounds__(kBlockTiles* kWarpSize) void tile_minima_kernel(
    const __grid_constant__ TileMinima minima) {
  __shared__ __align__(16) float columns[kBlockTiles][kDim][kTileRows];
  __shared__ uint32_t costs[kBlockTiles][kMinimaQueries + kWarpSize / kBlockTiles];  // Padded against bank conflicts.
  await_previous_kernel();
  const QueryView& queries = minima.context.queries;
  const uint32_t tiles = minima.context.store.tile_count();
  const uint32_t first_query = blockIdx.y * kMinimaQueries;
  if (const uint32_t tile = blockIdx.x * kBlockTiles + warp_id(); tile < tiles) {
    float own[kLaneQueries][kDim];
    float best[kLaneQueries];
#pragma unroll
    for (int c = 0; c < kLaneQueries; ++c) {
      const uint32_t query = min(first_query + c * kWarpSize + lane_id(), queries.count - 1);
#pragma unroll
      for (int i = 0; i < kDim; ++i) own[c][i] = queries.vectors[query * round_up(kDim, 4) + i];
      best[c] = kMetric == Metric::l2 ? kInfinity : -kInfinity;
    }
    const uint32_t least_key = load_columns(minima.context, tile, columns[warp_id()]);
    if (blockIdx.y == 0 && lane_id() == 0) minima.least_keys[tile] = least_key;
#pragma unroll 4
    for (int first = 0; first < (least_key != kNoRows ? kTileRows : 0); first += 4) {
      __align__(16) float rows[kDim][4];
#pragma unroll
      for (int i = 0; i < kDim; ++i)
        *reinterpret_cast<float4*>(rows[i]) = *reinterpret_cast<const float4*>(&columns[warp_id()][i][first]);
#pragma unroll
      for (int r = 0; r < 4; r += 2) {
#pragma unroll
        for (int c = 0; c < kLaneQueries; ++c) {
          const auto distance = [&](int row) {
            return sum_in_order<kDim>([&](int i) { return add_term<kMetric>(own[c][i], rows[i][row], 0); });
          };
          best[c] = best_of<kMetric>(best[c], distance(r), distance(r + 1));
        }
      }
    }
#pragma unroll
    for (int c = 0; c < kLaneQueries; ++c)
      costs[warp_id()][c * kWarpSize + lane_id()] = static_cast<uint32_t>(make_key(kMetric, best[c], 0) >> 32);
  }
  __syncthreads();
  const uint32_t tile = blockIdx.x * kBlockTiles + threadIdx.x % kBlockTiles;
  const uint32_t members = min(queries.count - first_query, kMinimaQueries);
  for (uint32_t member = threadIdx.x / kBlockTiles; tile < tiles && member < members; member += kWarpSize)
    minima.costs[size_t{first_query + member} * tiles + tile] = costs[threadIdx.x % kBlockTiles][member];
}

/// The tiles that a block ranks next. In shared memory.
struct Burst {
  uint32_t count;  ///< It may run past the room.
  uint32_t tiles[kBurstTiles];
  const float* rows[kBurstTiles];
};

/// A thread takes one row of each tile.
__device__ void offer_rows(const SearchContext& context, const Burst& burst, uint32_t count, BestKeys& best) {
  constexpr uint32_t kInFlight = 4;
  const StoreView& store = context.store;
  const int pitch = store.geometry.pitch;
  const float* query = context.queries.vectors + size_t{blockIdx.x} * pitch;
  for (uint32_t first = 0; first < count; first += kInFlight) {
    Key keys[kInFlight];
#pragma unroll
    for (uint32_t j = 0; j < kInFlight; ++j) {
      const uint32_t i = min(first + j, count - 1);
      const uint32_t slot = min(burst.tiles[i] * kTileRows + threadIdx.x, store.rows - 1);
      const float* row = burst.rows[i] + slot % kTileRows * pitch;
      const Key key =
          make_key(store.metric, short_distance<kMaxMinimaDim>(store.metric, query, row, pitch), store.key(slot));
      const bool wanted = is_wanted(context, burst.tiles[i], warp_id());
      keys[j] = wanted && first + j < count ? key : kNoKey;
    }
#pragma unroll
    for (const Key key : keys) {
      if (key != kNoKey) best.offer(key);
    }
  }
}

/// A block for each query. Of tiles that tie, it passes over those whose keys come too late.
__global__ __launch_bounds__(kTileRows, 8) void rank_best_tiles_kernel(const __grid_constant__ TileMinima minima) {
  __shared__ BestKeys::State state;
  __shared__ Burst burst;
  if (threadIdx.x == 0) burst.count = 0;
  await_previous_kernel();
  const SearchContext& context = minima.context;
  const bool finite = context.queries.bounds[blockIdx.x].kind != QueryKind::not_finite;
  const uint32_t tiles = context.store.tile_count();
  const uint32_t* costs = minima.costs + size_t{blockIdx.x} * tiles;
  const uint32_t k = minima.keys.k;
  BestKeys best(minima.keys, state);
  best.reset(k <= tiles ? Key{block_ceiling(tiles, k, [&](uint32_t i) { return costs[i]; })} << 32 | ~0U : kNoKey);

  for (uint32_t first = threadIdx.x; finite && first - threadIdx.x < tiles; first += 32 * kTileRows) {
    uint32_t hits = 0;  // Bit j stands for the tile j * kTileRows after `first`.
    const auto ceiling = static_cast<uint32_t>(best.limit() >> 32);
#pragma unroll 8
    for (uint32_t j = 0, tile = first; j < 32; ++j, tile += kTileRows)
      hits |= static_cast<uint32_t>(tile < tiles && costs[tile] <= ceiling) << j;
    for (bool more = true; more;) {
      for (; hits != 0; hits &= hits - 1) {
        const uint32_t tile = first + (__ffs(static_cast<int>(hits)) - 1) * kTileRows;
        const uint32_t least_key = minima.least_keys[tile];
        const float* rows = context.store.tiles[tile].rows;
        if (least_key == kNoRows || (Key{costs[tile]} << 32 | least_key) > best.limit()) continue;
        const uint32_t place = atomicAdd(&burst.count, 1);
        if (place >= kBurstTiles) break;
        burst.tiles[place] = tile;
        burst.rows[place] = rows;
      }
      more = __syncthreads_or(hits != 0) != 0;
      offer_rows(context, burst, min(burst.count, kBurstTiles), best);
      best.make_room(kMinimaBurst);
      if (threadIdx.x == 0) burst.count = 0;
      __syncthreads();
    }
  }
  best.write(context.results, context.store.metric, blockIdx.x);
}

template <Metric kMetric, int... kBelow>
auto minima_kernels(std::integer_sequence<int, kBelow...>) {
  return std::array{tile_minima_kernel<kMetric, kBelow + 1>...};
}

}  // namespace

void launch_tile_minima(const KernelQueue& queue, const TileMinima& minima) {
  const StoreView& store = minima.context.store;
  constexpr std::make_integer_sequence<int, kMaxMinimaDim> kDims;
  const auto kernels =
      store.metric == Metric::l2 ? minima_kernels<Metric::l2>(kDims) : minima_kernels<Metric::inner_product>(kDims);
  queue.launch_dependent(kernels.at(store.geometry.dim - 1),
                         {ceil_div(store.tile_count(), kBlockTiles),
                          ceil_div(minima.context.queries.count, kMinimaQueries), kBlockTiles * kWarpSize, 0},
                         minima);
}

void launch_rank_best_tiles(const KernelQueue& queue, const TileMinima& minima) {
  queue.launch_dependent(rank_best_tiles_kernel,
                         {minima.context.queries.count, 1, kTileRows, minima.keys.shared_bytes()}, minima);
}

}  // namespace nearside::gpu
