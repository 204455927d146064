#include "gpu/exact/exact.hpp"

#include "gpu/exact/team_scan.cuh"

namespace nearside::gpu {
namespace {

template <int kSize>
__global__ __launch_bounds__(kScanThreads, 2) void exact_scan_kernel(const __grid_constant__ ExactScan scan) {
  await_previous_kernel();
  const uint32_t count = scan.only.count != nullptr ? *scan.only.count : scan.context.queries.count;
  if (count > 0) scan_by_teams<kSize>(scan, count, gridDim.x);
}

}  // namespace

void launch_exact_scan(const KernelQueue& queue, const ExactScan& scan) {
  queue.launch_dependent(scan.keys.lists == 1 ? exact_scan_kernel<1> : exact_scan_kernel<kExactTeam>,
                         {scan.blocks, 1, kScanThreads, scan.keys.shared_bytes()}, scan);
}

}  // namespace nearside::gpu
