#include "gpu/screen/prepare.hpp"

#include "gpu/device/read_row.cuh"
#include "gpu/screen/query_coder.cuh"

namespace nearside::gpu {
namespace {

constexpr unsigned kWarps = 4;
constexpr uint32_t kMaxLowLatencyQueries = 2048;

NEARSIDE_ANYWHERE uint32_t padded_count(const QueryView& queries) {
  return queries.codes != nullptr ? round_up(queries.count, kQueryTileSize) : queries.count;
}

/// Small batches favour registers, for latency; large ones (`kMany`) favour occupancy.
template <bool kMany>
__global__ __launch_bounds__(kWarps* kWarpSize, kMany ? 8 : 4) void prepare_queries_kernel(Prepare prepare) {
  __shared__ __align__(16) float segments[kWarps][kSegmentFloats];
  admit_next_kernel();
  for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < prepare.counter_count; i += gridDim.x * blockDim.x) {
    prepare.counters[i] = 0;
  }
  const QueryView& queries = prepare.queries;
  const Geometry& geometry = prepare.store.geometry;
  const uint32_t query = blockIdx.x * kWarps + warp_id();
  if (query >= padded_count(queries)) return;

  float* vector = queries.vectors + size_t{query} * geometry.pitch;
  const bool finite = query < queries.count && read_row<!kMany>(prepare.source, query, vector, geometry.pitch);
  QueryBounds bounds = queries.codes != nullptr
                           ? code_or_clear(prepare.store, vector, finite, queries.codes, query, segments[warp_id()])
                           : unscreened(finite ? QueryKind::ordinary : QueryKind::not_finite);
  if (finite && prepare.store.metric == Metric::inner_product) {
    bool zero = true;
    for (int i = lane_id(); zero && i < geometry.dim; i += kWarpSize) zero = vector[i] == 0;
    if (__all_sync(kAllLanes, zero)) bounds.kind = QueryKind::zero;
  }
  if (lane_id() == 0) queries.bounds[query] = bounds;
}

// CUDA reports sm_90a and PTX compiled for sm_90 alike, so a kernel that never runs tells them apart by its launch
// bounds. Every kernel file is built for the same architectures, so the answer holds for all.
constexpr int kHopperMark = 64;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kBuildMark = kHopperMark;
#else
constexpr int kBuildMark = 32;
#endif
__global__ __launch_bounds__(kBuildMark) void build_mark_kernel() {}

}  // namespace

void launch_prepare_queries(const KernelQueue& queue, const Prepare& prepare) {
  const LaunchShape shape{ceil_div(padded_count(prepare.queries), kWarps), 1, kWarps * kWarpSize, 0};
  queue.launch(
      prepare.queries.count > kMaxLowLatencyQueries ? prepare_queries_kernel<true> : prepare_queries_kernel<false>,
      shape, prepare);
}

LoadedCode load_first_kernels(Runtime& runtime) {
  runtime.load_kernel(reinterpret_cast<const void*>(prepare_queries_kernel<false>), 0);
  const LoadedKernel mark = runtime.load_kernel(reinterpret_cast<const void*>(build_mark_kernel), 0);
  return {.hopper_loop = mark.max_threads == kHopperMark, .early_launch = mark.ptx_architecture >= 90};
}

}  // namespace nearside::gpu
