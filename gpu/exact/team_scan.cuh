// The exact scan for a few queries at a time, which read each row from memory together.
#pragma once

#include "gpu/device/distance.cuh"
#include "gpu/exact/exact.hpp"
#include "gpu/select/best_keys.cuh"

namespace nearside::gpu {

inline constexpr int kScanThreads = 256;
inline constexpr int kScanOctets = kScanThreads / kOctetLanes;

/// The queries that a block scans together, in one slice of the rows. The last team repeats a query, and ignores the
/// repeats.
template <int kSize>
struct Team {
  uint32_t first;
  uint32_t count;
  const uint32_t* listed;
  uint32_t slice;
  uint32_t slices;
  BestKeys::State* states;

  __device__ BestKeys best(const ExactScan& scan, uint32_t member) const { return {scan.keys, states[member], member}; }
  __device__ uint32_t query(uint32_t member) const {
    const uint32_t i = first + min(member, count - 1);
    return listed != nullptr ? listed[i] : i;
  }
};

/// Calls visit(tile) for the tiles of a slice, and sees that each list has room for one more.
template <int kSize, typename Visit>
__device__ void for_each_tile(const ExactScan& scan, const Team<kSize>& team, Visit visit) {
  uint32_t unchecked = 0;
  for (uint32_t tile = team.slice; tile < scan.context.store.tile_count(); tile += team.slices) {
    if (unchecked == kExactBurst) {
      __syncthreads();
      if (__syncthreads_or(!team.best(scan, lane_id() % kSize).has_room(kExactBurst))) {
        for (uint32_t m = 0; m < team.count; ++m) team.best(scan, m).make_room(kExactBurst);
      }
      unchecked = 0;
    }
    unchecked += kTileRows;
    visit(tile);
  }
}

/// One thread's handle on the top-k list of one query of a team.
class Member {
 public:
  template <int kSize>
  __device__ Member(const ExactScan& scan, const Team<kSize>& team, uint32_t number)
      : best_(team.best(scan, number % kSize)),
        mask_(scan.context.queries.mask(team.query(number))),
        rows_(number < team.count && scan.context.queries.bounds[team.query(number)].kind != QueryKind::not_finite
                  ? scan.context.store.rows
                  : 0) {}

  template <int kRows>
  __device__ bool may_want(Metric metric, const float (&distances)[kRows]) const {
    const float limit = cost_of(best_.limit());  // NaN until there is one.
    bool wanted = false;
#pragma unroll
    for (const float distance : distances) wanted |= !((metric == Metric::l2 ? distance : -distance) > limit);
    return wanted;
  }

  __device__ void offer(const StoreView& store, float distance, uint32_t slot) {
    const Key least = make_key(store.metric, distance, 0);
    if (slot >= rows_ || least > best_.limit()) return;
    if (mask_ == nullptr || (mask_[slot / kGroupRows] >> slot % kGroupRows & 1) != 0)
      best_.offer(least | store.key(slot));
  }

 private:
  BestKeys best_;
  const uint32_t* mask_;
  uint32_t rows_;  ///< Rows it may return: 0 for a padding or non-finite query.
};

/// Lane m of each octet offers the keys of member m.
template <int kSize>
__device__ void scan_by_octets(const ExactScan& scan, const Team<kSize>& team) {
  constexpr int kRows = kSize == 1 ? 4 : 2;
  const StoreView& store = scan.context.store;
  const int pitch = store.geometry.pitch;
  const float* vectors[kSize];
#pragma unroll
  for (int m = 0; m < kSize; ++m) vectors[m] = scan.context.queries.vectors + size_t{team.query(m)} * pitch;
  const uint32_t number = lane_id() % kOctetLanes;
  Member member(scan, team, number);
  for_each_tile(scan, team, [&](uint32_t tile) {
    const float* base = store.tiles[tile].rows;
    const uint32_t valid = min(store.rows - tile * kTileRows, uint32_t{kTileRows});
#pragma unroll 1
    for (uint32_t first = threadIdx.x / kOctetLanes * kRows; first < kTileRows; first += kScanOctets * kRows) {
      const float* rows[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) rows[r] = base + size_t{min(first + r, valid - 1)} * pitch;
      float distances[kRows][kSize];
      octet_distances<kSize == 1 ? 4 : 1>(store.metric, rows, vectors, pitch, distances);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        float distance = distances[r][0];
#pragma unroll
        for (int m = 1; m < kSize; ++m) distance = number == m ? distances[r][m] : distance;
        member.offer(store, distance, tile * kTileRows + first + r);
      }
    }
  });
}

/// Rows of one float4 would leave seven lanes of an octet idle. So a warp takes a member, and a lane whole rows.
template <int kSize>
__device__ void scan_by_lanes(const ExactScan& scan, const Team<kSize>& team) {
  static_assert(kSize == kScanThreads / kWarpSize);
  constexpr int kRows = kTileRows / kWarpSize;
  const StoreView& store = scan.context.store;
  const float4 query = query_values(scan.context.queries.vectors + size_t{team.query(warp_id())} * 4, 0);
  Member member(scan, team, warp_id());
  float4 rows[kRows];
  const auto rows_of = [&](uint32_t tile) { return store.tiles[min(tile, store.tile_count() - 1)].rows; };
  const float* next = nullptr;
  const auto load = [&](uint32_t tile) {  // Prefetches rows one tile ahead, and their address two.
    const auto* base = reinterpret_cast<const float4*>(tile == team.slice ? rows_of(tile) : next);
    next = rows_of(tile + team.slices);
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      rows[r] = __ldg(base + min(r * kWarpSize + lane_id(), store.rows - tile * kTileRows - 1));
  };
  if (team.slice < store.tile_count()) load(team.slice);
  for_each_tile(scan, team, [&](uint32_t tile) {
    float distances[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) distances[r] = short_distance(store.metric, query, rows[r]);
    if (tile + team.slices < store.tile_count()) load(tile + team.slices);
    if (!member.may_want(store.metric, distances)) return;
#pragma unroll
    for (int r = 0; r < kRows; ++r) member.offer(store, distances[r], tile * kTileRows + r * kWarpSize + lane_id());
  });
}

/// With the block. The first zero query answers for them all.
__device__ inline void write_results(const ExactScan& scan, BestKeys& best, uint32_t query) {
  const SearchContext& context = scan.context;
  best.write(context.results, context.store.metric, query);
  if (context.queries.bounds[query].kind != QueryKind::zero || context.queries.masks != nullptr ||
      scan.only.count == nullptr)
    return;
  for (uint32_t i = 1 + warp_id(); i < *scan.only.zero_count; i += blockDim.x / kWarpSize)
    best.write_again(context.results, context.store.metric, scan.only.zeros[i]);
}

/// With the first `blocks` blocks, for `count` queries.
template <int kSize>
__device__ void scan_by_teams(const ExactScan& scan, uint32_t count, uint32_t blocks) {
  __shared__ BestKeys::State states[kSize];
  const uint32_t teams = ceil_div(count, kSize);
  const uint32_t slices = max(1U, min(blocks / teams, scan.max_slices));
  for (uint32_t item = blockIdx.x; item < teams * slices && blockIdx.x < blocks; item += blocks) {
    const uint32_t first = item % teams * kSize;
    const Team<kSize> team{first, min(count - first, uint32_t{kSize}), scan.only.numbers, item / teams, slices, states};
    for (uint32_t m = 0; m < kSize; ++m) team.best(scan, m).reset();
    if constexpr (kSize > 1) {
      scan.context.store.geometry.pitch == 4 ? scan_by_lanes(scan, team) : scan_by_octets(scan, team);
    } else {
      scan_by_octets(scan, team);
    }
    for (uint32_t m = 0; m < team.count; ++m) {
      BestKeys best = team.best(scan, m);
      if (best.merge(scan.merge_buffer, first + m, slices)) write_results(scan, best, team.query(m));
    }
  }
}

}  // namespace nearside::gpu
