// A block scores 64 queries against 64 rows at a time, in the order of core/base/ranking.hpp. A thread has 4 of each,
// and a warp 8 queries, whose best keys it keeps by itself.
//
// Vectors pass through shared memory in pieces of four floats, ordered so that a thread needs only four of a pair's 32
// partial sums at a time: first the pieces of sums 0 to 3, then those of sums 4 to 7, and so on.
#include <cuda_pipeline.h>
#include "gpu/flat/team_scan.cuh"

namespace nearside::gpu {
namespace {

constexpr int kOwn = 4;  ///< A thread's queries, and its rows.
constexpr int kBlockRows = kProductQueries;
constexpr int kWarpQueries = 2 * kOwn;
constexpr int kTiledThreads = kProductQueries / kWarpQueries * kWarpSize;
constexpr int kStagePieces = kPartialSums / 4;
constexpr int kTiledStages = 3;

/// The queries and then the rows. The piece more puts adjacent vectors in different banks.
using Stage = float4[2 * kProductQueries][kStagePieces + 1];

/// The halves of tiles that a block scans, one after another. They come in a scrambled order, so that a limit is soon
/// good even if the rows get better and better.
class Slice {
 public:
  /// Part `number` of `parts`.
  __device__ Slice(uint32_t rows, uint64_t number, uint32_t parts) : halves_(ceil_div(rows, kBlockRows)) {
    constexpr uint64_t kPrime = 2'654'435'761;  // More than the halves, so it has no factor in common with them.
    const uint64_t first = number * halves_ / parts;
    left_ = static_cast<uint32_t>((number + 1) * halves_ / parts - first);
    step_ = static_cast<uint32_t>(kPrime % halves_);
    half_ = static_cast<uint32_t>(first * kPrime % halves_);
  }

  __device__ bool done() const { return left_ == 0; }
  /// That of some half of the store even when it is done.
  __device__ uint32_t first_slot() const { return half_ * kBlockRows; }
  __device__ uint32_t next_first_slot() const {
    return (half_ + step_ < halves_ ? half_ + step_ : half_ + step_ - halves_) * kBlockRows;
  }
  __device__ void advance() {
    half_ = next_first_slot() / kBlockRows;
    --left_;
  }

 private:
  uint32_t halves_;
  uint32_t left_;
  uint32_t step_;
  uint32_t half_;
};

__device__ float4 swapped(const float4& four) { return {four.y, four.x, four.w, four.z}; }

/// Copies stage after stage into shared memory, with the whole block.
class Feeder {
 public:
  __device__ Feeder(const StoreView& store, const Slice& slice, const float* const (&queries)[2], Stage* stages)
      : store_(store),
        slice_(slice),
        stages_(stages),
        steps_(ceil_div(store.geometry.pitch, kPartialSums)),
        inverse_((1U << 28) / steps_ + 1),
        sources_{queries[0], queries[1]},
        tile_(store.tiles[slice.first_slot() / kTileRows].rows) {
    for (int i = 0; i + 1 < kTiledStages; ++i) fetch();
  }

  __device__ int steps() const { return steps_; }

  /// Waits for the next stage, and starts to overwrite the one before.
  __device__ const Stage& advance() {
    __pipeline_wait_prior(kTiledStages - 2);
// A float4 lies in four aligned registers. Unswapped, the two operands of each subtraction would be in one bank.
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float4& own = stages_[writing_ + 1 == kTiledStages ? 0 : writing_ + 1][threadIdx.x / kStagePieces + i * kCopiers]
                           [threadIdx.x % kStagePieces];
      own = swapped(own);
    }
    __syncthreads();
    fetch();
    return stages_[writing_];
  }

 private:
  static constexpr int kCopiers = kTiledThreads / kStagePieces;

  __device__ void fetch() {
    if (!slice_.done()) {
      const int vector = threadIdx.x / kStagePieces;
      if (step_ == 0) {
#pragma unroll
        for (int i = 0; i < 2; ++i)
          sources_[2 + i] = tile_ + min(slice_.first_slot() + vector + i * kCopiers, store_.rows - 1) % kTileRows *
                                        store_.geometry.pitch;
        tile_ = store_.tiles[slice_.next_first_slot() / kTileRows].rows;
      }
      const int number = step_ * kStagePieces + threadIdx.x % kStagePieces;
      const int sums = static_cast<int>(number * inverse_ >> 28);
      const int at = (number - sums * steps_) * kPartialSums + 4 * sums;
      const int bytes = at < store_.geometry.pitch ? sizeof(float4) : 0;  // The rest is filled with zeros.
      const auto to =
          static_cast<uint32_t>(__cvta_generic_to_shared(&stages_[writing_][vector][threadIdx.x % kStagePieces]));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        asm volatile(
            "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to + i * kCopiers * uint32_t{sizeof stages_[0][0]}),
            "l"(sources_[i] + (bytes > 0 ? at : 0)), "r"(bytes)
            : "memory");
      }
      if (++step_ == steps_) {
        step_ = 0;
        slice_.advance();
      }
    }
    __pipeline_commit();
    writing_ = writing_ + 1 == kTiledStages ? 0 : writing_ + 1;
  }

  const StoreView& store_;
  Slice slice_;
  Stage* stages_;
  int steps_;         ///< The pieces of four sums, and so the stages of a vector.
  uint32_t inverse_;  ///< For dividing by that.
  const float* sources_[4];
  const float* tile_;  ///< The rows of the next half's tile, looked up ahead.
  int step_ = 0;
  int writing_ = 0;
};

__device__ int own_query(int i) { return warp_id() * kWarpQueries + lane_id() % 2 + 2 * i; }
__device__ int own_row(int i) { return lane_id() / 2 + kWarpSize / 2 * i; }

template <Metric kMetric, bool kFirst>
__device__ void add_piece(const float4* queries, const float4* rows, float4 (&sums)[kOwn][kOwn]) {
  constexpr int kPitch = kStagePieces + 1;
  float4 x[kOwn];
#pragma unroll
  for (int r = 0; r < kOwn; ++r) x[r] = rows[kWarpSize / 2 * r * kPitch];
#pragma unroll
  for (int c = 0; c < kOwn; ++c) {
    const float4 q = swapped(queries[2 * c * kPitch]);
#pragma unroll
    for (int r = 0; r < kOwn; ++r) {
      const float4 sum = kFirst ? float4{} : sums[c][r];
      sums[c][r] = {add_term<kMetric>(q.x, x[r].x, sum.x), add_term<kMetric>(q.y, x[r].y, sum.y),
                    add_term<kMetric>(q.z, x[r].z, sum.z), add_term<kMetric>(q.w, x[r].w, sum.w)};
    }
  }
}

template <typename Visit>
__device__ void for_each_pair(Visit visit) {
#pragma unroll
  for (int i = 0; i < kOwn * kOwn; ++i) visit(i / kOwn, i % kOwn);
}

/// `kSteps` is Feeder::steps() where the loops are compiled for it, and otherwise 0.
template <Metric kMetric, int kSteps>
__device__ void score_half(Feeder& feeder, float (&distances)[kOwn][kOwn]) {
  const int steps = kSteps > 0 ? kSteps : feeder.steps();
  const Stage* stage = nullptr;
  int piece = kStagePieces;
  const auto add_next = [&](auto first, float4(&sums)[kOwn][kOwn]) {
    if (piece == kStagePieces) {
      stage = &feeder.advance();
      piece = 0;
    }
    add_piece<kMetric, decltype(first)::value>(&(*stage)[own_query(0)][piece],
                                               &(*stage)[kProductQueries + own_row(0)][piece], sums);
    ++piece;
  };
  const auto add_four_sums = [&](float(&totals)[kOwn][kOwn]) {
    float4 sums[kOwn][kOwn];
    add_next(cuda::std::true_type{}, sums);
#pragma unroll(kSteps > 0 ? kSteps : 1)
    for (int step = 1; step < steps; ++step) add_next(cuda::std::false_type{}, sums);
    for_each_pair([&](int c, int r) { totals[c][r] = (sums[c][r].x + sums[c][r].y) + (sums[c][r].z + sums[c][r].w); });
  };

  float sixteen[kOwn][kOwn] = {};
  float earlier[kOwn][kOwn] = {};
#pragma unroll 1
  for (int quarter = 0; quarter < 4; ++quarter) {
    if (kSteps > 0) piece = kStagePieces;  // As it is anyway, but now the compiler knows.
    float low[kOwn][kOwn];
    float high[kOwn][kOwn];
    add_four_sums(low);
    add_four_sums(high);
    if (quarter % 2 == 0) {
      for_each_pair([&](int c, int r) { earlier[c][r] = low[c][r] + high[c][r]; });
    } else {
      // Adding the first sixteen to zero changes at most the sign of a zero, which no key shows.
      for_each_pair([&](int c, int r) { sixteen[c][r] += earlier[c][r] + (low[c][r] + high[c][r]); });
    }
  }
  for_each_pair([&](int c, int r) { distances[c][r] = sixteen[c][r]; });
}

/// In shared memory.
struct WarpList {
  Key limit;  ///< At least k of the keys are at most this, unless it is kNoKey.
  uint32_t count;
  const uint32_t* mask;
};

/// With a warp, drops all but the least keys of a list: from k to `most` stay. It bisects between keys that occur.
__device__ __noinline__ void prune_list(Key* keys, WarpList& list, uint32_t k, uint32_t most) {
  const uint32_t count = list.count;
  if (count <= most) return;
  Key low = 0;
  Key high = kNoKey;
  for (Key middle = kNoKey;; middle = low + (high - low) / 2) {
    uint32_t within = 0;
    Key least = kNoKey;
    Key below = 0;
    Key above = kNoKey;
    for (uint32_t i = lane_id(); i < count; i += kWarpSize) {
      const Key key = keys[i];
      within += key <= middle;
      least = min(least, key);
      below = key <= middle ? max(below, key) : below;
      above = key > middle ? min(above, key) : above;
    }
    within = __reduce_add_sync(kAllLanes, within);
    if (middle == kNoKey) low = ~lanes_max(~least);
    if (within < k) {
      low = ~lanes_max(~above);
    } else if (high = lanes_max(below); within <= most) {
      break;
    }
  }
  uint32_t kept = 0;
  for (uint32_t first = 0; first < count; first += kWarpSize) {
    const Key key = first + lane_id() < count ? keys[first + lane_id()] : kNoKey;
    const uint32_t keepers = __ballot_sync(kAllLanes, key <= high);
    if (key <= high) keys[kept + __popc(keepers & ((1U << lane_id()) - 1))] = key;
    kept += __popc(keepers);
  }
  if (lane_id() == 0) list = {high, kept, list.mask};
  __syncwarp();
}

template <Metric kMetric, int kSteps>
__device__ void scan_slice(const ExactScan& scan, Feeder& feeder, Slice slice, WarpList* lists, Key* keys) {
  const StoreView& store = scan.context.store;
  const KeySpace& space = scan.tiled.keys;
  for (; !slice.done(); slice.advance()) {
    const uint32_t first = slice.first_slot();
    uint32_t order[kOwn];
#pragma unroll
    for (int r = 0; r < kOwn; ++r)
      order[r] = store.key_offsets != nullptr ? store.key_offsets[min(first + own_row(r), store.rows - 1)] : 0;
    float distances[kOwn][kOwn];
    score_half<kMetric, kSteps>(feeder, distances);

#pragma unroll
    for (int r = 0; r < kOwn; ++r) order[r] += first + own_row(r);
    bool full = false;
#pragma unroll
    for (int c = 0; c < kOwn; ++c) {
      WarpList& list = lists[own_query(c)];
      const Key limit = list.limit;
      const float limit_cost = cost_of(limit);  // NaN until there is one.
      bool wanted = false;
#pragma unroll
      for (int r = 0; r < kOwn; ++r) {
        const float cost = kMetric == Metric::l2 ? distances[c][r] : -distances[c][r];
        wanted |= !(cost > limit_cost) && (cost != limit_cost || order[r] < position_of(limit));
      }
      if (!wanted) continue;
#pragma unroll
      for (int r = 0; r < kOwn; ++r) {
        const uint32_t slot = first + own_row(r);
        const Key key = make_key(kMetric, distances[c][r], order[r]);
        if (key > limit || slot >= store.rows ||
            (list.mask != nullptr && (list.mask[slot / kGroupRows] >> slot % kGroupRows & 1) == 0))
          continue;
        const uint32_t place = atomicAdd(&list.count, 1);
        keys[own_query(c) * space.capacity + place] = key;
        full |= place + kBlockRows >= space.capacity;
      }
    }
    __syncwarp();
    if (!__any_sync(kAllLanes, full)) continue;
    for (int query = warp_id() * kWarpQueries; query < (warp_id() + 1) * kWarpQueries; ++query) {
      if (lists[query].count + kBlockRows > space.capacity)
        prune_list(keys + query * space.capacity, lists[query], space.k, space.k + space.k / 8 + 4);
    }
  }
}

/// Apart from the kernel, so that its registers are allotted for the tiles alone.
__device__ __noinline__ void scan_few(const ExactScan& scan, uint32_t count) {
  scan_by_teams<kExactTeam>(scan, count, min(gridDim.x, scan.blocks));
}

/// The last block to finish a slice of a team writes the team's results.
__device__ __noinline__ void finish_team(const ExactScan& scan, uint32_t first, uint32_t end, uint32_t slices) {
  __shared__ BestKeys::State state;
  const MergeBuffer& pool = scan.tiled.pool;
  __syncthreads();
  cuda::atomic_ref<uint32_t, cuda::thread_scope_device> finished(
      pool.counters[scan.context.queries.count + first / kProductQueries]);
  if (__syncthreads_or(threadIdx.x == 0 && finished.fetch_add(1, cuda::memory_order_acq_rel) + 1 == slices) == 0)
    return;
  for (uint32_t i = first; i < end; ++i) {
    BestKeys best(KeySpace{scan.keys.k, scan.keys.capacity}, state);  // One list fits in shared memory.
    best.start_from(pool.keys + size_t{i} * slices * scan.keys.k, __ldcg(pool.counters + i));
    write_results(scan, best, scan.only.numbers[i]);
  }
}

template <Metric kMetric>
__global__ __launch_bounds__(kTiledThreads, 1) void tiled_scan_kernel(const __grid_constant__ ExactScan scan) {
  await_previous_kernel();
  extern __shared__ float4 stage_memory[];
  __shared__ WarpList lists[kProductQueries];
  const TiledScan& tiled = scan.tiled;
  const uint32_t count = *scan.only.count;
  if (count == 0) return;
  static_assert(kTiledThreads == kScanThreads);
  if (count < kMinProductQueries) return scan_few(scan, count);
  const StoreView& store = scan.context.store;
  const QueryView& queries = scan.context.queries;
  const uint32_t teams = ceil_div(count, kProductQueries);
  const uint32_t slices = tiled.slices(count, store.tile_count());

  Key* keys = tiled.keys.scratch + size_t{blockIdx.x} * kProductQueries * tiled.keys.capacity;

  for (uint32_t item = blockIdx.x; item < teams * slices; item += gridDim.x) {
    const uint32_t first = item % teams * kProductQueries;
    const auto query_at = [&](uint32_t i) { return scan.only.numbers[min(first + i, count - 1)]; };
    const Slice slice(store.rows, item / teams, slices);
    __syncthreads();
    // A limit of 0 admits no key, which suits the queries that pad the last team.
    if (threadIdx.x < kProductQueries)
      lists[threadIdx.x] = {first + threadIdx.x < count ? kNoKey : 0, 0, queries.mask(query_at(threadIdx.x))};
    const auto vector_at = [&](uint32_t i) {
      return queries.vectors + size_t{query_at(threadIdx.x / kStagePieces + i)} * store.geometry.pitch;
    };
    Feeder feeder(store, slice, {vector_at(0), vector_at(kProductQueries / 2)}, reinterpret_cast<Stage*>(stage_memory));
    feeder.steps() == 4 ? scan_slice<kMetric, 4>(scan, feeder, slice, lists, keys)
                        : scan_slice<kMetric, 0>(scan, feeder, slice, lists, keys);

    for (uint32_t query = warp_id() * kWarpQueries; query < (warp_id() + 1) * kWarpQueries && first + query < count;
         ++query) {
      Key* own = keys + query * tiled.keys.capacity;
      prune_list(own, lists[query], tiled.keys.k, tiled.keys.k);
      const uint32_t held = lists[query].count;
      const uint32_t start =
          __shfl_sync(kAllLanes, lane_id() == 0 ? atomicAdd(tiled.pool.counters + first + query, held) : 0, 0);
      for (uint32_t i = lane_id(); i < held; i += kWarpSize)
        tiled.pool.keys[size_t{first + query} * slices * tiled.keys.k + start + i] = own[i];
    }
    finish_team(scan, first, min(first + kProductQueries, count), slices);
  }
}

auto tiled_kernel_for(Metric metric) {
  return metric == Metric::l2 ? tiled_scan_kernel<Metric::l2> : tiled_scan_kernel<Metric::inner_product>;
}

}  // namespace

void load_tiled_scan(Runtime& runtime) {
  for (const Metric metric : {Metric::l2, Metric::inner_product})
    runtime.load_kernel(reinterpret_cast<const void*>(tiled_kernel_for(metric)), kTiledStages * sizeof(Stage));
}

void launch_tiled_scan(const KernelQueue& queue, const ExactScan& scan) {
  queue.launch_dependent(tiled_kernel_for(scan.context.store.metric),
                         {scan.tiled.blocks, 1, kTiledThreads, kTiledStages * sizeof(Stage)}, scan);
}

}  // namespace nearside::gpu
