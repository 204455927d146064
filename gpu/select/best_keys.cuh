#pragma once

#include <cuda/atomic>

#include "gpu/select/key_space.hpp"
#include "gpu/select/select.cuh"

namespace nearside::gpu {

/// Writes the columns `first`, `first + step`, ... of a query's results, from `count` sorted keys.
__device__ inline void write_keys(const ResultView& results, Metric metric, uint32_t query, uint32_t first,
                                  uint32_t step, const Key* keys, uint32_t count) {
  const auto fill = [&](const auto& columns, auto value) {
    if (columns.data == nullptr) return;
    for (size_t i = first; i < columns.count; i += step) {
      columns.data[size_t{query} * columns.count + i] = value(i < count ? keys[i] : kNoKey);
    }
  };
  fill(results.distances, [&](Key key) { return distance_of(metric, key); });
  fill(results.labels, [&](Key key) -> int64_t {
    if (key == kNoKey) return -1;
    return results.naming(position_of(key));
  });
}

/// With the block, a key of this `cost` that at least `rank` of some keys do not exceed, and few more than that. At
/// least `rank` of them must cost no more.
template <typename Keys>
__device__ Key ceiling_among_ties(uint32_t cost, uint32_t count, uint32_t rank, Keys key) {
  return Key{cost} << 32 | block_ceiling(count, rank, [&](uint32_t i) {
           const Key own = key(i);
           return own >> 32 < cost ? 0 : own >> 32 == cost ? position_of(own) : ~0U;
         });
}

/// The k least keys that a block has seen for one query. All but offer() and limit() are called by the whole block.
class BestKeys {
 public:
  /// In shared memory.
  struct State {
    Key limit;
    uint32_t count;
  };

  __device__ BestKeys(const KeySpace& space, State& state, uint32_t list = 0)
      : state_(state), k_(space.k), capacity_(space.capacity) {
    extern __shared__ Key shared_keys[];
    const size_t block = size_t{blockIdx.y} * gridDim.x + blockIdx.x;
    keys_ = (space.in_shared() ? shared_keys : space.scratch + block * space.lists * capacity_) + list * capacity_;
  }

  /// Starts empty, knowing that no key above `limit` is among the k least.
  __device__ void reset(Key limit = kNoKey) {
    __syncthreads();
    if (threadIdx.x == 0) state_ = {limit, 0};
    __syncthreads();
  }

  /// At least the k-th least key, and of the same cost just after prune(); kNoKey until k keys were seen.
  __device__ Key limit() const { return state_.limit; }

  __device__ void offer(Key key) {
    if (key <= state_.limit) keys_[atomicAdd(&state_.count, 1)] = key;
  }

  __device__ bool has_room(uint32_t offers) const { return state_.count + size_t{offers} <= capacity_; }

  __device__ void make_room(uint32_t offers) {
    if (settled_count() + size_t{offers} > capacity_) prune();
  }

  /// Keeps the k least.
  __device__ void prune() {
    const auto held = [&](uint32_t i) { return keys_[i]; };
    uint32_t count = settled_count();
    const auto narrow = [&](auto limit) {
      if (count <= kFewKeys || k_ > kMaxWarpRank) return;
      keep_within(limit(), count);
      count = settled_count();
    };
    narrow([&] { return likely_limit(count, held); });
    narrow([&] { return ceiling_among_ties(state_.limit >> 32, count, k_, held); });
    if (count < k_) return;
    if (count <= kFewKeys) return sort_few(count);
    keep_within(block_select(count, k_, held), count);
  }

  /// Writes the keys to `merge_buffer`. True in the last of the query's `slices` blocks, which then holds the top k.
  __device__ bool merge(const MergeBuffer& merge_buffer, uint32_t query, uint32_t slices) {
    if (slices == 1) return true;
    __shared__ uint32_t ticket;
    const auto take_ticket = [&](uint32_t* counter, uint32_t amount, cuda::memory_order order) {
      __syncthreads();
      if (threadIdx.x == 0)
        ticket = cuda::atomic_ref<uint32_t, cuda::thread_scope_device>(*counter).fetch_add(amount, order);
      __syncthreads();
      return ticket;
    };
    uint32_t* filled = merge_buffer.counters + query * MergeBuffer::kCounters;
    Key* pool = merge_buffer.keys + size_t{query} * slices * k_;
    if (settled_count() > k_) prune();
    if (const uint32_t count = state_.count; count > 0) {
      const uint32_t start = take_ticket(filled, count, cuda::memory_order_relaxed);
      for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) pool[start + i] = keys_[i];
    }
    if (take_ticket(filled + 1, 1, cuda::memory_order_acq_rel) + 1 < slices) return false;

    start_from(pool, __ldcg(filled));
    return true;
  }

  /// Starts anew with the least of `total` keys that other blocks wrote.
  __device__ void start_from(const Key* pool, uint32_t total) {
    const auto pooled = [&](uint32_t i) { return __ldcg(pool + i); };
    const bool many = total > kFewKeys && total > k_;
    for (bool approximate = k_ <= kMaxWarpRank;; approximate = false) {
      reset(!many ? kNoKey : approximate ? likely_limit(total, pooled) : block_select(total, k_, pooled));
      const Key limit = min(state_.limit, kNoKey - 1);  // Which also leaves out those past the end.
      for (uint32_t first = threadIdx.x; first < total; first += kInFlight * blockDim.x) {
        Key keys[kInFlight];
#pragma unroll
        for (int j = 0; j < kInFlight; ++j)
          keys[j] = first + j * blockDim.x < total ? pooled(first + j * blockDim.x) : kNoKey;
#pragma unroll
        for (const Key key : keys) {
          if (key > limit) continue;
          if (const uint32_t slot = atomicAdd(&state_.count, 1); slot < capacity_) keys_[slot] = key;
        }
      }
      if (settled_count() <= capacity_) return;
    }
  }

  /// Writes the query's row of results, best first.
  __device__ void write(const ResultView& results, Metric metric, uint32_t query) {
    if (settled_count() > kFewKeys) prune();
    const uint32_t held = settled_count();
    if (held <= kFewKeys) {
      sort_few(held);
    } else {
      sort_many(held);
    }
    write_keys(results, metric, query, threadIdx.x, blockDim.x, keys_, min(held, k_));
  }

  /// Writes the k least to `keys`, in no order and padded with kNoKey.
  __device__ void save(Key* keys) {
    prune();
    for (uint32_t i = threadIdx.x; i < k_; i += blockDim.x) keys[i] = i < state_.count ? keys_[i] : kNoKey;
  }

  /// With a warp, after write(): the same results for another query.
  __device__ void write_again(const ResultView& results, Metric metric, uint32_t query) const {
    write_keys(results, metric, query, lane_id(), kWarpSize, keys_, min(state_.count, k_));
  }

 private:
  static constexpr int kInFlight = 6;
  static constexpr uint32_t kFewKeys = 128;  ///< Every list has room for twice as many.

  __device__ uint32_t settled_count() const {
    __syncthreads();
    const uint32_t count = state_.count;
    __syncthreads();
    return count;
  }

  /// An upper bound on the k-th least of `count` keys. It admits few more than k, unless costs tie.
  template <typename Keys>
  __device__ Key likely_limit(uint32_t count, Keys key) const {
    return Key{block_ceiling(count, k_, [&](uint32_t i) { return static_cast<uint32_t>(key(i) >> 32); })} << 32 | ~0U;
  }

  __device__ void keep_within(Key limit, uint32_t count) {
    if (threadIdx.x == 0) state_ = {min(limit, state_.limit), 0};
    for (uint32_t first = 0; first < count; first += blockDim.x) {
      const uint32_t i = first + threadIdx.x;
      const Key key = i < count ? keys_[i] : kNoKey;
      __syncthreads();  // Kept keys land only where every thread has read.
      if (i < count) offer(key);
    }
    __syncthreads();
  }

  /// Sorts and prunes: a thread counts the keys below its own.
  __device__ void sort_few(uint32_t count) {
    Key* sorted = keys_ + kFewKeys;
    for (uint32_t at = threadIdx.x; at < count; at += blockDim.x) {
      const Key own = keys_[at];
      uint32_t rank = 0;
#pragma unroll 8
      for (uint32_t i = 0; i < count; ++i) rank += keys_[i] < own;
      sorted[rank] = own;
    }
    __syncthreads();
    for (uint32_t at = threadIdx.x; at < min(count, k_); at += blockDim.x) keys_[at] = sorted[at];
    if (threadIdx.x == 0 && count >= k_) state_ = {sorted[k_ - 1], k_};
    __syncthreads();
  }

  /// A bitonic network in which every comparison ascends, so that the count need not be a power of two.
  __device__ void sort_many(uint32_t count) {
    for (size_t run = 1; run < count; run *= 2) {
      for (size_t gap = run; gap > 0; gap /= 2) {
        for (size_t pair = threadIdx.x;; pair += blockDim.x) {
          const size_t low = 2 * pair - (pair & (gap - 1));
          if (low >= count) break;
          const size_t high = low ^ (gap == run ? 2 * run - 1 : gap);
          if (high >= count) continue;
          const Key a = keys_[low];
          const Key b = keys_[high];
          if (b < a) {
            keys_[low] = b;
            keys_[high] = a;
          }
        }
        __syncthreads();
      }
    }
  }

  State& state_;
  Key* keys_;
  uint32_t k_;
  size_t capacity_;
};

}  // namespace nearside::gpu
