#include "gpu/flat/few.hpp"

#include "gpu/screen/bound.cuh"
#include "gpu/select/rescorer.cuh"

namespace nearside::gpu {
namespace {

__device__ int add_products(const int4& a, const int4& b, int sum) {
  return __dp4a(a.x, b.x, __dp4a(a.y, b.y, __dp4a(a.z, b.z, __dp4a(a.w, b.w, sum))));
}

__device__ int4 load_with(uint64_t policy, const int4* from) {
  int4 value;
  asm("ld.global.cg.L2::cache_hint.v4.s32 {%0, %1, %2, %3}, [%4], %5;"
      : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
      : "l"(from), "l"(policy));
  return value;
}

/// `kPieces` 16-byte pieces of one row's codes, all loaded before the first is used.
template <int kPieces>
struct Pieces {
  int4 codes[kPieces];

  __device__ static Pieces load(const FewSearch& search, uint32_t tile, const int8_t* codes, int first) {
    // The tiles kept in L2 are spread evenly, so that DRAM stays busy while they are read.
    const bool stays = __umulhi(tile * 0x9E3779B9U, search.context.store.tile_count()) < search.cached_tiles;
    const uint64_t policy = stays ? keeping_policy() : read_once_policy();
    const int4* row = reinterpret_cast<const int4*>(codes) + first * kTileRows + threadIdx.x;
    Pieces pieces;
#pragma unroll
    for (int p = 0; p < kPieces; ++p) pieces.codes[p] = load_with(policy, row + p * kTileRows);
    return pieces;
  }

  template <int kQueries>
  __device__ void add_to(int (&sums)[kQueries], const int4* queries, int first) const {
#pragma unroll
    for (int p = 0; p < kPieces; ++p) {
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
        sums[q] = add_products(codes[p], __ldg(queries + (first + p) * kQueryTileSize + q), sums[q]);
      }
    }
  }
};

/// Warp q computes the exact key of the block's best estimated row for query q. Greater estimates are better, and
/// end in the complement of a slot.
template <int kQueries>
__device__ void score_block_best(const FewSearch& search, const uint64_t (&estimates)[kQueries]) {
  constexpr int kWarps = kTileRows / kWarpSize;
  static_assert(kQueries <= kWarps);
  __shared__ uint64_t best[kQueries][kWarps];
#pragma unroll
  for (int q = 0; q < kQueries; ++q) {
    const uint64_t most = lanes_max(estimates[q]);
    if (lane_id() == 0) best[q][warp_id()] = most;
  }
  __syncthreads();
  const StoreView& store = search.context.store;
  const uint32_t query = warp_id();
  if (query >= search.context.queries.count) return;
  const uint64_t estimate = lanes_max(best[query][lane_id() % kWarps]);
  Key key = kNoKey;
  if (estimate != 0) {
    const auto slot = ~static_cast<uint32_t>(estimate);
    const int pitch = store.geometry.pitch;
    float distance[1][1];
    octet_distances<8>(store.metric, {store.row(slot)}, {search.context.queries.vectors + size_t{query} * pitch}, pitch,
                       distance);
    key = make_key(store.metric, distance[0][0], store.key(slot));
  }
  if (lane_id() == 0) search.block_best[query * gridDim.x + blockIdx.x] = key;
}

/// A thread holds one slot of each of the block's tiles.
template <int kQueries, bool kCells>
__global__ __launch_bounds__(kTileRows,
                             kQueries == 1 ? 5 : 4) void few_scan_kernel(const __grid_constant__ FewSearch search) {
  const StoreView& store = search.context.store;
  const QueryView& queries = search.context.queries;
  const uint32_t tiles = store.tile_count();
  const int pieces = store.geometry.width / kPieceBytes;
  const int row = row_of_slot(static_cast<int>(threadIdx.x));

  uint64_t estimates[kQueries] = {};

  const int8_t* next = store.tiles[blockIdx.x].codes;
  uint32_t next_cell = kCells ? store.tile_cells[blockIdx.x] : 0;
  const bool ahead = kQueries == 1 && pieces >= 8;  // More queries have no registers to spare.
  Pieces<8> head{};  // Of the next tile. The first is on its way while the queries are prepared.
  if (ahead) head = Pieces<8>::load(search, blockIdx.x, next, 0);
  await_previous_kernel();
  for (uint32_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int8_t* codes = next;
    const uint32_t first_visit = next_cell * kQueryTileSize;
    if (tile + gridDim.x < tiles) next = store.tiles[tile + gridDim.x].codes;
    if (kCells && tile + gridDim.x < tiles) next_cell = store.tile_cells[tile + gridDim.x];
    const auto* query_codes = reinterpret_cast<const int4*>(
        kCells ? search.visit_codes + size_t{first_visit} * store.geometry.width : queries.codes);
    const auto* trailer = reinterpret_cast<const TileTrailer*>(codes + tile_code_bytes(store.geometry));
    const TileBounds tile_bounds = trailer->bounds;
    const int penalty = trailer->penalties[row];
    int sums[kQueries] = {};
    int piece = ahead ? 8 : 0;
    if (ahead) head.add_to(sums, query_codes, 0);
#pragma unroll 1
    for (; piece + 8 <= pieces; piece += 8)
      Pieces<8>::load(search, tile, codes, piece).add_to(sums, query_codes, piece);
#pragma unroll 1
    for (; piece < pieces; piece += 2) Pieces<2>::load(search, tile, codes, piece).add_to(sums, query_codes, piece);
    head = ahead && tile + gridDim.x < tiles ? Pieces<8>::load(search, tile + gridDim.x, next, 0) : Pieces<8>{};

    const uint32_t slot = tile * kTileRows + row;
#pragma unroll
    for (int q = 0; q < kQueries; ++q) {
      if (q >= queries.count) break;
      const uint32_t* mask = queries.mask(q);
      const bool allowed =
          slot < store.rows && (mask == nullptr || (mask[slot / kGroupRows] >> row % kGroupRows & 1) != 0);
      const PairBound bound(kCells ? search.visit_bounds[first_visit + q].weights : queries.bounds[q].weights,
                            tile_bounds, store.geometry.width);
      const auto comparable = [&](float score) { return kCells ? search.visits[first_visit + q].merit(score) : score; };
      const int level = sums[q] - penalty * bound.penalty_weight();
      search.bounds[size_t{tiles} * kTileRows * q + slot] =
          allowed ? comparable(bound.score_upper_bound(level)) : nanf("");
      if (allowed)
        estimates[q] =
            max(estimates[q], uint64_t{ordered_bits(comparable(bound.likely_score(level, 0)))} << 32 | ~slot);
    }
  }
  score_block_best(search, estimates);
}

/// Score upper bounds of one group's rows; NaN past the last group.
class GroupBounds {
 public:
  __device__ GroupBounds(const float* bounds, uint32_t group, uint32_t groups) {
#pragma unroll
    for (int i = 0; i < kGroupRows / 4; ++i) {
      const auto* fours = reinterpret_cast<const float4*>(bounds + size_t{group} * kGroupRows);
      fours_[i] = group < groups ? __ldg(fours + i) : float4{nanf(""), nanf(""), nanf(""), nanf("")};
    }
  }

  /// A bit for each row whose bound is at least `least`.
  __device__ uint32_t at_least(float least) const {
    uint32_t rows = 0;
#pragma unroll
    for (int i = 0; i < kGroupRows; i += 4) {
      const float4 f = fours_[i / 4];
      rows |= uint32_t((f.x >= least) | (f.y >= least) << 1 | (f.z >= least) << 2 | (f.w >= least) << 3) << i;
    }
    return rows;
  }

 private:
  float4 fours_[kGroupRows / 4];
};

/// With the block, a key that at least `rank` of some keys do not exceed. Where many costs tie, as those of equal rows
/// do, it lies among those, so that the blocks need not keep all the rows of that cost.
__device__ Key ceiling_of_keys(const Key* keys, uint32_t count, uint32_t rank) {
  const auto cost_at = [&](uint32_t i) { return static_cast<uint32_t>(__ldg(keys + i) >> 32); };
  const uint32_t cost = block_ceiling(count, rank, cost_at);
  const uint32_t tied = __syncthreads_count(threadIdx.x < count && cost_at(threadIdx.x) == cost);
  if (tied <= rank || cost == kNoKey >> 32) return Key{cost} << 32 | ~0U;
  return ceiling_among_ties(cost, count, rank, [&](uint32_t i) { return __ldg(keys + i); });
}

__global__ __launch_bounds__(kFewRefineThreads, 2) void few_refine_kernel(const __grid_constant__ FewSearch search) {
  await_previous_kernel();
  __shared__ BestKeys::State best_state;
  __shared__ RescorerState rescorer_state;
  const SearchContext& context = search.context;
  const uint32_t query = blockIdx.y;
  const QueryBounds& bounds = context.queries.bounds[query];
  BestKeys best(search.keys, best_state);
  Rescorer rescorer(StoreScorer(context, query), best, rescorer_state);

  // Neighbouring groups go to different blocks, since survivors often lie together. The first load is under way while
  // the limit is found.
  const uint32_t groups = context.store.tile_count() * kGroupsPerTile;
  const float* row_bounds = search.bounds + size_t{groups} * kGroupRows * query;
  const uint32_t own = threadIdx.x * gridDim.x + blockIdx.x;
  GroupBounds next(row_bounds, own, groups);

  // The blocks' best rows are distinct, so the k-th best of them costs no less than the true k-th best.
  const Key* block_best = search.block_best + query * search.scan_blocks;
  const Key limit = ceiling_of_keys(block_best, search.scan_blocks, search.keys.k);
  best.reset(limit);
  const float least = bounds.kind == QueryKind::ordinary ? score_threshold(bounds, limit) : -kInfinity;
  const uint32_t step = gridDim.x * kFewRefineThreads;
  for (uint32_t first = 0; first < groups && bounds.kind != QueryKind::not_finite; first += step) {
    const uint32_t rows = next.at_least(least);
    next = GroupBounds(row_bounds, first + step + own, groups);
    rescorer.offer(first + own, rows);
  }
  rescorer.flush();
  if (threadIdx.x == 0 && rescorer.scored() > 0) atomicAdd(search.survivors + query, rescorer.scored());
  if (!best.merge(search.merge_buffer, query, gridDim.x)) return;
  const uint32_t survivors = __ldcg(search.survivors + query);
  best.write(context.results, context.store.metric, query);
  add_to(context.statistics, kSurvivors, survivors);
  add_to(context.statistics, kSlowPathQueries, survivors > search.max_survivors ? 1 : 0);
}

}  // namespace

void launch_few_scan(const KernelQueue& queue, const FewSearch& search) {
  const bool one = search.context.queries.count == 1;
  auto kernel = one ? few_scan_kernel<1, false> : few_scan_kernel<kFewQueries, false>;
  if (search.visits != nullptr) kernel = one ? few_scan_kernel<1, true> : few_scan_kernel<kFewQueries, true>;
  queue.launch_dependent(kernel, {search.scan_blocks, 1, kTileRows, 0}, search);
}

void launch_few_refine(const KernelQueue& queue, const FewSearch& search) {
  queue.launch_dependent(
      few_refine_kernel,
      {search.refine_blocks, search.context.queries.count, kFewRefineThreads, search.keys.shared_bytes()}, search);
}

}  // namespace nearside::gpu
