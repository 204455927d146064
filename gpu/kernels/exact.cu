#include "gpu/kernels/exact.hpp"

#include "gpu/kernels/best_keys.cuh"
#include "gpu/kernels/distance.cuh"

namespace nearside::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kOctets = kThreads / kOctetLanes;

/// The queries that a block scans together. The last team repeats a query, and ignores the repeats.
template <int kSize>
struct Team {
  uint32_t first;
  uint32_t count;
  const uint32_t* listed;

  __device__ uint32_t query(uint32_t member) const { return Numbers{listed}[first + min(member, count - 1)]; }
};

/// Lane m of each octet offers the keys of member m.
template <int kSize>
__device__ void scan_slice(const ExactScan& scan, const Team<kSize>& team, uint32_t slice, uint32_t slices,
                           BestKeys::State* states) {
  constexpr int kRows = kSize == 1 ? 4 : 2;
  const StoreView& store = scan.rerank.store;
  const QueryView& queries = scan.rerank.queries;
  const int pitch = store.geometry.pitch;
  const float* vectors[kSize];
#pragma unroll
  for (int m = 0; m < kSize; ++m) vectors[m] = queries.vectors + size_t{team.query(m)} * pitch;
  const uint32_t member = lane_id() % kOctetLanes;
  const bool offers = member < team.count && queries.bounds[team.query(member)].kind != QueryKind::not_finite;
  const uint32_t* mask = queries.mask(team.query(member));
  BestKeys own(scan.keys, states[member % kSize], member % kSize);

  uint32_t unchecked = 0;
  for (uint32_t tile = slice; tile < store.tile_count(); tile += slices) {
    if (unchecked == kExactBurst) {
      __syncthreads();
      if (__syncthreads_or(!own.has_room(kExactBurst))) {
        for (uint32_t m = 0; m < team.count; ++m) BestKeys(scan.keys, states[m], m).make_room(kExactBurst);
      }
      unchecked = 0;
    }
    unchecked += kTileRows;
    const float* base = store.tiles[tile].rows;
    const uint32_t valid = min(store.rows - tile * kTileRows, uint32_t{kTileRows});
#pragma unroll 1
    for (uint32_t first = threadIdx.x / kOctetLanes * kRows; first < kTileRows; first += kOctets * kRows) {
      const float* rows[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) rows[r] = base + size_t{min(first + r, valid - 1)} * pitch;
      float distances[kRows][kSize];
      octet_distances<kSize == 1 ? 4 : 1>(store.metric, rows, vectors, pitch, distances);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        float distance = distances[r][0];
#pragma unroll
        for (int m = 1; m < kSize; ++m) distance = member == m ? distances[r][m] : distance;
        const uint32_t position = tile * kTileRows + first + r;
        const Key key = make_key(store.metric, distance, position);
        if (!offers || first + r >= valid || key > own.limit()) continue;
        if (mask == nullptr || (mask[position / kGroupRows] >> position % kGroupRows & 1) != 0) own.offer(key);
      }
    }
  }
}

template <int kSize>
__global__ __launch_bounds__(kThreads, 2) void exact_scan_kernel(const __grid_constant__ ExactScan scan) {
  await_previous_kernel();
  __shared__ BestKeys::State states[kSize];
  const uint32_t count = scan.only.count != nullptr ? *scan.only.count : scan.rerank.queries.count;
  if (count == 0) return;
  const uint32_t teams = ceil_div(count, kSize);
  const uint32_t slices = max(1U, min(gridDim.x / teams, scan.most_slices));
  for (uint32_t item = blockIdx.x; item < teams * slices; item += gridDim.x) {
    const uint32_t first = item % teams * kSize;
    const Team<kSize> team{first, min(count - first, uint32_t{kSize}), scan.only.numbers};
    for (uint32_t m = 0; m < kSize; ++m) BestKeys(scan.keys, states[m], m).reset();
    scan_slice(scan, team, item / teams, slices, states);
    for (uint32_t m = 0; m < team.count; ++m) {
      BestKeys best(scan.keys, states[m], m);
      if (best.merge(scan.handover, first + m, slices)) {
        best.write(scan.rerank.results, scan.rerank.store.metric, team.query(m));
      }
    }
  }
}

}  // namespace

void launch_exact_scan(const Queue& queue, const ExactScan& scan) {
  queue.follow(scan.keys.lists == 1 ? exact_scan_kernel<1> : exact_scan_kernel<kExactTeam>,
               {scan.blocks, 1, kThreads, scan.keys.shared_bytes()}, scan);
}

}  // namespace nearside::gpu
