#pragma once

#include "gpu/kernels/best_keys.cuh"
#include "gpu/kernels/distance.cuh"
#include "gpu/kernels/rerank.hpp"

namespace nearside::gpu {

/// Gathers the rows that survive a screen and scores them in float32, a block at a time, into a BestKeys.
class Rescorer {
 public:
  /// In shared memory.
  struct State {
    uint32_t waiting;
    uint32_t positions[kRescoreBurst];
  };

  /// A barrier must follow before the first offer.
  __device__ Rescorer(const StoreView& store, const float* query, BestKeys& best, State& state)
      : store_(store), query_(query), best_(best), state_(state) {
    if (threadIdx.x == 0) state_.waiting = 0;
  }

  __device__ uint32_t scored() const { return scored_; }

  /// Every thread offers some rows of one group, a bit a row, or none.
  __device__ void offer(uint32_t group, uint32_t rows) {
    bool more = true;
    while (more) {
      bool full = false;
      if (rows != 0) {
        uint32_t slot = atomicAdd(&state_.waiting, __popc(rows));
        for (; rows != 0 && slot < kRescoreBurst; rows &= rows - 1) {
          state_.positions[slot++] = group * kGroupRows + __ffs(static_cast<int>(rows)) - 1;
        }
        full = rows != 0;
      }
      more = __syncthreads_or(full) != 0;
      if (more) flush();
    }
  }

  /// Scores what is waiting.
  __device__ void flush() {
    constexpr int kRows = 2;
    const uint32_t count = min(state_.waiting, kRescoreBurst);
    best_.make_room(count);
    const uint32_t octet = lane_id() / kOctetLanes;
    constexpr uint32_t kWarpRows = kRows * kWarpSize / kOctetLanes;
    for (uint32_t first = warp_id() * kWarpRows; first < count; first += blockDim.x / kWarpSize * kWarpRows) {
      uint32_t positions[kRows];
      const float* rows[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        positions[r] = state_.positions[min(first + octet * kRows + r, count - 1)];
        rows[r] = store_.row(positions[r]);
      }
      float distances[kRows][1];
      octet_distances<4>(store_.metric, rows, {query_}, store_.geometry.pitch, distances);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (lane_id() % kOctetLanes == r && first + octet * kRows + r < count) {
          best_.offer(make_key(store_.metric, distances[r][0], positions[r]));
        }
      }
    }
    scored_ += count;
    if (threadIdx.x == 0) state_.waiting = 0;
    __syncthreads();
  }

 private:
  const StoreView& store_;
  const float* query_;
  BestKeys& best_;
  State& state_;
  uint32_t scored_ = 0;
};

__device__ inline void add_to(uint64_t* counters, DeviceCounter counter, uint32_t amount) {
  if (threadIdx.x == 0 && amount > 0) atomicAdd(reinterpret_cast<unsigned long long*>(counters + counter), amount);
}

}  // namespace nearside::gpu
