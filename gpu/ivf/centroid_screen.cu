// Finds a batch's nearest lists. The centroids are screened in fp16, as if they were the rows of one list about the
// origin, and a warp then ranks those that are left for a query. Proof: docs/exactness.md, "Choosing the lists".
#include <cuda_pipeline.h>

#include "gpu/device/grid.cuh"
#include "gpu/ivf/query_pages.cuh"
#include "gpu/ivf/warp_ranking.cuh"
#include "gpu/screen/half_scale.cuh"

namespace nearside::gpu {
namespace {

// A warp multiplies 64 queries with 64 columns. Lane 4g + t ends with the products of queries g, g + 8, ... with
// columns 8j + 2t and 8j + 2t + 1, and makes one group of those 16, or two. Row r of group i is centroid
// r * groups + i, since centroids with adjacent numbers may well be adjacent in space.
constexpr uint32_t kWarpTile = 64;
constexpr uint32_t kTileQuad = 4;
constexpr uint32_t kLaneColumns = kWarpTile / kTileQuad;
constexpr uint32_t kTileThreads = 4 * kWarpSize;
constexpr int kTileStages = 3;
constexpr float kHalfLength = 0x1p14F;  ///< Of each centroid in fp16.
static_assert(kCentroidTile == 2 * kWarpTile);

__device__ uint32_t centroid_in_column(const CentroidScreen& screen, uint32_t column) {
  const uint32_t lane = column / kWarpTile * kTileQuad + column % 8 / 2;
  const uint32_t place = lane * kLaneColumns + column % kWarpTile / 8 * 2 + column % 2;
  return place % screen.group_rows * screen.groups + place / screen.group_rows;
}

/// An octet takes a column. No earlier kernel touches what this one writes, so it runs beside the one in front.
__global__ __launch_bounds__(kPlainThreads) void halve_centroids_kernel(const __grid_constant__ ListSearch search) {
  const CentroidScreen& screen = search.centroids;
  const ListsView& lists = search.lists;
  const auto column = static_cast<uint32_t>(item_of_thread() / kOctetLanes);
  const uint32_t list = centroid_in_column(screen, column);
  const float* centroid = search.context.store.row(min(list, search.stored_lists() - 1));
  const int own = lane_id() % kOctetLanes;
  const auto four = [&](int i) {
    if (i >= lists.quantizer.pitch()) return float4{};
    const float4 c = query_values(centroid, i);
    const float4 o = query_values(lists.origin, i);
    return float4{c.x - o.x, c.y - o.y, c.z - o.z, c.w - o.w};
  };
  double squares = 0;
#pragma unroll 4
  for (int i = 4 * own; i < search.half_width(); i += kHalfStep) {
    const float4 y = four(i);
    for (const double value : {y.x, y.y, y.z, y.w}) squares += value * value;
  }
  squares = lanes_sum<kOctetLanes>(squares);
  const float length = length_from(squares);
  const bool screened = list < search.stored_lists() && length < kInfinity;
  HalfScale scale(length);
  scale.up = kHalfLength / length;  // All get one length, which spares the screen a multiplication.
  // In the order of the queries' halves.
  auto* halves = reinterpret_cast<uint2*>(screen.halves + size_t{column} * search.half_width()) + own % 4 * 2 + own / 4;
#pragma unroll 4
  for (int first = 0; first < search.half_width(); first += kHalfStep) {
    const float4 y = four(first + 4 * own);
    halves[first / 4] = screened ? uint2{scale.pack(y.x, y.y), scale.pack(y.z, y.w)} : uint2{};
  }
  const float margin = ListBound::relative_rounding(lists.quantizer.dim) * length * length;
  const float bias = lists.metric == Metric::l2 ? static_cast<float>(squares) - margin : 0;
  if (own == 0) {
    screen.sides[column] =
        screened ? CentroidSide{bias, length} : CentroidSide{list < search.stored_lists() ? -kExcluded : kExcluded, 0};
  }
  await_previous_kernel();
}

/// A warp's products, as [16 queries][8 columns][4].
using TileSums = float[kWarpTile / 16][kWarpTile / 8][4];

/// With the whole block. `first` is the tile's first query within the piece.
__device__ void multiply_tile(const QueryPiece& piece, uint32_t first, TileSums& sums) {
  constexpr uint32_t kCopies = kCentroidTile * kTileQuad / kTileThreads;
  __shared__ uint4 stages[kTileStages][2][kCentroidTile * kTileQuad];
  const ListSearch& search = piece.search;
  const int steps = search.half_width() / kHalfStep;
  const uint32_t stride = steps * kTileQuad;
  const auto last = static_cast<uint32_t>(piece.source.count - 1);
  const uint4* queries =
      reinterpret_cast<const uint4*>(search.halves) + size_t{piece.first} * stride + threadIdx.x % kTileQuad;
  const uint4* columns = reinterpret_cast<const uint4*>(search.centroids.halves) +
                         size_t{blockIdx.y} * kCentroidTile * stride + threadIdx.x % kTileQuad;
  const auto fetch = [&](int step) {
#pragma unroll
    for (uint32_t j = 0; j < kCopies; ++j) {
      const uint32_t at = j * kTileThreads + threadIdx.x;
      if (step >= steps) break;
      __pipeline_memcpy_async(&stages[step % kTileStages][0][at],
                              queries + (min(first + at / kTileQuad, last) * stride + step * kTileQuad), sizeof(uint4));
      __pipeline_memcpy_async(&stages[step % kTileStages][1][at],
                              columns + (at / kTileQuad * stride + step * kTileQuad), sizeof(uint4));
    }
    __pipeline_commit();
  };
  for (int step = 0; step < kTileStages - 1; ++step) fetch(step);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    __pipeline_wait_prior(kTileStages - 2);
    __syncthreads();
    fetch(step + kTileStages - 1);
    if (first + warp_id() / 2 * kWarpTile > last) continue;
    const uint4* left = stages[step % kTileStages][0] + warp_id() / 2 * kWarpTile * kTileQuad + lane_id();
    const uint4* right = stages[step % kTileStages][1] + warp_id() % 2 * kWarpTile * kTileQuad + lane_id();
    uint4 others[kWarpTile / 8];
#pragma unroll
    for (int j = 0; j < kWarpTile / 8; ++j) others[j] = right[j * kWarpSize];
#pragma unroll
    for (int i = 0; i < kWarpTile / 16; ++i) {
      const uint4 upper = left[2 * i * kWarpSize];
      const uint4 lower = left[(2 * i + 1) * kWarpSize];
#pragma unroll
      for (int j = 0; j < kWarpTile / 8; ++j)
        multiply_halves(sums[i][j], {upper.x, upper.y}, {lower.x, lower.y}, {others[j].x, others[j].y});
#pragma unroll
      for (int j = 0; j < kWarpTile / 8; ++j)
        multiply_halves(sums[i][j], {upper.z, upper.w}, {lower.z, lower.w}, {others[j].z, others[j].w});
    }
  }
}

template <uint32_t kRows>
__global__ __launch_bounds__(kTileThreads, 2) void screen_centroids_kernel(const __grid_constant__ QueryPiece piece) {
  constexpr uint32_t kGroups = kLaneColumns / kRows;
  await_previous_kernel();
  const ListSearch& search = piece.search;
  const CentroidScreen& screen = search.centroids;
  const uint32_t tile = 2 * blockIdx.y + warp_id() % 2;
  const uint32_t first = blockIdx.x * kCentroidTile + warp_id() / 2 * kWarpTile;
  const auto last = static_cast<uint32_t>(piece.source.count - 1);
  // Lane l fetches the sides of the warp's queries l and l + 32.
  float3 query_sides[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint32_t query = piece.first + min(first + half * kWarpSize + lane_id(), last);
    const HalfQuery own = search.half_queries[query];
    const float distance = search.lists.metric == Metric::l2 ? search.query_squares[query] : 0;
    query_sides[half] = {ListBound::factor(search.lists.metric) / kHalfLength * own.unscale, own.bound.per_radius,
                         own.bound.floor(search.lists, distance, 0)};
  }
  float4 sides[kWarpTile / 8];  // Of two columns each.
#pragma unroll
  for (int j = 0; j < kWarpTile / 8; ++j)
    sides[j] = reinterpret_cast<const float4*>(screen.sides + tile * kWarpTile)[j * kTileQuad + lane_id() % kTileQuad];
  TileSums sums = {};
  multiply_tile(piece, blockIdx.x * kCentroidTile, sums);

#pragma unroll
  for (uint32_t i = 0; i < kWarpTile / 8; ++i) {
    const uint32_t number = 8 * i + lane_id() / kTileQuad;
    const float weight = __shfl_sync(kAllLanes, query_sides[i / 4].x, number);
    const float per_radius = __shfl_sync(kAllLanes, query_sides[i / 4].y, number);
    const float floor = __shfl_sync(kAllLanes, query_sides[i / 4].z, number);
    const auto value = [&](uint32_t r) {
      const float4 side = sides[r / 2];
      const float per_length = fmaf(sums[i / 2][r / 2][i % 2 * 2 + r % 2], weight, -per_radius);
      return tagged(r % 2 == 0 ? fmaf(side.y, per_length, side.x) : fmaf(side.w, per_length, side.z), r % kRows);
    };
    const auto four = [&](uint32_t r) { return LeastThree::of(value(r), value(r + 1), value(r + 2), value(r + 3)); };
    struct alignas(kGroups * sizeof(PageBounds)) Own {
      PageBounds of[kGroups];
    } own;
#pragma unroll
    for (uint32_t group = 0; group < kGroups; ++group) {
      LeastThree least = four(group * kRows);
#pragma unroll
      for (uint32_t r = 4; r < kRows; r += 4) least.merge(four(group * kRows + r));
      own.of[group] = least.bounds(floor);
    }
    auto* all = reinterpret_cast<Own*>(screen.bounds + size_t{first + number} * screen.groups);
    if (first + number <= last) all[tile * kTileQuad + lane_id() % kTileQuad] = own;
  }
}

__global__ __launch_bounds__(2 * kWarpSize, 16) void nearest_lists_kernel(const __grid_constant__ QueryPiece piece) {
  await_previous_kernel();
  const ListSearch& search = piece.search;
  const CentroidScreen& screen = search.centroids;
  const StoreView& store = search.context.store;
  const uint32_t query = piece.first + blockIdx.x;
  const NearLists found = search.searched_lists();
  const auto score = [&](uint32_t group, uint32_t row, bool present) {
    const uint32_t list = row * screen.groups + group;
    present &= list < store.rows;
    const float* centroid = present ? store.row(list) : nullptr;
    if (const int pitch = store.geometry.pitch; pitch < kPartialSums) {
      if (!present) return kNoKey;
      return make_key(store.metric, short_distance<kPartialSums>(store.metric, search.vector(query), centroid, pitch),
                      list);
    }
    const float distance =
        own_distance<4>(store.metric, search.vector(query), store.geometry.pitch, __ballot_sync(kAllLanes, present),
                        [&](int lane) { return pointer_of_lane(centroid, lane); });
    return present ? make_key(store.metric, distance, list) : kNoKey;
  };
  WarpRanking ranking(found.count);
  if (!isnan(search.query_squares[query])) {
    ranking.run(
        {screen.bounds + size_t{blockIdx.x} * screen.groups, screen.groups, (1U << screen.group_rows) - 1, false},
        score, [](uint32_t) { return false; });
  }
  for (uint32_t i = lane_id(); i < found.count; i += kWarpSize) {
    const Key key = i < ranking.count() ? WarpRanking::keys()[i] : kNoKey;
    found.lists[size_t{query} * found.count + i] = key != kNoKey ? int64_t{position_of(key)} : -1;
    found.distances[size_t{query} * found.count + i] = distance_of(store.metric, key);
  }
  if (search.near.count == 0) plan_query<kWarpSize>(search, query, search.probes, /*may_screen=*/true, scan_lanes);
}

}  // namespace

void launch_halve_centroids(const KernelQueue& queue, const ListSearch& search) {
  queue.launch_dependent(halve_centroids_kernel, thread_each(size_t{search.centroids.columns()} * kOctetLanes), search);
}

void launch_screen_centroids(const KernelQueue& queue, const QueryPiece& piece) {
  const CentroidScreen& screen = piece.search.centroids;
  const auto queries = static_cast<uint32_t>(piece.source.count);
  queue.launch_dependent(screen.group_rows == kLaneColumns ? screen_centroids_kernel<kLaneColumns>
                                                           : screen_centroids_kernel<kLaneColumns / 2>,
                         {ceil_div(queries, kCentroidTile), screen.columns() / kCentroidTile, kTileThreads, 0}, piece);
  queue.launch_dependent(nearest_lists_kernel, WarpRanking::shape(queries, piece.search.searched_lists().count), piece);
}

}  // namespace nearside::gpu
