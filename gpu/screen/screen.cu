// The screen of a store with no cells. A block takes some query tiles and every `slices`-th row tile.
#include "gpu/screen/screen.hpp"

#include "gpu/screen/screen_block.cuh"

namespace nearside::gpu {
namespace {

template <bool kSampling>
struct SliceWork {
  const Screen& screen;

  __device__ uint32_t first_query() const { return blockIdx.x * screen.shape.query_tiles * kQueryTileSize; }
  __device__ int query_tiles() const {
    return min(screen.shape.query_tiles,
               static_cast<int>(ceil_div(screen.queries.count - first_query(), kQueryTileSize)));
  }
  __device__ int warpgroups() const { return screen.shape.warpgroups; }
  __device__ bool has(uint32_t query) const { return query < screen.queries.count; }
  __device__ const QueryBounds& bounds(uint32_t query) const { return screen.queries.bounds[query]; }
  __device__ const uint32_t* mask(uint32_t query) const { return screen.queries.mask(query); }

  __device__ uint32_t first_turn() const { return blockIdx.y; }
  __device__ uint32_t step() const { return screen.slices; }
  __device__ uint32_t end_turn() const { return kSampling ? screen.samples.tiles : screen.store.tile_count(); }
  __device__ uint32_t tile_at(uint32_t turn) const {
    return kSampling ? sampled_tile(turn, screen.samples.stride) : turn;
  }
  __device__ bool read_once() const { return gridDim.x == 1 && end_turn() == screen.store.tile_count(); }
};

template <typename Loop, typename Epilogue, bool kMasked>
__global__ __launch_bounds__(kThreads<Loop>, 1) void screen_kernel(const __grid_constant__ Screen screen) {
  if constexpr (kCompiled<Loop>) {
    extern __shared__ __align__(128) int8_t memory[];
    const uint32_t shared = uniform(static_cast<uint32_t>(__cvta_generic_to_shared(memory)));
    const SliceWork<Epilogue::kSampling> work{screen};
    if (threadIdx.x == 0) init_barriers<Loop>(Ring(screen.shape, shared), work.query_tiles());
    __syncthreads();
    await_previous_kernel();
    take_role<Loop>([&](int warp) { run_producer<Loop>(screen, work, shared, warp); },
                    [&](int warpgroup) { run_consumer<Loop, Epilogue, kMasked>(screen, work, shared, warpgroup); });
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
void launch_screen(const KernelQueue& queue, const Screen& screen) {
  const ScreenShape& shape = screen.shape;
  const unsigned threads = shape.loop == MainLoop::hopper ? kThreads<HopperLoop> : kThreads<PortableLoop>;
  const unsigned blocks = ceil_div(screen.queries.count, shape.query_tiles * kQueryTileSize);
  queue.launch_dependent(kernel_for<Epilogue>(shape.loop, screen.queries.masked()),
                         {blocks, screen.slices, threads, shape.shared_bytes()}, screen);
}

}  // namespace

void load_screen_kernels(Runtime& runtime, MainLoop loop, size_t max_shared_bytes) {
  for (const bool masked : {false, true}) {
    runtime.load_kernel(reinterpret_cast<const void*>(kernel_for<SampleEpilogue>(loop, masked)), max_shared_bytes);
    runtime.load_kernel(reinterpret_cast<const void*>(kernel_for<CandidateEpilogue<false>>(loop, masked)),
                        max_shared_bytes);
  }
}

void launch_screen_samples(const KernelQueue& queue, const Screen& screen) {
  launch_screen<SampleEpilogue>(queue, screen);
}

void launch_screen_candidates(const KernelQueue& queue, const Screen& screen) {
  launch_screen<CandidateEpilogue<false>>(queue, screen);
}

}  // namespace nearside::gpu
