// What the kernels that are built on screen_block.cuh share: how a grid divides the work, and how it is launched.
#pragma once

#include "gpu/screen/screen_block.cuh"

namespace nearside::gpu {

/// A block takes some query tiles and every `slices`-th row tile. Other kinds of work redefine what differs.
struct SliceWork {
  const Screen& screen;

  __device__ uint32_t first_query() const { return blockIdx.x * screen.shape.query_tiles * kQueryTileSize; }
  __device__ int query_tiles() const {
    return min(screen.shape.query_tiles,
               static_cast<int>(ceil_div(screen.queries.count - first_query(), kQueryTileSize)));
  }
  __device__ int warpgroups() const { return 1; }
  __device__ bool has(uint32_t query) const { return query < screen.queries.count; }
  __device__ const QueryBounds& bounds(uint32_t query) const { return screen.queries.bounds[query]; }
  __device__ const uint32_t* mask(uint32_t query) const { return screen.queries.mask(query); }

  __device__ uint32_t first_turn() const { return blockIdx.y; }
  __device__ uint32_t step() const { return screen.slices; }
  __device__ uint32_t end_turn() const { return screen.store.tile_count(); }
  __device__ uint32_t tile_at(uint32_t turn) const { return turn; }
  __device__ bool read_once() const { return false; }

  static unsigned query_blocks(const Screen& screen) {
    return ceil_div(screen.queries.count, screen.shape.query_tiles * kQueryTileSize);
  }
};

/// The body of a kernel whose blocks have one piece of work each.
template <typename Loop, typename Epilogue, bool kMasked, int kMaxSteps = max_fixed_steps(Loop::kLoop), typename Work>
__device__ void run_block(const Work& work) {
  if constexpr (kCompiled<Loop>) {
    extern __shared__ __align__(128) int8_t memory[];
    const Screen& screen = work.screen;
    const uint32_t shared = uniform(static_cast<uint32_t>(__cvta_generic_to_shared(memory)));
    if (threadIdx.x == 0) init_barriers<Loop>(Ring(screen.shape, shared), work.query_tiles());
    __syncthreads();
    await_previous_kernel();
    take_role<Loop>(
        [&](int warp) { run_producer<Loop, kMaxSteps>(screen, work, shared, warp); },
        [&](int warpgroup) { run_consumer<Loop, Epilogue, kMasked, kMaxSteps>(screen, work, shared, warpgroup); });
  } else {
    __trap();
  }
}

/// A kernel as it is compiled for each main loop.
template <typename Arguments>
struct LoopKernel {
  void (*hopper)(Arguments);
  void (*portable)(Arguments);

  void load(Runtime& runtime, MainLoop loop, size_t max_shared_bytes) const {
    runtime.load_kernel(reinterpret_cast<const void*>(loop == MainLoop::hopper ? hopper : portable), max_shared_bytes);
  }

  void launch(const KernelQueue& queue, const ScreenShape& shape, dim3 blocks, const Arguments& arguments) const {
    const bool is_hopper = shape.loop == MainLoop::hopper;
    const unsigned threads = is_hopper ? kThreads<HopperLoop> : kThreads<PortableLoop>;
    queue.launch_dependent(is_hopper ? hopper : portable, {blocks.x, blocks.y, threads, shape.shared_bytes()},
                           arguments);
  }
};

}  // namespace nearside::gpu
