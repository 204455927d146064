// A block holds up to four panels of queries and walks every `slices`-th tile. One warp copies tiles into a ring in
// shared memory; four warps a panel multiply and run the epilogue, out of step with the other panels' warps, so that
// the tensor cores stay busy.
#include "gpu/kernels/screen.hpp"

#include "gpu/kernels/screen_epilogues.cuh"

namespace nearside::gpu {
namespace {

constexpr uint32_t kBarrierSize = sizeof(uint64_t);
static_assert((2 * kMostStages + 1) * kBarrierSize <= kBarrierBytes);

/// One warp's place in the ring.
class Ring {
 public:
  __device__ Ring(const ScreenShape& shape, uint32_t shared)
      : shape_(shape), shared_(shared), barrier_(shared), rows_(shared + shape.ring_offset) {}

  __device__ Barrier panels_filled() const { return {shared_ + 2 * kMostStages * kBarrierSize}; }
  __device__ Barrier filled() const { return {barrier_}; }
  __device__ Barrier emptied() const { return {barrier_ + kMostStages * kBarrierSize}; }
  __device__ uint32_t parity() const { return parity_; }
  __device__ uint32_t rows() const { return rows_; }

  /// Where a panel's codes from `code` on are, while this stage holds the same codes of the rows.
  __device__ uint32_t panel(int number, int code) const {
    return (shape_.resident ? shared_ + code * kPanelQueries : rows_) + shape_.panel_offset +
           number * shape_.panel_bytes;
  }

  __device__ void advance() {
    barrier_ += kBarrierSize;
    rows_ += shape_.stage_bytes;
    if (barrier_ < shared_ + shape_.stages * kBarrierSize) return;
    barrier_ = shared_;
    rows_ = shared_ + shape_.ring_offset;
    parity_ ^= 1;
  }

 private:
  const ScreenShape& shape_;
  uint32_t shared_;
  uint32_t barrier_;
  uint32_t rows_;
  uint32_t parity_ = 0;
};

template <typename Loop, typename Epilogue>
__device__ void produce(const Screen& screen, Ring ring, int panels) {
  const ScreenShape& shape = screen.shape;
  const int width = screen.store.geometry.width;
  const size_t panel_bytes = screen.store.geometry.panel_bytes();
  const int8_t* queries = screen.queries.codes + size_t{blockIdx.x} * shape.panels * panel_bytes;
  if (shape.resident) {
    Loop::begin_fill(ring.panels_filled(), panels * panel_bytes);
    Loop::copy(ring.panel(0, 0), queries, panels * panel_bytes, ring.panels_filled());
    Loop::end_fill(ring.panels_filled());
  }
  const uint32_t turns = Epilogue::tile_count(screen);
  uintptr_t looked_up = 0;  // The lanes look up 32 tiles at once.
  for (uint32_t turn = blockIdx.y, lane = 0; turn < turns; turn += screen.slices, lane = (lane + 1) % kWarpSize) {
    if (const uint32_t own = turn + lane_id() * screen.slices; lane == 0 && own < turns) {
      looked_up = reinterpret_cast<uintptr_t>(screen.store.tiles[Epilogue::tile_at(screen, own)].codes);
    }
    const auto* codes = reinterpret_cast<const int8_t*>(__shfl_sync(kAllLanes, looked_up, static_cast<int>(lane)));
#pragma unroll 1
    for (int code = 0; code < width; code += shape.depth, ring.advance()) {
      const int depth = min(shape.depth, width - code);
      const uint32_t row_bytes = depth * kTileRows + (code + depth == width ? sizeof(TileTrailer) : 0);
      const int streamed = shape.resident ? 0 : panels;
      ring.emptied().wait(ring.parity() ^ 1);
      Loop::begin_fill(ring.filled(), row_bytes + streamed * depth * kPanelQueries);
      Loop::copy(ring.rows(), codes + code * kTileRows, row_bytes, ring.filled());
#pragma unroll 1
      for (int panel = 0; panel < streamed; ++panel) {
        Loop::copy(ring.panel(panel, code), queries + panel * panel_bytes + code * kPanelQueries, depth * kPanelQueries,
                   ring.filled());
      }
      Loop::end_fill(ring.filled());
    }
  }
  Loop::drain();
}

template <typename Loop, typename Epilogue, bool kMasked>
__device__ void consume(const Screen& screen, Ring ring, int panel) {
  const int width = screen.store.geometry.width;
  const uint32_t query = (blockIdx.x * screen.shape.panels + panel) * kPanelQueries +
                         warp_id() % kPanelWarps * kThreadQueries * kQueryGap + lane_id() / kGroupsPerTile;
  QueryWeights weights[kThreadQueries];
  const uint32_t* masks[kThreadQueries];
#pragma unroll
  for (int which = 0; which < kThreadQueries; ++which) {
    weights[which] = screen.queries.bounds[query + which * kQueryGap].weights;
    masks[which] = kMasked ? screen.queries.mask(query + which * kQueryGap) : nullptr;
  }
  Epilogue epilogue(screen, query);
  if (screen.shape.resident) ring.panels_filled().wait(0);

  Products products;
  for (uint32_t turn = blockIdx.y; turn < Epilogue::tile_count(screen); turn += screen.slices) {
    const uint32_t group = Epilogue::tile_at(screen, turn) * kGroupsPerTile + lane_id() % kGroupsPerTile;
    uint32_t allowed[kThreadQueries];
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      allowed[which] = masks[which] != nullptr ? __ldg(masks[which] + group) : ~0U;
    }
    int depth = 0;
    const auto multiply = [&](int code) {
      depth = min(screen.shape.depth, width - code);
      ring.filled().wait(ring.parity());
      Loop::multiply(products, ring.panel(panel, code), ring.rows(), depth / kStepBytes, code == 0);
    };
    multiply(0);
    epilogue.flush();
#pragma unroll 1
    for (int code = depth; code < width; code += depth) {
      const Barrier previous = ring.emptied();
      ring.advance();
      multiply(code);
      Loop::await_all_but_last();
      Loop::release(previous);
    }
    const GroupTrailer trailer(
        *static_cast<const TileTrailer*>(__cvta_shared_to_generic(ring.rows() + depth * kTileRows)));
    const PairBound bounds[kThreadQueries] = {{weights[0], trailer.bounds}, {weights[1], trailer.bounds}};
    const int penalty_weights[kThreadQueries] = {bounds[0].penalty_weight(), bounds[1].penalty_weight()};
    Loop::await_all(products);
    Loop::fence_copies();  // Or the next bulk copy could overtake this warp's loads of the trailer.
    Loop::release(ring.emptied());
    ring.advance();
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      Levels levels(products, which, trailer, penalty_weights[which]);
      if (kMasked) levels.keep_only(allowed[which]);
      epilogue.take(which, turn, group, allowed[which], bounds[which], levels);
    }
  }
  epilogue.flush();
}

template <typename Loop>
constexpr int kThreads = (Loop::kProducerWarps + most_panels(Loop::kLoop) * kPanelWarps) * kWarpSize;

template <typename Loop>
constexpr bool kCompiled =
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    true;
#else
    Loop::kLoop != MainLoop::hopper;
#endif

template <typename Loop, typename Epilogue, bool kMasked>
__global__ __launch_bounds__(kThreads<Loop>, 1) void screen_kernel(const __grid_constant__ Screen screen) {
  if constexpr (kCompiled<Loop>) {
    extern __shared__ __align__(128) int8_t shared[];
    const Ring ring(screen.shape, static_cast<uint32_t>(__cvta_generic_to_shared(shared)));
    const int panels_left = ceil_div(screen.queries.count, kPanelQueries) - blockIdx.x * screen.shape.panels;
    const int panels = min(screen.shape.panels, panels_left);
    if (threadIdx.x == 0) {
      ring.panels_filled().init(Loop::kFillArrivals);
      for (Ring each = ring; each.parity() == 0; each.advance()) {
        each.filled().init(Loop::kFillArrivals);
        each.emptied().init(panels * kPanelWarps * Loop::kReleaseArrivals);
      }
      Loop::fence_copies();
    }
    __syncthreads();
    // The shuffle tells the compiler that a warp agrees, so that addresses stay in uniform registers.
    const int warp = __shfl_sync(kAllLanes, warp_id(), 0);
    constexpr int kProducer = most_panels(Loop::kLoop) * kPanelWarps;
    if (warp >= kProducer) {
      Loop::become_producer();
      if (warp == kProducer) produce<Loop, Epilogue>(screen, ring, panels);
    } else if (warp / kPanelWarps < panels) {
      Loop::become_consumer();
      consume<Loop, Epilogue, kMasked>(screen, ring, warp / kPanelWarps);
    }
  } else {
    __trap();
  }
}

template <typename Epilogue>
auto kernel_for(MainLoop loop, bool masked) {
  if (loop == MainLoop::hopper) {
    return masked ? screen_kernel<HopperLoop, Epilogue, true> : screen_kernel<HopperLoop, Epilogue, false>;
  }
  return masked ? screen_kernel<PortableLoop, Epilogue, true> : screen_kernel<PortableLoop, Epilogue, false>;
}

template <typename Epilogue>
void launch_screen(const Queue& queue, const Screen& screen) {
  const ScreenShape& shape = screen.shape;
  const unsigned threads = shape.loop == MainLoop::hopper ? kThreads<HopperLoop> : kThreads<PortableLoop>;
  const unsigned blocks = ceil_div(screen.queries.count, shape.panels * kPanelQueries);
  queue.launch(kernel_for<Epilogue>(shape.loop, screen.queries.masked()),
               {blocks, screen.slices, threads, shape.shared_bytes()}, screen);
}

}  // namespace

bool has_hopper_loop() {
#ifdef NEARSIDE_HOPPER_LOOP
  return true;
#else
  return false;
#endif
}

void load_screen_kernels(Runtime& runtime, MainLoop loop, size_t most_shared_bytes) {
  for (const bool masked : {false, true}) {
    runtime.load_kernel(reinterpret_cast<const void*>(kernel_for<SampleEpilogue>(loop, masked)), most_shared_bytes);
    runtime.load_kernel(reinterpret_cast<const void*>(kernel_for<CandidateEpilogue>(loop, masked)), most_shared_bytes);
  }
}

void launch_screen_samples(const Queue& queue, const Screen& screen) { launch_screen<SampleEpilogue>(queue, screen); }

void launch_screen_candidates(const Queue& queue, const Screen& screen) {
  launch_screen<CandidateEpilogue>(queue, screen);
}

}  // namespace nearside::gpu
