// The tier between the int8 screen and the float32 scan. A block rounds its team's queries and the rows of a tile to
// float16 about the tile's centre, and multiplies them on tensor cores. A second product, of their absolute values,
// bounds the error term by term, so a long query costs nothing in the dimensions where the rows agree. Only the pairs
// that this leaves are scored in float32. Proof: docs/exactness.md.
#pragma once

#include "gpu/exact/team_lists.cuh"
#include "gpu/screen/grain.cuh"
#include "gpu/screen/half_scale.cuh"
#include "gpu/screen/query_coder.cuh"
#include "gpu/select/rescorer.cuh"

namespace nearside::gpu::tiled {

inline constexpr int kQuad = 4;              ///< Lanes that share a query, or two rows.
inline constexpr uint32_t kRunTiles = 256;   ///< The most that one run of the screen takes.
inline constexpr uint32_t kLazyPairs = 256;  ///< So many pairs may wait for more to be scored with.
inline constexpr uint32_t kMaxPairs = 512;   ///< A tile that leaves more is scanned more quickly in float32.
static_assert(kRunTiles == kThreads && kLazyPairs == kThreads && kQuad * kProductQueries == kThreads);

/// In shared memory.
struct HalfMemory {
  struct alignas(16) TileFacts {
    const float* rows;
    uint32_t cell;
    float norm;
  };
  struct alignas(16) QueryTerms {
    float unit;         ///< What a half of 1 stands for.
    float bias_weight;  ///< What a row's bias counts for.
    float norm_weight;  ///< Multiplies the tile's norm. Infinite where the query is too large to screen.
  };
  struct alignas(16) Thresholds {
    float early;  ///< For rows with keys up to `last_key`, which win a tie.
    float late;
    uint32_t last_key;
  };

  TileFacts tiles[kRunTiles];
  QueryTerms terms[kProductQueries];
  Thresholds thresholds[kProductQueries];
  uint32_t slots[kMaxPairs];  ///< The pairs that wait, with `members`.
  uint8_t members[kMaxPairs];
  uint32_t waiting;
  int grain;  ///< Of all the tiles.
  uint4 halves[kMaxSharedHalves / kStepBytes * kThreads];
};

/// No product of two such units overflows or underflows.
__device__ inline HalfScale half_scale(float length) { return HalfScale(fmaxf(fminf(length, 0x1p61F), 0x1p-46F)); }

/// A warp's products of 16 rows with the team. Lane 4g + t holds, at [j][2h + e], row 8h + g with member 8j + 2t + e.
struct HalfProducts {
  static constexpr int kBlocks = kProductQueries / 8;

  float sums[kBlocks][4] = {};
  float sizes[kBlocks][4] = {};  ///< The sums of the terms' absolute values.

  /// Adds 32 dimensions, of which a lane has four and four of each of its rows.
  __device__ void add(const uint2 (&first)[2], const uint2 (&second)[2], const uint4* queries) {
#pragma unroll
    for (int j = 0; j < kBlocks; ++j) {
      const uint4 query = queries[j * kWarpSize + lane_id()];
      add_block(j, first, {query.x, query.y});
      add_block(j, second, {query.z, query.w});
    }
  }

 private:
  __device__ void add_block(int j, const uint2 (&rows)[2], uint2 query) {
    const auto size = [](uint2 halves) { return uint2{halves.x & 0x7FFF7FFF, halves.y & 0x7FFF7FFF}; };
    multiply_halves(sums[j], rows[0], rows[1], query);
    multiply_halves(sizes[j], size(rows[0]), size(rows[1]), size(query));
  }
};

/// One thread's part in screening some tiles for the team. The whole block calls every method.
template <Metric kMetric>
class HalfScreen {
 public:
  __device__ HalfScreen(const ExactScan& scan, HalfMemory& memory, uint32_t members)
      : scan_(scan),
        store_(scan.context.store),
        memory_(memory),
        members_(members),
        halves_(store_.geometry.width <= kMaxSharedHalves
                    ? memory.halves
                    : reinterpret_cast<uint4*>(scan.tiled.halves +
                                               size_t{blockIdx.x} * kProductQueries * store_.geometry.width)),
        query_grain_(grain_of<kQuad>(query_of(own_member()), store_.geometry.dim)) {}

  /// Lists the best rows of `count` tiles, at most kRunTiles. Returns how many came before one that it did not narrow.
  __device__ uint32_t run(uint32_t first_tile, uint32_t count) {
    look_up(first_tile, count);
    Chunk chunk = load(0, 0);
    for (uint32_t tile = 0; tile < count; ++tile) {
      const HalfMemory::TileFacts facts = memory_.tiles[tile];
      if (tile == 0 || facts.cell != memory_.tiles[tile - 1].cell) round_queries(facts.cell);
      const uint32_t keys[2] = {slot_of(tile, 0) + chunk.key_offsets[0], slot_of(tile, 1) + chunk.key_offsets[1]};
      const HalfScale scale = half_scale(facts.norm);
      HalfProducts products;
      float biases[2] = {};
#pragma unroll 1
      for (int at = 0; at < store_.geometry.width; at += kChunkValues) {
        uint2 rows[kChunkFours][2];
#pragma unroll
        for (int i = 0; i < 2 * kChunkFours; ++i)
          rows[i / 2][i % 2] = round_row(chunk.rows[i / 2][i % 2], chunk.centre[i / 2], scale, biases[i % 2]);
        const bool last = at + kChunkValues >= store_.geometry.width;
        chunk = load(last ? min(tile + 1, count - 1) : tile, last ? 0 : at + kChunkValues);
        const auto multiply = [&](const uint4* halves) {
          const uint4* queries = halves + at / kStepBytes * kThreads;
          products.add(rows[0], rows[1], queries);
          if (at + kStepBytes < store_.geometry.width) products.add(rows[2], rows[3], queries + kThreads);
        };
        // Named as such, shared memory is read on a path of its own, and not behind the next chunk.
        store_.geometry.width <= kMaxSharedHalves ? multiply(memory_.halves) : multiply(halves_);
      }
      if (!offer(tile, survivors(products, biases, facts.norm, keys))) return tile;
    }
    score_pairs(memory_.waiting);
    return count;
  }

 private:
  static constexpr int kChunkFours = 4;
  static constexpr int kFourGap = 4 * kQuad;
  static constexpr int kChunkValues = kChunkFours * kFourGap;

  /// A lane's part of 64 dimensions. The next is loaded while the last is multiplied.
  struct Chunk {
    float4 rows[kChunkFours][2];
    float4 centre[kChunkFours];
    uint32_t key_offsets[2];  ///< In a tile's first chunk.
  };

  __device__ static uint32_t own_member() { return threadIdx.x / kQuad; }
  __device__ static int first_value() { return 4 * (lane_id() % kQuad); }
  __device__ static uint32_t member_of(int pair) { return pair / 4 * 8 + lane_id() % kQuad * 2 + pair % 2; }
  __device__ uint32_t slot_of(uint32_t tile, int which) const {
    return (first_tile_ + tile) * kTileRows + warp_id() * 16 + which * 8 + lane_id() / kQuad;
  }
  __device__ uint32_t stored_slot(uint32_t tile, int which) const { return min(slot_of(tile, which), store_.rows - 1); }
  __device__ const float* row_at(uint32_t slot) const {
    return memory_.tiles[slot / kTileRows - first_tile_].rows + slot % kTileRows * store_.geometry.pitch;
  }
  __device__ const float* query_of(uint32_t member) const {
    return scan_.context.queries.vectors + size_t{team_list(member).query} * store_.geometry.pitch;
  }

  __device__ void look_up(uint32_t first_tile, uint32_t count) {
    first_tile_ = first_tile;
    __syncthreads();
    if (threadIdx.x == 0) {
      memory_.waiting = 0;
      memory_.grain = kMaxGrain;
    }
    __syncthreads();
    if (threadIdx.x < count) {
      const uint32_t tile = first_tile + threadIdx.x;
      const TileTrailer& trailer = trailer_of(store_, tile);
      const int grain = trailer.grain;
      memory_.tiles[threadIdx.x] = {store_.tiles[tile].rows, store_.cell_of(tile), trailer.bounds.norm};
      atomicMin(&memory_.grain, grain);
    }
    __syncthreads();
  }

  __device__ Chunk load(uint32_t tile, int first) const {
    const float* rows[2] = {row_at(stored_slot(tile, 0)), row_at(stored_slot(tile, 1))};
    const float* centre = store_.centering_of(memory_.tiles[tile].cell).centre;
    Chunk chunk = {};
    if (first == 0 && store_.key_offsets != nullptr) {
#pragma unroll
      for (int which = 0; which < 2; ++which)
        chunk.key_offsets[which] = __ldg(store_.key_offsets + stored_slot(tile, which));
    }
#pragma unroll
    for (int i = 0; i < kChunkFours; ++i) {
      const int at = first + i * kFourGap + first_value();
      if (at >= store_.geometry.pitch) continue;
      chunk.rows[i][0] = row_values(rows[0], at);
      chunk.rows[i][1] = row_values(rows[1], at);
      chunk.centre[i] = query_values(centre, at);
    }
    return chunk;
  }

  /// Adds to an upper bound on minus the row's squares, or on its product with the centre, in the tile's units.
  __device__ static uint2 round_row(const float4& row, const float4& centre, HalfScale scale, float& bias) {
    const auto centred = [&](float x, float c) {
      const float y = (x - c) * scale.up;
      bias = __fmaf_ru(kMetric == Metric::l2 ? -y : c, y, bias);
      return x - c;
    };
    return {scale.pack(centred(row.x, centre.x), centred(row.y, centre.y)),
            scale.pack(centred(row.z, centre.z), centred(row.w, centre.w))};
  }

  /// Each quad takes a query.
  __device__ void round_queries(uint32_t cell) {
    StoreView store = store_;
    store.centering = store_.centering_of(cell);
    const float* query = query_of(own_member());
    const QueryCentering centred =
        kMetric == Metric::l2 ? centre_for_l2<kQuad>(store, query) : centre_for_product<kQuad>(store, query);
    const HalfScale scale = half_scale(rounded_up(sqrt(centred.squares)));
    const auto halves_at = [&](int at) {
      if (at >= store.geometry.pitch) return uint2{};
      const auto less = [&](float q, float c) { return fmaf(-centred.weight, c, q); };
      const float4 q = query_values(query, at);
      const float4 c = query_values(store.centering.centre, at);
      return uint2{scale.pack(less(q.x, c.x), less(q.y, c.y)), scale.pack(less(q.z, c.z), less(q.w, c.w))};
    };
#pragma unroll 2
    for (int at = 0; at < store.geometry.width; at += kStepBytes) {
      const uint2 first = halves_at(at + first_value());
      const uint2 second = halves_at(at + kFourGap + first_value());
      halves_[at / kStepBytes * kThreads + threadIdx.x] = {first.x, first.y, second.x, second.y};
    }
    bounds_.offset = centred.offset;
    bounds_.slope = centred.slope;
    // An eighth more covers the rounding of the centred row in its bias.
    if (lane_id() % kQuad == 0)
      memory_.terms[own_member()] = {scale.down, centred.weight,
                                     centred.fits ? rounded_up(1.125 * centred.norm_weight) : kInfinity};
    set_thresholds();
  }

  __device__ void set_thresholds() {
    if (const Key limit = team_list(own_member()).limit; lane_id() % kQuad == 0) {
      memory_.thresholds[own_member()] = {score_threshold(bounds_, limit),
                                          tie_threshold(bounds_, limit, kMetric, query_grain_, memory_.grain),
                                          position_of(limit)};
    }
    __syncthreads();
  }

  /// A bit for each of the thread's pairs that the bound leaves. It leaves those where it is NaN.
  __device__ uint32_t survivors(const HalfProducts& products, float (&biases)[2], float norm,
                                const uint32_t (&keys)[2]) const {
    const float unit = half_scale(norm).down;
    const float error_share = half_product_error(store_.geometry.width);
#pragma unroll
    for (float& bias : biases) {
      bias = across_lanes<kQuad>(bias, [](float a, float b) { return __fadd_ru(a, b); });
      bias = __fmul_ru(bias, kMetric == Metric::l2 ? (0.5F - 0x1p-23F) * unit * unit : unit);
    }
    uint32_t pairs = 0;
#pragma unroll
    for (int i = 0; i < 2 * HalfProducts::kBlocks; ++i) {
      const HalfMemory::QueryTerms terms = memory_.terms[member_of(i / 2 * 4 + i % 2)];
      const HalfMemory::Thresholds least = memory_.thresholds[member_of(i / 2 * 4 + i % 2)];
      const float step = terms.unit * unit;
      const float base = __fmaf_ru(terms.norm_weight, norm, step);
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        const int place = 2 * which + i % 2;
        const float product = __fmaf_ru(products.sizes[i / 2][place], error_share, products.sums[i / 2][place]);
        const float upper = __fmaf_ru(product, step, __fmaf_ru(terms.bias_weight, biases[which], base));
        pairs |= upper < (keys[which] <= least.last_key ? least.early : least.late) ? 0 : 1U << (i / 2 * 4 + place);
      }
    }
    return pairs;
  }

  /// Queues the pairs, and scores the queue if it is long. Returns false, with none of them listed, if they are too
  /// many.
  __device__ bool offer(uint32_t tile, uint32_t pairs) {
    for (uint32_t left = pairs; left != 0; left &= left - 1) {
      const int pair = __ffs(static_cast<int>(left)) - 1;
      const uint32_t slot = slot_of(tile, pair / 2 % 2);
      if (member_of(pair) >= members_ || slot >= store_.rows || !team_list(member_of(pair)).allows(slot))
        pairs ^= 1U << pair;
    }
    uint32_t place = pairs != 0 ? atomicAdd(&memory_.waiting, __popc(pairs)) : 0;
    for (; pairs != 0 && place < kMaxPairs; pairs &= pairs - 1, ++place) {
      const int pair = __ffs(static_cast<int>(pairs)) - 1;
      memory_.slots[place] = slot_of(tile, pair / 2 % 2);
      memory_.members[place] = static_cast<uint8_t>(member_of(pair));
    }
    if (__syncthreads_or(place > kLazyPairs) == 0) return true;
    const uint32_t waiting = memory_.waiting;
    const uint32_t earlier = __syncthreads_count(memory_.slots[threadIdx.x] / kTileRows != first_tile_ + tile);
    if (threadIdx.x == 0) memory_.waiting = 0;
    score_pairs(waiting <= kMaxPairs ? waiting : earlier);
    return waiting <= kMaxPairs;
  }

  /// Each octet takes four pairs at a time.
  __device__ void score_pairs(uint32_t count) {
    constexpr int kPairs = kListBurst * kOctetLanes / kThreads;
    const int own = lane_id() % kOctetLanes;
    for (uint32_t first = 0; first < count; first += kListBurst) {
      const uint32_t octet_first = first + threadIdx.x / kOctetLanes * kPairs;
      const auto place = [&](int pair) { return min(octet_first + pair, count - 1); };
      const uint32_t order = store_.key(memory_.slots[place(own)]);
      const float* rows[kPairs];
      const float* queries[kPairs];
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        rows[pair] = row_at(memory_.slots[place(pair)]);
        queries[pair] = query_of(memory_.members[place(pair)]);
      }
      const Key key = make_key(kMetric, own_distance(rows, queries), order);
      const uint32_t member = memory_.members[place(own)];
      const bool listed = own < kPairs && octet_first + own < count && key <= team_list(member).limit;
      if (__syncthreads_or(listed && append(scan_.tiled, member, key)) == 0) continue;
      prune_crowded_lists(scan_.tiled);
      set_thresholds();
    }
    add_to(scan_.context.statistics, kSurvivors, count);
  }

  /// Lane i of an octet gets the distance of pair i.
  template <int kPairs>
  __device__ float own_distance(const float* (&rows)[kPairs], const float* (&queries)[kPairs]) const {
    float4 sums[kPairs] = {};
#pragma unroll 2
    for (int at = 4 * (lane_id() % kOctetLanes); at < store_.geometry.pitch; at += kPartialSums) {
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair)
        sums[pair] = add_four<kMetric>(query_values(queries[pair], at), row_values(rows[pair], at), sums[pair]);
    }
    float own = 0;
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const float distance = lanes_sum<kOctetLanes>((sums[pair].x + sums[pair].y) + (sums[pair].z + sums[pair].w));
      own = lane_id() % kOctetLanes == pair ? distance : own;
    }
    return own;
  }

  const ExactScan& scan_;
  const StoreView store_;
  HalfMemory& memory_;
  uint32_t members_;
  uint4* halves_;  ///< The team's queries, 8 halves for each thread and each 32 dimensions.
  int query_grain_;
  QueryBounds bounds_ = {};  ///< Only the offset and slope, of the quad's query in the present cell.
  uint32_t first_tile_ = 0;
};

}  // namespace nearside::gpu::tiled
