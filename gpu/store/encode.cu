#include "gpu/store/encode.hpp"

#include "gpu/screen/grain.cuh"
#include "gpu/screen/int8_encoder.cuh"

namespace nearside::gpu {
namespace {

constexpr int kEncodeWarps = 8;

struct EncodeArguments {
  StoreView store;
  float* norms;
};

/// The greatest of a value of each row of the tile; every warp works it out for itself.
template <typename Value>
__device__ double tile_max(Value value) {
  double most = value(lane_id());
  for (int row = lane_id() + kWarpSize; row < kTileRows; row += kWarpSize) most = max(most, value(row));
  return lanes_max(most);
}

struct RowFacts {
  double squares;  ///< Of the centred row.
  double bias;
  Coded coded;
  float largest;
  int grain;
};

__device__ RowFacts measure_row(const StoreView& store, const float* row, Int8Encoder& encoder) {
  double squares = 0;
  double along_centre = 0;
  int grain = kMaxGrain;
  for (int i = lane_id(); i < store.geometry.dim; i += kWarpSize) {
    const double centre = store.centering.centre[i];
    const double centred = row[i] - centre;
    squares += centred * centred;
    along_centre += centre * centred;
    grain = min(grain, grain_of(row[i]));
  }
  squares = lanes_sum(squares);
  const double bias = store.metric == Metric::l2 ? -0.5 * (1 - 0x1p-30) * squares : lanes_sum(along_centre);
  return {squares, bias, {}, encoder.largest(row, 1), __reduce_min_sync(kAllLanes, grain)};
}

__global__ __launch_bounds__(kEncodeWarps* kWarpSize, 4) void encode_tiles_kernel(EncodeArguments arguments) {
  __shared__ __align__(16) float segments[kEncodeWarps][kSegmentFloats];
  __shared__ RowFacts facts[kTileRows];
  const uint32_t number = blockIdx.x;
  StoreView& store = arguments.store;
  store.centering = store.centering_of(store.cell_of(number));
  const Tile tile = store.tiles[number];
  // The last row fills the rest of its tile, which changes no maximum.
  const int last = static_cast<int>(min(store.rows - number * kTileRows, uint32_t{kTileRows})) - 1;
  const auto row_at = [&](int row) { return tile.rows + static_cast<size_t>(min(row, last)) * store.geometry.pitch; };
  Int8Encoder encoder(store.geometry, store.centering.centre, segments[warp_id()]);

  for (int row = warp_id(); row < kTileRows; row += kEncodeWarps) {
    const RowFacts measured = measure_row(store, row_at(row), encoder);
    if (lane_id() == 0) facts[row] = measured;
  }
  __syncthreads();
  const float scale = scale_for(static_cast<float>(tile_max([&](int row) { return double{facts[row].largest}; })));
  for (int row = warp_id(); row < kTileRows; row += kEncodeWarps) {
    const Coded coded =
        encoder.write(row_at(row), 1, scale, tile.codes + slot_of_row(row) * kPieceBytes, kTileRows * kPieceBytes);
    if (lane_id() == 0) facts[row].coded = coded;
  }
  __syncthreads();
  if (threadIdx.x >= kTileRows) return;

  const double norm = sqrt(tile_max([&](int row) { return facts[row].squares; }));
  const double error = tile_max([&](int row) { return facts[row].coded.error(facts[row].squares); });
  const double top = tile_max([&](int row) { return facts[row].bias; });
  const double bottom = -tile_max([&](int row) { return -facts[row].bias; });
  const auto grain = static_cast<int>(-tile_max([&](int row) { return -static_cast<double>(facts[row].grain); }));
  TileBounds bounds{.scale = 1, .norm = kInfinity, .error = 0, .top_bias = 0, .bias_step = 0};
  if (norm <= kMaxNorm && max(top, -bottom) <= kMaxNorm * kMaxNorm) {
    const float top_bias = __double2float_ru(top);
    bounds = {scale, rounded_up(norm), rounded_up(error), top_bias,
              __double2float_rd((top_bias - bottom) / kMaxPenalty / scale)};
  }
  const double unit = double{bounds.bias_step} * bounds.scale;
  const double penalty = unit > 0 ? (bounds.top_bias - facts[threadIdx.x].bias) / unit : 0;
  auto* trailer = reinterpret_cast<TileTrailer*>(tile.codes + tile_code_bytes(store.geometry));
  trailer->penalties[threadIdx.x] = static_cast<uint8_t>(min(penalty, double{kMaxPenalty}));
  if (threadIdx.x > 0) return;
  trailer->bounds = bounds;
  trailer->grain = grain;
  if (arguments.norms != nullptr) arguments.norms[number] = bounds.norm;
}

}  // namespace

void launch_encode_tiles(const KernelQueue& queue, const StoreView& store, float* norms) {
  queue.launch(encode_tiles_kernel, {store.tile_count(), 1, kEncodeWarps * kWarpSize, 0}, {store, norms});
}

}  // namespace nearside::gpu
