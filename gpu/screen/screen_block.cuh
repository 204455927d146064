// A block holds up to four query tiles and walks the row tiles of its work. A producer warp copies row tiles into a
// ring in shared memory. One warpgroup per query tile multiplies and runs the epilogue, out of step with the others, to
// keep the tensor cores busy. With few query tiles and narrow rows, several warpgroups share a query tile.
#pragma once

#include "gpu/screen/screen_epilogues.cuh"

namespace nearside::gpu {

inline constexpr uint32_t kBarrierSize = sizeof(uint64_t);
static_assert((3 * kMaxStages + 1) * kBarrierSize <= kBarrierBytes);

/// Marks a value as warp-uniform, so that the compiler keeps it in a uniform register instead of recomputing it.
template <typename T>
__device__ T uniform(T value) {
  return __shfl_sync(kAllLanes, value, 0);
}

/// One warp's place in the ring.
class Ring {
 public:
  /// It visits every `step`-th stage from `first` on.
  __device__ Ring(const ScreenShape& shape, uint32_t shared, int first = 0, int step = 1)
      : shape_(shape),
        shared_(shared),
        step_(step),
        barrier_(shared + first * kBarrierSize),
        rows_(shared + shape.ring_offset + first * shape.stage_bytes) {}

  __device__ Barrier queries_filled() const { return {shared_ + 3 * kMaxStages * kBarrierSize}; }
  __device__ Barrier filled() const { return {barrier_}; }
  __device__ Barrier emptied() const { return {barrier_ + kMaxStages * kBarrierSize}; }
  __device__ Barrier spread() const { return {barrier_ + 2 * kMaxStages * kBarrierSize}; }
  __device__ uint32_t parity() const { return parity_; }
  __device__ uint32_t rows() const { return rows_; }

  /// In a stage that holds the last `depth` codes of its tile.
  __device__ const TileTrailer& trailer(int depth) const {
    return *static_cast<const TileTrailer*>(__cvta_shared_to_generic(rows_ + depth * kTileRows));
  }
  __device__ uint32_t spread_penalties(int depth) const { return rows_ + depth * kTileRows + kTrailerSpace; }

  /// Shared-memory address of query tile `number` from dimension `code` on, for the current stage.
  __device__ uint32_t query_tile(int number, int code) const {
    return (shape_.resident ? shared_ + code * kQueryTileSize : rows_) + shape_.query_tile_offset +
           number * shape_.query_tile_bytes;
  }

  __device__ void advance() {
    barrier_ += step_ * kBarrierSize;
    rows_ += step_ * shape_.stage_bytes;
    if (barrier_ < shared_ + shape_.stages * kBarrierSize) return;
    barrier_ -= shape_.stages * kBarrierSize;
    rows_ -= shape_.stages * shape_.stage_bytes;
    parity_ ^= 1;
  }

 private:
  const ScreenShape& shape_;
  uint32_t shared_;
  int step_;
  uint32_t barrier_;
  uint32_t rows_;
  uint32_t parity_ = 0;
};

template <typename Loop, typename Work>
__device__ void produce(const Screen& screen, const Work& work, Ring ring) {
  const int query_tiles = work.query_tiles();
  const ScreenShape& shape = screen.shape;
  const int width = screen.store.geometry.width;
  const size_t query_tile_bytes = query_tile_code_bytes(screen.store.geometry);
  const int8_t* queries = screen.queries.codes + work.first_query() / kQueryTileSize * query_tile_bytes;
  if (shape.resident) {
    Loop::begin_fill(ring.queries_filled(), query_tiles * query_tile_bytes);
    Loop::copy(ring.query_tile(0, 0), queries, query_tiles * query_tile_bytes, ring.queries_filled());
    Loop::end_fill(ring.queries_filled());
  }
  const uint32_t turns = work.end_turn();
  const bool read_once = work.read_once();
  uintptr_t looked_up = 0;  // The lanes look up 32 tiles at once.
  for (uint32_t turn = work.first_turn(), lane = 0; turn < turns; turn += work.step(), lane = (lane + 1) % kWarpSize) {
    if (const uint32_t own = turn + lane_id() * work.step(); lane == 0 && own < turns) {
      looked_up = reinterpret_cast<uintptr_t>(screen.store.tiles[work.tile_at(own)].codes);
    }
    const auto* codes = reinterpret_cast<const int8_t*>(__shfl_sync(kAllLanes, looked_up, static_cast<int>(lane)));
#pragma unroll 1
    for (int code = 0; code < width; code += shape.depth, ring.advance()) {
      const int depth = min(shape.depth, width - code);
      const uint32_t row_bytes = depth * kTileRows + (code + depth == width ? sizeof(TileTrailer) : 0);
      const int streamed = shape.resident ? 0 : query_tiles;
      ring.emptied().wait(ring.parity() ^ 1);
      Loop::begin_fill(ring.filled(), row_bytes + streamed * depth * kQueryTileSize);
      Loop::copy(ring.rows(), codes + code * kTileRows, row_bytes, ring.filled(), read_once);
#pragma unroll 1
      for (int query_tile = 0; query_tile < streamed; ++query_tile) {
        Loop::copy(ring.query_tile(query_tile, code), queries + query_tile * query_tile_bytes + code * kQueryTileSize,
                   depth * kQueryTileSize, ring.filled());
      }
      Loop::end_fill(ring.filled());
    }
  }
  Loop::drain();
}

/// With fixed steps, a second warp lays out each tile's penalties as codes, for Loop::weigh.
template <typename Loop, typename Work>
__device__ void spread_penalties(const Screen& screen, const Work& work, Ring ring) {
  const int width = screen.store.geometry.width;
  for (uint32_t turn = work.first_turn(); turn < work.end_turn(); turn += work.step(), ring.advance()) {
    ring.filled().wait(ring.parity());
    auto* pieces = static_cast<uint4*>(__cvta_shared_to_generic(ring.spread_penalties(width)));
    uint32_t words[kTileRows / kWarpSize];
#pragma unroll
    for (int i = 0; i < kTileRows / kWarpSize; ++i)
      words[i] = ring.trailer(width).penalties[row_of_slot(i * kWarpSize + lane_id())] * 0x01010101U;
#pragma unroll
    for (int i = 0; i < kTileRows / kWarpSize; ++i)
      pieces[i * kWarpSize + lane_id()] = {words[i], words[i], words[i], words[i]};
    Loop::fence_copies();
    ring.spread().arrive();
  }
}

/// `kSteps` is ScreenShape::fixed_steps.
template <typename Loop, typename Epilogue, bool kMasked, int kSteps, typename Work>
__device__ void consume(const Screen& screen, const Work& work, uint32_t shared, int query_tile, int warpgroup) {
  const int warpgroups = kSteps > 0 ? work.warpgroups() : 1;
  Ring ring(screen.shape, shared, warpgroup, warpgroups);
  const int width = kSteps > 0 ? kSteps * kStepBytes : screen.store.geometry.width;
  const uint32_t query = work.first_query() + query_tile * kQueryTileSize +
                         warp_id() % kWarpgroupWarps * kThreadQueries * kQueryGap + lane_id() / kGroupsPerTile;
  QueryWeights weights[kThreadQueries];
  const uint32_t* masks[kThreadQueries];
#pragma unroll
  for (int which = 0; which < kThreadQueries; ++which) {
    weights[which] = work.bounds(query + which * kQueryGap).weights;
    masks[which] = kMasked ? work.mask(query + which * kQueryGap) : nullptr;
  }
  typename Epilogue::Notes notes;  // Separate, or the whole epilogue would spill to local memory.
  Epilogue epilogue(screen, work, query, notes);
  if (screen.shape.resident) ring.queries_filled().wait(0);

  Products products;
  const uint32_t turns = work.end_turn();
  const uint32_t whole_query_tile = ring.query_tile(query_tile, 0);
  for (uint32_t turn = work.first_turn() + warpgroup * work.step(); turn < turns; turn += warpgroups * work.step()) {
    const uint32_t group = work.tile_at(turn) * kGroupsPerTile + lane_id() % kGroupsPerTile;
    uint32_t allowed[kThreadQueries];
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      allowed[which] = masks[which] != nullptr ? __ldg(masks[which] + group) : ~0U;
    }
    int depth = kSteps * kStepBytes;
    const auto multiply = [&](int code) {
      if (kSteps == 0) depth = min(screen.shape.depth, width - code);
      ring.filled().wait(ring.parity());
      Loop::multiply(products, kSteps == 0 ? ring.query_tile(query_tile, code) : whole_query_tile, ring.rows(),
                     depth / kStepBytes, code == 0);
    };
    multiply(0);
#pragma unroll 1
    for (int code = depth; kSteps == 0 && code < width; code += depth) {
      const Barrier previous = ring.emptied();
      ring.advance();
      multiply(code);
      Loop::await_all_but_last();
      Loop::release(previous);
    }
    const TileBounds tile = load_bounds(ring.trailer(depth));
    const PairBound bounds[kThreadQueries] = {{weights[0], tile, width}, {weights[1], tile, width}};
    const uint32_t weight_bits[kThreadQueries] = {bounds[0].weight_bits(), bounds[1].weight_bits()};
    Penalties penalties{};
    if constexpr (kSteps > 0) {
      ring.spread().wait(ring.parity());
      Loop::weigh(products, weight_bits, ring.spread_penalties(depth));
    } else {
      penalties = Penalties::of(ring.trailer(depth));
    }
    epilogue.expect(bounds);
    Loop::await_all(products);
    if (kSteps == 0) {       // The ring holds little more than a tile, so it cannot wait for the epilogue.
      Loop::fence_copies();  // Or the next bulk copy could overtake this warp's loads of the trailer.
      Loop::release(ring.emptied());
    }
    ThreadScores scores = {{bounds[0], {products, 0}, allowed[0]}, {bounds[1], {products, 1}, allowed[1]}};
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      if (kSteps == 0) scores[which].levels.weigh(penalties, weight_bits[which]);
    }
    epilogue.template take<kMasked>(turn, group, scores);
    if (kSteps > 0) Loop::release(ring.emptied());  // The trailer's values have been used, so this needs no fence.
    ring.advance();
  }
  epilogue.store();
}

/// With little to multiply, the general loop's bookkeeping would take as long as the epilogue.
template <typename Loop, typename Epilogue, bool kMasked, int kSteps = max_fixed_steps(Loop::kLoop), typename Work>
__device__ void consume_at_width(const Screen& screen, const Work& work, uint32_t shared, int query_tile,
                                 int warpgroup) {
  if constexpr (kSteps > 0) {
    if (screen.shape.fixed_steps != kSteps) {
      return consume_at_width<Loop, Epilogue, kMasked, kSteps - 1>(screen, work, shared, query_tile, warpgroup);
    }
  }
  consume<Loop, Epilogue, kMasked, kSteps>(screen, work, shared, query_tile, warpgroup);
}

template <typename Loop>
constexpr int kThreads = (Loop::kProducerWarps + max_query_tiles(Loop::kLoop) * kWarpgroupWarps) * kWarpSize;

template <typename Loop>
constexpr bool kCompiled =
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    true;
#else
    Loop::kLoop != MainLoop::hopper;
#endif

/// The producer's warps in a block that has work.
template <typename Loop, typename Work>
__device__ void run_producer(const Screen& screen, const Work& work, uint32_t shared, int warp) {
  const Ring ring(screen.shape, shared);
  if (warp == 0) produce<Loop>(screen, work, ring);
  if (Loop::kProducerWarps > 1 && warp == 1 && screen.shape.fixed_steps > 0) spread_penalties<Loop>(screen, work, ring);
}

/// By one thread, before the block starts on its work.
template <typename Loop>
__device__ void init_barriers(const Ring& ring, int query_tiles) {
  ring.queries_filled().init(Loop::kFillArrivals);
  for (Ring each = ring; each.parity() == 0; each.advance()) {
    each.filled().init(Loop::kFillArrivals);
    each.spread().init(kWarpSize);
    each.emptied().init(query_tiles * kWarpgroupWarps * Loop::kReleaseArrivals);
  }
  Loop::fence_copies();
}

}  // namespace nearside::gpu
