// The screen of a store with no cells.
#include "gpu/screen/screen.hpp"

#include "gpu/screen/screen_kernel.cuh"

namespace nearside::gpu {
namespace {

template <bool kSampling>
struct ScreenWork : SliceWork {
  __device__ int warpgroups() const { return screen.shape.warpgroups; }
  __device__ uint32_t end_turn() const { return kSampling ? screen.samples.tiles : screen.store.tile_count(); }
  __device__ uint32_t tile_at(uint32_t turn) const {
    return kSampling ? sampled_tile(turn, screen.samples.stride) : turn;
  }
  __device__ bool read_once() const { return gridDim.x == 1 && end_turn() == screen.store.tile_count(); }
};

template <typename Loop, typename Epilogue, bool kMasked>
__global__ __launch_bounds__(kThreads<Loop>, 1) void screen_kernel(const __grid_constant__ Screen screen) {
  run_block<Loop, Epilogue, kMasked>(ScreenWork<Epilogue::kSampling>{{screen}});
}

template <typename Epilogue>
LoopKernel<Screen> kernel_for(bool masked) {
  if (masked) return {screen_kernel<HopperLoop, Epilogue, true>, screen_kernel<PortableLoop, Epilogue, true>};
  return {screen_kernel<HopperLoop, Epilogue, false>, screen_kernel<PortableLoop, Epilogue, false>};
}

template <typename Epilogue>
void launch_screen(const KernelQueue& queue, const Screen& screen) {
  kernel_for<Epilogue>(screen.queries.masked())
      .launch(queue, screen.shape, {SliceWork::query_blocks(screen), screen.slices}, screen);
}

}  // namespace

void load_screen_kernels(Runtime& runtime, MainLoop loop, size_t max_shared_bytes) {
  for (const bool masked : {false, true}) {
    kernel_for<SampleEpilogue>(masked).load(runtime, loop, max_shared_bytes);
    kernel_for<CandidateEpilogue<false>>(masked).load(runtime, loop, max_shared_bytes);
  }
}

void launch_screen_samples(const KernelQueue& queue, const Screen& screen) {
  launch_screen<SampleEpilogue>(queue, screen);
}

void launch_screen_candidates(const KernelQueue& queue, const Screen& screen) {
  launch_screen<CandidateEpilogue<false>>(queue, screen);
}

}  // namespace nearside::gpu
