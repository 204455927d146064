#include "gpu/store/encode.hpp"

#include "gpu/screen/grain.cuh"
#include "gpu/screen/int8_encoder.cuh"

namespace nearside::gpu {
namespace {

constexpr int kEncodeWarps = 8;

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

/// A copy of each row's largest value lies apart, since every block of a tile reads those.
struct TileFacts {
  float largest[kTileRows];
  RowFacts rows[kTileRows];
};

struct EncodeArguments {
  StoreView store;
  float* norms;
  const float* const* sources = nullptr;
  TileFacts* facts = nullptr;
};

/// The tile of a block.
struct OwnTile {
  __device__ OwnTile(StoreView& store, const float* const* given)
      : tile(store.tiles[blockIdx.x]),
        last(static_cast<int>(min(store.rows - blockIdx.x * kTileRows, uint32_t{kTileRows})) - 1),
        pitch(store.geometry.pitch),
        sources(given) {
    store.centering = store.centering_of(store.cell_of(blockIdx.x));
  }

  /// The last row fills the rest of its tile, which changes no maximum.
  __device__ const float* row(int number) const {
    if (sources != nullptr) return sources[blockIdx.x * kTileRows + min(number, last)];
    return tile.rows + static_cast<size_t>(min(number, last)) * pitch;
  }
  template <typename Encoder>
  __device__ Coded write(Encoder& encoder, int number, float scale) const {
    return encoder.write(row(number), 1, scale, tile.codes + slot_of_row(number) * kPieceBytes,
                         kTileRows * kPieceBytes);
  }

  Tile tile;
  int last;
  int pitch;
  const float* const* sources;
};

template <int kLanes>
__device__ RowFacts measure_row(const StoreView& store, const float* row, LaneEncoder<kLanes>& encoder) {
  double squares = 0;
  double along_centre = 0;
  int grain = kMaxGrain;
#pragma unroll 8
  for (int i = lane_id() % kLanes; i < store.geometry.dim; i += kLanes) {
    const double centre = store.centering.centre[i];
    const double centred = row[i] - centre;
    squares += centred * centred;
    along_centre += centre * centred;
    grain = min(grain, grain_of(row[i]));
  }
  squares = lanes_sum<kLanes>(squares);
  const double bias = store.metric == Metric::l2 ? -0.5 * (1 - 0x1p-30) * squares : lanes_sum<kLanes>(along_centre);
  return {squares, bias, {}, encoder.largest(row, 1), -lanes_max<kLanes>(-grain)};
}

__device__ float scale_of(const RowFacts* facts) {
  return scale_for(static_cast<float>(tile_max([&](int row) { return double{facts[row].largest}; })));
}

/// With a thread for each row.
__device__ void write_trailer(const EncodeArguments& arguments, const Tile& tile, const RowFacts* facts, float scale) {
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
  auto* trailer = reinterpret_cast<TileTrailer*>(tile.codes + tile_code_bytes(arguments.store.geometry));
  trailer->penalties[threadIdx.x] = static_cast<uint8_t>(min(penalty, double{kMaxPenalty}));
  if (threadIdx.x > 0) return;
  trailer->bounds = bounds;
  trailer->grain = grain;
  if (arguments.norms != nullptr) arguments.norms[blockIdx.x] = bounds.norm;
}

/// Each run of `kLanes` lanes takes a row. It takes each with a new encoder, since the runs of a warp must keep in
/// step.
template <int kLanes>
__global__ __launch_bounds__(kEncodeWarps* kWarpSize, 4) void encode_tiles_kernel(EncodeArguments arguments) {
  using Encoder = LaneEncoder<kLanes>;
  constexpr int kRuns = kEncodeWarps * kWarpSize / kLanes;
  __shared__ __align__(16) float segments[kRuns][Encoder::kPaddedSegment];
  __shared__ RowFacts facts[kTileRows];
  StoreView& store = arguments.store;
  const OwnTile own(store, arguments.sources);
  const int run = static_cast<int>(threadIdx.x) / kLanes;
#pragma unroll 1
  for (int row = run; row < kTileRows; row += kRuns) {
    Encoder encoder(store.geometry, store.centering.centre, segments[run]);
    const RowFacts measured = measure_row(store, own.row(row), encoder);
    if (lane_id() % kLanes == 0) facts[row] = measured;
  }
  __syncthreads();
  const float scale = scale_of(facts);
#pragma unroll 1
  for (int row = run; row < kTileRows; row += kRuns) {
    Encoder encoder(store.geometry, store.centering.centre, segments[run]);
    const Coded coded = own.write(encoder, row, scale);
    if (lane_id() % kLanes == 0) facts[row].coded = coded;
  }
  __syncthreads();
  if (threadIdx.x < kTileRows) write_trailer(arguments, own.tile, facts, scale);
}

/// One of the two passes of encode_tiles_kernel, with a warp for each row.
template <bool kWrites>
__global__ __launch_bounds__(kEncodeWarps* kWarpSize) void encode_rows_kernel(EncodeArguments arguments) {
  __shared__ __align__(16) float segments[kEncodeWarps][kSegmentFloats];
  __shared__ float largest[kTileRows];
  StoreView& store = arguments.store;
  TileFacts& facts = arguments.facts[blockIdx.x];
  const float one = kWrites && threadIdx.x < kTileRows ? facts.largest[threadIdx.x] : 0;
  const OwnTile own(store, arguments.sources);
  Int8Encoder encoder(store.geometry, store.centering.centre, segments[warp_id()]);
  const int row = static_cast<int>(blockIdx.y) * kEncodeWarps + warp_id();
  if constexpr (kWrites) {
    if (threadIdx.x < kTileRows) largest[threadIdx.x] = one;
    __syncthreads();
    const auto most = static_cast<float>(tile_max([&](int each) { return double{largest[each]}; }));
    const Coded coded = own.write(encoder, row, scale_for(most));
    if (lane_id() == 0) facts.rows[row].coded = coded;
  } else {
    const RowFacts measured = measure_row(store, own.row(row), encoder);
    if (lane_id() != 0) return;
    facts.rows[row] = measured;
    facts.largest[row] = measured.largest;
  }
}

__global__ void encode_trailers_kernel(EncodeArguments arguments) {
  __shared__ RowFacts facts[kTileRows];
  const Tile tile = arguments.store.tiles[blockIdx.x];
  facts[threadIdx.x] = arguments.facts[blockIdx.x].rows[threadIdx.x];
  __syncthreads();
  write_trailer(arguments, tile, facts, scale_of(facts));
}

}  // namespace

void launch_encode_tiles(const KernelQueue& queue, const StoreView& store, float* norms, const float* const* sources) {
  queue.launch(suits_octets(store.geometry) ? encode_tiles_kernel<kOctetLanes> : encode_tiles_kernel<kWarpSize>,
               {store.tile_count(), 1, kEncodeWarps * kWarpSize, 0}, {store, norms, sources});
}

size_t spread_encoding_bytes(const Geometry& geometry, size_t tiles) {
  constexpr size_t kMaxTiles = 16;  // With more, the facts take long to cross the bus.
  return !suits_octets(geometry) && tiles <= kMaxTiles ? tiles * sizeof(TileFacts) : 0;
}

void launch_encode_spread(const KernelQueue& queue, const StoreView& store, float* norms, std::byte* room) {
  const EncodeArguments arguments{store, norms, nullptr, reinterpret_cast<TileFacts*>(room)};
  const LaunchShape rows{store.tile_count(), kTileRows / kEncodeWarps, kEncodeWarps * kWarpSize, 0};
  queue.launch(encode_rows_kernel<false>, rows, arguments);
  queue.launch(encode_rows_kernel<true>, rows, arguments);
  queue.launch(encode_trailers_kernel, {store.tile_count(), 1, kTileRows, 0}, arguments);
}

}  // namespace nearside::gpu
