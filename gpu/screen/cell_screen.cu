// The screen of a store with cells. Each block takes one CellItem after another, until none is left.
#include "gpu/screen/screen_kernel.cuh"

namespace nearside::gpu {
namespace {

/// A block's present item and its next lie after the barriers.
constexpr uint32_t kItemsOffset = kBarrierBytes - 2 * sizeof(CellItem);
static_assert((3 * kMaxStages + 1) * kBarrierSize <= kItemsOffset);

/// Here a query's number is that of a visit.
struct CellWork : SliceWork {
  const CellItem& item;

  __device__ uint32_t first_query() const { return item.first_visit; }
  __device__ int query_tiles() const { return uniform(static_cast<int>(ceil_div(item.visits, kQueryTileSize))); }
  [[maybe_unused]] __device__ int warpgroups() const {
    return screen.shape.fixed_steps > 0 ? kBlockQueryTiles / query_tiles() : 1;
  }
  __device__ bool has(uint32_t visit) const { return visit - item.first_visit < item.visits; }
  __device__ const QueryBounds& bounds(uint32_t visit) const { return screen.queries.bounds[written(visit)]; }
  __device__ const uint32_t* mask(uint32_t visit) const {
    return screen.queries.mask(screen.visits[written(visit)].query);
  }

  __device__ uint32_t first_turn() const { return item.first_turn; }
  __device__ uint32_t step() const { return 1; }
  __device__ uint32_t end_turn() const { return item.end_turn; }
  __device__ uint32_t tile_at(uint32_t turn) const {
    return __ldg(screen.order + item.first_tile + sampled_tile(turn, item.stride));
  }

  /// The visits that pad a query tile were never written, and borrow the first.
  __device__ uint32_t written(uint32_t visit) const { return has(visit) ? visit : item.first_visit; }
};

/// The first pass: notes a likely merit for the best row of each sampled group.
class CellSampleEpilogue {
 public:
  struct Notes {};

  template <typename Work>
  __device__ CellSampleEpilogue(const Screen& screen, const Work& work, uint32_t first, Notes&) : screen_(screen) {
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      const uint32_t own = first + which * kQueryGap;
      visits_[which] = screen.visits[work.written(own)];
      visits_[which].offset += work.bounds(own).rounding;
      visits_[which].first_sample = work.has(own) ? visits_[which].query * screen.samples.per_query() +
                                                        visits_[which].first_sample + lane_id() % kGroupsPerTile
                                                  : kNoSample;
    }
  }

  __device__ void expect(const PairBound (&)[kThreadQueries]) {}

  template <bool kMasked>
  __device__ void take(uint32_t turn, uint32_t group, ThreadScores& scores) const {
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      Scores& own = scores[which];
      if (__any_sync(kAllLanes, own.allowed != ~0U)) own.levels.keep_only(own.allowed);
      const float score = own.bound.likely_score(own.levels.top(), likely_error_share(screen_.store.geometry.dim));
      const bool any = own.allowed != 0 && group * kGroupRows < screen_.store.rows;
      if (visits_[which].first_sample == kNoSample) continue;
      screen_.samples.scores[visits_[which].first_sample + turn * kGroupsPerTile] =
          any ? visits_[which].merit(score) : -kInfinity;
    }
  }

  __device__ void store() {}

 private:
  static constexpr uint32_t kNoSample = ~0U;

  const Screen& screen_;
  CellVisit visits_[kThreadQueries];  ///< Their `first_sample` is the thread's own, among those of all queries.
};

/// Every warp of the block meets here, though from different places in the code.
__device__ void meet() { asm volatile("barrier.sync 1;" ::: "memory"); }

__device__ CellItem item_at(const CellItems& work, uint32_t number) {
  return number < work.counters[0] ? work.items[number] : CellItem{};
}

/// Every warp calls `run` with each of the block's items. The thread that `leads` fetches them, and renews the
/// barriers.
template <typename Loop, typename Run>
__device__ void take_items(const Screen& screen, uint32_t shared, CellItem* items, bool leads, Run run) {
  const Ring ring(screen.shape, shared);
  if (leads) items[0] = item_at(screen.work, blockIdx.x);
  for (int turn = 0;; turn ^= 1) {
    if (leads && items[turn].visits > 0)
      init_barriers<Loop>(ring, static_cast<int>(ceil_div(items[turn].visits, kQueryTileSize)));
    meet();
    if (items[turn].visits == 0) return;
    run(CellWork{{screen}, items[turn]});
    if (leads) items[turn ^ 1] = item_at(screen.work, gridDim.x + atomicAdd(screen.work.counters + 1, 1));
    meet();
    if (!leads) continue;
    ring.queries_filled().invalidate();
    for (Ring each = ring; each.parity() == 0; each.advance()) {
      for (const Barrier barrier : {each.filled(), each.spread(), each.emptied()}) barrier.invalidate();
    }
  }
}

template <typename Loop, typename Epilogue>
__global__ __launch_bounds__(kThreads<Loop>, 1) void cell_screen_kernel(const __grid_constant__ Screen screen) {
  if constexpr (kCompiled<Loop>) {
    extern __shared__ __align__(128) int8_t memory[];
    const uint32_t shared = uniform(static_cast<uint32_t>(__cvta_generic_to_shared(memory)));
    auto* items = reinterpret_cast<CellItem*>(memory + kItemsOffset);
    await_previous_kernel();
    take_role<Loop>(
        [&](int warp) {
          take_items<Loop>(screen, shared, items, warp == 0 && lane_id() == 0,
                           [&](const CellWork& work) { run_producer<Loop>(screen, work, shared, warp); });
        },
        [&](int warpgroup) {
          const bool leads = Loop::kProducerWarps == 0 && threadIdx.x == 0;
          take_items<Loop>(screen, shared, items, leads, [&](const CellWork& work) {
            run_consumer<Loop, Epilogue, true>(screen, work, shared, warpgroup);
            Loop::fence_copies();  // The next item's copies overwrite what this thread has read.
          });
        });
  } else {
    __trap();
  }
}

template <typename Epilogue>
LoopKernel<Screen> cell_kernel() {
  return {cell_screen_kernel<HopperLoop, Epilogue>, cell_screen_kernel<PortableLoop, Epilogue>};
}

}  // namespace

void load_cell_screen_kernels(Runtime& runtime, MainLoop loop, size_t max_shared_bytes) {
  cell_kernel<CellSampleEpilogue>().load(runtime, loop, max_shared_bytes);
  cell_kernel<CandidateEpilogue<true>>().load(runtime, loop, max_shared_bytes);
}

void launch_cell_samples(const KernelQueue& queue, const Screen& screen) {
  cell_kernel<CellSampleEpilogue>().launch(queue, screen.shape, screen.slices, screen);
}

void launch_cell_candidates(const KernelQueue& queue, const Screen& screen) {
  cell_kernel<CandidateEpilogue<true>>().launch(queue, screen.shape, screen.slices, screen);
}

}  // namespace nearside::gpu
