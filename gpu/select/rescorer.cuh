#pragma once

#include "gpu/device/distance.cuh"
#include "gpu/select/best_keys.cuh"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

/// An octet prefetches a long row into L2, since scoring loads only a part at a time. Skipped if the grid's
/// `rows_at_once` rows would overflow L2.
__device__ inline void prefetch_row(const void* row, uint32_t bytes, uint32_t rows_at_once) {
  if (uint64_t{bytes} * rows_at_once > uint64_t{48} << 20) return;
  constexpr uint32_t kLine = 128;
  constexpr uint32_t kFirstPart = 512;
  for (uint32_t at = kFirstPart + lane_id() % kOctetLanes * kLine; at < bytes; at += kOctetLanes * kLine) {
    prefetch_to_l2(static_cast<const char*>(row) + at);
  }
}

/// Scorer for a Rescorer whose row numbers are the slots of a store.
struct StoreScorer {
  const StoreView& store;
  const float* query;

  __device__ StoreScorer(const SearchContext& context, uint32_t number)
      : store(context.store), query(context.queries.vectors + size_t{number} * context.store.geometry.pitch) {}

  template <int kRows>
  __device__ void score(const uint32_t (&slots)[kRows], Key (&keys)[kRows], uint32_t rows_at_once = ~0U) const {
    const float* rows[kRows];
    uint32_t order[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      rows[r] = store.row(slots[r]);
      order[r] = store.key(slots[r]);
      prefetch_row(rows[r], store.geometry.row_bytes(), rows_at_once);
    }
    float distances[kRows][1];
    octet_distances<4>(store.metric, rows, {query}, store.geometry.pitch, distances);
#pragma unroll
    for (int r = 0; r < kRows; ++r) keys[r] = make_key(store.metric, distances[r][0], order[r]);
  }
};

/// In shared memory.
struct RescorerState {
  uint32_t waiting;
  uint32_t numbers[kRescoreBurst];
};

/// Gathers the rows that survive a screen and scores them in float32, a block at a time, into a BestKeys. Each octet
/// asks the scorer for the keys of its own rows.
template <typename Scorer>
class Rescorer {
 public:
  /// A barrier must follow before the first offer.
  __device__ Rescorer(const Scorer& scorer, BestKeys& best, RescorerState& state)
      : scorer_(scorer), best_(best), state_(state) {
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
          state_.numbers[slot++] = group * kGroupRows + __ffs(static_cast<int>(rows)) - 1;
        }
        full = rows != 0;
      }
      more = __syncthreads_or(full) != 0;
      if (more) flush();
    }
  }

  /// Scores what is waiting.
  __device__ void flush() {
    const uint32_t count = min(state_.waiting, kRescoreBurst);
    best_.make_room(count);
    if (!score_by_threads(count)) score_by_octets(count);
    scored_ += count;
    if (threadIdx.x == 0) state_.waiting = 0;
    __syncthreads();
  }

 private:
  /// Short rows would leave lanes of an octet idle, so a scorer may take them a thread each.
  __device__ bool score_by_threads(uint32_t count) {
    if constexpr (requires { scorer_.score_short(0U); }) {
      if (!scorer_.has_short_rows()) return false;
      for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) best_.offer(scorer_.score_short(state_.numbers[i]));
      return true;
    } else {
      return false;
    }
  }

  __device__ void score_by_octets(uint32_t count) {
    constexpr int kRows = 2;
    const uint32_t octet = lane_id() / kOctetLanes;
    constexpr uint32_t kWarpRows = kRows * kWarpSize / kOctetLanes;
    for (uint32_t first = warp_id() * kWarpRows; first < count; first += blockDim.x / kWarpSize * kWarpRows) {
      uint32_t numbers[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) numbers[r] = state_.numbers[min(first + octet * kRows + r, count - 1)];
      Key keys[kRows];
      scorer_.score(numbers, keys, gridDim.x * gridDim.y * min(count, blockDim.x / kWarpSize * kWarpRows));
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (lane_id() % kOctetLanes == r && first + octet * kRows + r < count) best_.offer(keys[r]);
      }
    }
  }

  Scorer scorer_;
  BestKeys& best_;
  RescorerState& state_;
  uint32_t scored_ = 0;
};

__device__ inline void add_now(uint64_t* counters, DeviceCounter counter, uint32_t amount) {
  if (amount > 0 && counters != nullptr) atomicAdd(reinterpret_cast<unsigned long long*>(counters + counter), amount);
}

/// Adds `amount` to a statistics counter, once per block.
__device__ inline void add_to(uint64_t* counters, DeviceCounter counter, uint32_t amount) {
  if (threadIdx.x == 0) add_now(counters, counter, amount);
}

}  // namespace nearside::gpu
