// A block holds up to four query tiles and walks the row tiles of its work, which pass through a ring in shared memory.
// Its warpgroups multiply and run the epilogue, out of step with each other, to keep the tensor cores busy.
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

  /// The place of the `number`-th stage that passes through the ring.
  __device__ static Ring at(const ScreenShape& shape, uint32_t shared, uint32_t number) {
    Ring ring(shape, shared, static_cast<int>(number % shape.stages));
    ring.parity_ = number / shape.stages % 2;
    return ring;
  }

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

template <typename Work>
__device__ const int8_t* query_codes(const Screen& screen, const Work& work) {
  return screen.queries.codes + work.first_query() / kQueryTileSize * query_tile_code_bytes(screen.store.geometry);
}

/// With a warp, copies the block's query tiles to shared memory, if they stay there.
template <typename Loop, typename Work>
__device__ void fill_queries(const Screen& screen, const Work& work, const Ring& ring) {
  if (!screen.shape.resident) return;
  const auto bytes = static_cast<uint32_t>(work.query_tiles() * query_tile_code_bytes(screen.store.geometry));
  Loop::begin_fill(ring.queries_filled(), bytes);
  Loop::copy(ring.query_tile(0, 0), query_codes(screen, work), bytes, ring.queries_filled());
  Loop::end_fill(ring.queries_filled());
}

/// With a warp, waits for a stage to be free and fills it with a tile's codes from dimension `code` on.
template <typename Loop>
__device__ void fill_stage(const Screen& screen, const Ring& ring, const int8_t* codes, int code, const int8_t* queries,
                           int query_tiles, bool read_once) {
  const int width = screen.store.geometry.width;
  const int depth = min(screen.shape.depth, width - code);
  const uint32_t row_bytes = depth * kTileRows + (code + depth == width ? sizeof(TileTrailer) : 0);
  const int streamed = screen.shape.resident ? 0 : query_tiles;
  ring.emptied().wait(ring.parity() ^ 1);
  Loop::begin_fill(ring.filled(), row_bytes + streamed * depth * kQueryTileSize);
  Loop::copy(ring.rows(), codes + code * kTileRows, row_bytes, ring.filled(), read_once);
#pragma unroll 1
  for (int query_tile = 0; query_tile < streamed; ++query_tile) {
    Loop::copy(ring.query_tile(query_tile, code),
               queries + query_tile * query_tile_code_bytes(screen.store.geometry) + code * kQueryTileSize,
               depth * kQueryTileSize, ring.filled());
  }
  Loop::end_fill(ring.filled());
}

/// A thread's two queries of one query tile.
template <bool kMasked>
struct ThreadQueries {
  uint32_t first;
  QueryWeights weights[kThreadQueries];
  const uint32_t* masks[kThreadQueries];

  template <typename Work>
  __device__ ThreadQueries(const Work& work, int query_tile)
      : first(work.first_query() + query_tile * kQueryTileSize +
              warp_id() % kWarpgroupWarps * kThreadQueries * kQueryGap + lane_id() / kGroupsPerTile) {
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      weights[which] = work.bounds(first + which * kQueryGap).weights;
      masks[which] = kMasked ? work.mask(first + which * kQueryGap) : nullptr;
    }
  }

  __device__ uint32_t allowed(int which, uint32_t group) const {
    return masks[which] != nullptr ? __ldg(masks[which] + group) : ~0U;
  }
};

/// In the portable loop, the warps that multiply also take turns to fill a stage, some way ahead of their own.
template <typename Work>
class Filler {
 public:
  __device__ Filler(const Screen& screen, const Work& work, uint32_t shared)
      : screen_(screen),
        work_(work),
        shared_(shared),
        warps_(min(work.query_tiles(), PortableLoop::kWarpgroups) * kWarpgroupWarps),
        tile_stages_(ceil_div(screen.store.geometry.width, screen.shape.depth)),
        next_(uniform(warp_id())) {
    const bool last = next_ == warps_ - 1;
    look_up();
    if (last) fill_queries<PortableLoop>(screen, work, Ring(screen.shape, shared));
    for (int ahead = screen.shape.ahead; ahead > 0; --ahead) advance();
  }

  /// Comes before each stage that the warp multiplies.
  __device__ void advance() {
    if (due_++ != next_) return;
    fill_stage<PortableLoop>(screen_, Ring::at(screen_.shape, shared_, next_), codes_, code_,
                             query_codes(screen_, work_), work_.query_tiles(), /*read_once=*/false);
    next_ += warps_;
    look_up();
  }

 private:
  __device__ void look_up() {
    const uint32_t turn = work_.first_turn() + next_ / tile_stages_ * work_.step();
    code_ = static_cast<int>(next_ % tile_stages_) * screen_.shape.depth;
    if (turn < work_.end_turn()) {
      codes_ = screen_.store.tiles[work_.tile_at(turn)].codes;
    } else {
      next_ = ~0U;
    }
  }

  const Screen& screen_;
  const Work& work_;
  uint32_t shared_;
  uint32_t warps_;
  uint32_t tile_stages_;
  uint32_t due_ = 0;               ///< Stages are numbered in the order of their use.
  uint32_t next_;                  ///< The next stage that this warp fills, or ~0.
  const int8_t* codes_ = nullptr;  ///< Its tile, looked up early.
  int code_ = 0;
};

/// A warpgroup of the portable loop takes query tile `kNumber * kWarpgroups + warpgroup`, for each kNumber.
template <typename Epilogue, bool kMasked, int... kNumber, typename Work>
__device__ void fill_and_consume(const Screen& screen, const Work& work, uint32_t shared, int warpgroup) {
  using Loop = PortableLoop;
  constexpr int kTiles = sizeof...(kNumber);
  Filler filler(screen, work, shared);
  Ring ring(screen.shape, shared);
  const int width = screen.store.geometry.width;
  const uint32_t gap = Loop::kWarpgroups * screen.shape.query_tile_bytes;
  const ThreadQueries<kMasked> queries[] = {{work, kNumber * Loop::kWarpgroups + warpgroup}...};
  typename Epilogue::Notes notes[kTiles];  // Separate, or the whole epilogue would spill to local memory.
  Epilogue epilogues[] = {{screen, work, queries[kNumber].first, notes[kNumber]}...};
  if (screen.shape.resident) ring.queries_filled().wait(0);

  Products products[kTiles];
  const uint32_t turns = work.end_turn();
  for (uint32_t turn = work.first_turn(); turn < turns; turn += work.step()) {
    const uint32_t group = work.tile_at(turn) * kGroupsPerTile + lane_id() % kGroupsPerTile;
    const uint32_t allowed[][kThreadQueries] = {
        {queries[kNumber].allowed(0, group), queries[kNumber].allowed(1, group)}...};
    int depth = screen.shape.depth;
    filler.advance();
    ring.filled().wait(ring.parity());
    Loop::multiply<true>(products, ring.query_tile(warpgroup, 0), gap, ring.rows(), depth / kStepBytes);
#pragma unroll 1
    for (int code = depth; code < width; code += depth) {
      Loop::release(ring.emptied());
      ring.advance();
      depth = min(depth, width - code);
      filler.advance();
      ring.filled().wait(ring.parity());
      Loop::multiply<false>(products, ring.query_tile(warpgroup, code), gap, ring.rows(), depth / kStepBytes);
    }
    const TileBounds tile = load_bounds(ring.trailer(depth));
    const Penalties penalties = Penalties::of(ring.trailer(depth));
    Loop::release(ring.emptied());
    ring.advance();
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const PairBound bounds[] = {{queries[i].weights[0], tile, width}, {queries[i].weights[1], tile, width}};
      epilogues[i].expect(bounds);
      ThreadScores scores = {{bounds[0], {products[i], 0}, allowed[i][0]},
                             {bounds[1], {products[i], 1}, allowed[i][1]}};
#pragma unroll
      for (Scores& own : scores) own.levels.weigh(penalties, own.bound.weight_bits());
      epilogues[i].template take<kMasked>(turn, group, scores);
    }
  }
  (epilogues[kNumber].store(), ...);
  Loop::drain();
}

/// In the Hopper loop, one warp does nothing but fill stages.
template <typename Loop, typename Work>
__device__ void produce(const Screen& screen, const Work& work, Ring ring) {
  const int query_tiles = work.query_tiles();
  const int8_t* queries = query_codes(screen, work);
  fill_queries<Loop>(screen, work, ring);
  const uint32_t turns = work.end_turn();
  const bool read_once = work.read_once();
  uintptr_t looked_up = 0;  // The lanes look up 32 tiles at once.
  for (uint32_t turn = work.first_turn(), lane = 0; turn < turns; turn += work.step(), lane = (lane + 1) % kWarpSize) {
    if (const uint32_t own = turn + lane_id() * work.step(); lane == 0 && own < turns) {
      looked_up = reinterpret_cast<uintptr_t>(screen.store.tiles[work.tile_at(own)].codes);
    }
    const auto* codes = reinterpret_cast<const int8_t*>(__shfl_sync(kAllLanes, looked_up, static_cast<int>(lane)));
#pragma unroll 1
    for (int code = 0; code < screen.store.geometry.width; code += screen.shape.depth, ring.advance())
      fill_stage<Loop>(screen, ring, codes, code, queries, query_tiles, read_once);
  }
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

/// A warpgroup of the Hopper loop takes one query tile. `kSteps` is ScreenShape::fixed_steps.
template <typename Loop, typename Epilogue, bool kMasked, int kSteps, typename Work>
__device__ void consume(const Screen& screen, const Work& work, uint32_t shared, int query_tile, int warpgroup) {
  const int warpgroups = kSteps > 0 ? work.warpgroups() : 1;
  Ring ring(screen.shape, shared, warpgroup, warpgroups);
  const int width = kSteps > 0 ? kSteps * kStepBytes : screen.store.geometry.width;
  const ThreadQueries<kMasked> queries(work, query_tile);
  typename Epilogue::Notes notes;  // Separate, or the whole epilogue would spill to local memory.
  Epilogue epilogue(screen, work, queries.first, notes);
  if (screen.shape.resident) ring.queries_filled().wait(0);

  Products products;
  const uint32_t turns = work.end_turn();
  const uint32_t whole_query_tile = ring.query_tile(query_tile, 0);
  for (uint32_t turn = work.first_turn() + warpgroup * work.step(); turn < turns; turn += warpgroups * work.step()) {
    const uint32_t group = work.tile_at(turn) * kGroupsPerTile + lane_id() % kGroupsPerTile;
    const uint32_t allowed[kThreadQueries] = {queries.allowed(0, group), queries.allowed(1, group)};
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
    const PairBound bounds[kThreadQueries] = {{queries.weights[0], tile, width}, {queries.weights[1], tile, width}};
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
template <typename Loop, typename Epilogue, bool kMasked, int kSteps, typename Work>
__device__ void consume_at_width(const Screen& screen, const Work& work, uint32_t shared, int query_tile,
                                 int warpgroup) {
  if constexpr (kSteps > 0) {
    if (screen.shape.fixed_steps != kSteps) {
      return consume_at_width<Loop, Epilogue, kMasked, kSteps - 1>(screen, work, shared, query_tile, warpgroup);
    }
  }
  consume<Loop, Epilogue, kMasked, kSteps>(screen, work, shared, query_tile, warpgroup);
}

/// The part of warpgroup `number` in a block's work, which has at most `kMaxSteps` fixed steps.
template <typename Loop, typename Epilogue, bool kMasked, int kMaxSteps = max_fixed_steps(Loop::kLoop), typename Work>
__device__ void run_consumer(const Screen& screen, const Work& work, uint32_t shared, int number) {
  const int query_tiles = work.query_tiles();
  if constexpr (Loop::kLoop == MainLoop::hopper) {
    if (number >= query_tiles * work.warpgroups()) return;
    consume_at_width<Loop, Epilogue, kMasked, kMaxSteps>(screen, work, shared, uniform(number % query_tiles),
                                                         uniform(number / query_tiles));
  } else if (number + Loop::kWarpgroups < query_tiles) {
    fill_and_consume<Epilogue, kMasked, 0, 1>(screen, work, shared, number);
  } else if (number < query_tiles) {
    fill_and_consume<Epilogue, kMasked, 0>(screen, work, shared, number);
  }
}

template <typename Loop>
constexpr int kThreads = (Loop::kProducerWarps + Loop::kWarpgroups * kWarpgroupWarps) * kWarpSize;

template <typename Loop>
constexpr bool kCompiled =
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    true;
#else
    Loop::kLoop != MainLoop::hopper;
#endif

/// Calls `producer` with the number of a producer warp, or `consumer` with that of a warpgroup.
template <typename Loop, typename Producer, typename Consumer>
__device__ void take_role(Producer producer, Consumer consumer) {
  const int warp = uniform(warp_id());
  if constexpr (Loop::kProducerWarps > 0) {
    if (constexpr int kFirst = Loop::kWarpgroups * kWarpgroupWarps; warp >= kFirst) {
      Loop::become_producer();
      return producer(warp - kFirst);
    }
    Loop::become_consumer();
  }
  consumer(warp / kWarpgroupWarps);
}

/// The producer's warps in a block that has work.
template <typename Loop, int kMaxSteps = max_fixed_steps(Loop::kLoop), typename Work>
__device__ void run_producer(const Screen& screen, const Work& work, uint32_t shared, int warp) {
  if constexpr (Loop::kProducerWarps > 0) {
    const Ring ring(screen.shape, shared);
    if (warp == 0) produce<Loop>(screen, work, ring);
    if (warp == 1 && kMaxSteps > 0 && screen.shape.fixed_steps > 0) spread_penalties<Loop>(screen, work, ring);
  }
}

/// By one thread, before the block starts on its work.
template <typename Loop>
__device__ void init_barriers(const Ring& ring, int query_tiles) {
  ring.queries_filled().init(Loop::kFillArrivals);
  for (Ring each = ring; each.parity() == 0; each.advance()) {
    each.filled().init(Loop::kFillArrivals);
    each.spread().init(kWarpSize);
    each.emptied().init(min(query_tiles, Loop::kWarpgroups) * kWarpgroupWarps * Loop::kReleaseArrivals);
  }
  Loop::fence_copies();
}

}  // namespace nearside::gpu
