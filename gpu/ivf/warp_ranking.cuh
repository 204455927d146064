// Ranks with one warp the rows that a query's PageBounds leave. It needs no barrier, and so suits large batches.
#pragma once

#include "gpu/device/distance.cuh"
#include "gpu/ivf/page_bounds.cuh"
#include "gpu/select/select.cuh"

namespace nearside::gpu {

template <typename T>
__device__ const T* pointer_of_lane(const T* own, int lane) {
  return reinterpret_cast<const T*>(__shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(own), lane));
}

/// Gives each of `lanes` the distance to its own row. The whole warp calls row_of(lane), which returns that lane's.
template <int kUnroll, typename RowOf>
__device__ float own_distance(Metric metric, const float* query, int pitch, uint32_t lanes, RowOf row_of) {
  constexpr int kOctets = kWarpSize / kOctetLanes;
  float own = 0;
#pragma unroll 1
  while (lanes != 0) {
    const int any = __ffs(static_cast<int>(lanes)) - 1;
    const int first = any & -2 * kOctets;
    const auto row = [&](int lane) { return row_of((lanes >> lane & 1) != 0 ? lane : any); };
    const decltype(row(0)) rows[2] = {row(first + lane_id() / kOctetLanes),
                                      row(first + kOctets + lane_id() / kOctetLanes)};
    float distances[2][1];
    octet_distances<kUnroll>(metric, rows, {query}, pitch, distances);
    const float distance = __shfl_sync(kAllLanes, lane_id() % 2 == 0 ? distances[0][0] : distances[1][0],
                                       lane_id() % kOctets * kOctetLanes + lane_id() / kOctets % 2);
    if ((lane_id() & -2 * kOctets) == first) own = distance;
    lanes &= ~(0xFFU << first);
  }
  return own;
}

/// What a warp ranks.
struct BoundedPages {
  const PageBounds* bounds;
  uint32_t count;
  uint32_t rows;  ///< A bit for each that a page has.
  /// Whether the best rows gather in a few pages. The first round then takes at most two rows of each.
  bool crowded;
};

/// The k least keys of one query, in a block of one warp that shape() describes.
class WarpRanking {
 public:
  static LaunchShape shape(uint32_t queries, uint32_t k) {
    return {queries, 1, kWarpSize, sizeof(Key) * capacity(k) + sizeof(uint32_t) * 2 * kWarpSize};
  }

  __device__ explicit WarpRanking(uint32_t k) : k_(k) {}

  /// Scores rows in rounds, under a rising ceiling on their bounds. score(page, row, present) gives each lane the key
  /// of its row, or kNoKey. Returns false, with the keys incomplete, as soon as gives_up(survivors) says so.
  template <typename Score, typename GivesUp>
  __device__ bool run(const BoundedPages& pages, Score score, GivesUp gives_up) {
    uint32_t done = 0;
    for (uint32_t rank = k_ + k_ / 10 + 1, round = 0;; rank = min(4 * rank, kMaxRank), ++round) {
      const uint32_t ceiling = limit_ == kNoKey && rank < kMaxRank ? max(pivot(pages, rank), done) : ~0U;
      const bool named_only = pages.crowded && round == 0;
      uint32_t next = 0;  // The first page that has not been looked at.
      uint32_t hits = 0;
      uint32_t page = 0;
      uint32_t rows = 0;
      for (uint32_t waiting = 0;;) {
        while (waiting < kWarpSize) {
          if (__any_sync(kAllLanes, rows == 0 && hits != 0)) {
            uint32_t taken = 0;
            if (rows == 0 && hits != 0) {
              page = next - kSweep + (__ffs(static_cast<int>(hits)) - 1) * kWarpSize + lane_id();
              hits &= hits - 1;
              const PageBounds own = pages.bounds[page];
              rows = rows_within(own, min(ceiling, cost_limit()), named_only) & pages.rows;
              if (round > 0) rows &= ~rows_within(own, done, pages.crowded && round == 1);
              taken = __popc(rows);
            }
            survivors_ += __reduce_add_sync(kAllLanes, taken);
            if (gives_up(survivors_)) return false;
          }
          const uint32_t lanes = __ballot_sync(kAllLanes, rows != 0);
          if (rows != 0) queue()[waiting + lanes_below(lanes)] = page * kPageRows + __ffs(static_cast<int>(rows)) - 1;
          rows &= rows - 1;
          waiting += __popc(lanes);
          if (lanes != 0 || __any_sync(kAllLanes, hits != 0)) continue;
          if (next >= pages.count) break;
          hits = sweep(pages, next, min(ceiling, cost_limit()));
          next += kSweep;
        }
        const uint32_t some = min(waiting, kWarpSize);
        if (some == 0 || count_ + some > capacity(k_)) prune();
        if (some == 0) break;
        waiting -= some;
        __syncwarp();
        const uint32_t entry = queue()[waiting + min(static_cast<uint32_t>(lane_id()), some - 1)];
        __syncwarp();
        offer(score(entry / kPageRows, entry % kPageRows, lane_id() < some));
      }
      if (!named_only && cost_limit() <= ceiling) return true;
      done = ceiling;
    }
  }

  /// In order, after run().
  __device__ static Key* keys() {
    extern __shared__ Key ranked_keys[];
    return ranked_keys;
  }
  __device__ uint32_t count() const { return count_; }
  __device__ uint32_t survivors() const { return survivors_; }
  /// At least the k-th least cost, in ordered bits. All ones until k rows are scored.
  __device__ uint32_t cost_limit() const { return static_cast<uint32_t>(limit_ >> 32); }

 private:
  static constexpr uint32_t kSweep = 32 * kWarpSize;  ///< Pages whose hits a warp holds, as a bit each.
  static constexpr uint32_t kMaxRank = 1024;          ///< From here on the buckets of pivot() would all be full.

  NEARSIDE_ANYWHERE static uint32_t capacity(uint32_t k) { return k + k / 2 + kWarpSize; }
  __device__ uint32_t* queue() const { return reinterpret_cast<uint32_t*>(keys() + capacity(k_)); }
  __device__ static uint32_t lanes_below(uint32_t lanes) { return __popc(lanes & ((1U << lane_id()) - 1)); }

  /// About the `rank`-th least of the pages' bounds, allowing for those that share a bucket of warp_ceiling().
  __device__ static uint32_t pivot(const BoundedPages& pages, uint32_t rank) {
    constexpr float kBuckets = 256;
    const uint32_t buckets = __float2uint_ru(kBuckets * (1 - __expf(static_cast<float>(rank) / -kBuckets)));
    if (buckets > pages.count) return ~0U;
    return warp_ceiling(pages.count, buckets, [&](uint32_t i) { return pages.bounds[i].best; });
  }

  /// Bit j is set if page `first + 32 j + lane` exists and has a row within `limit`.
  __device__ static uint32_t sweep(const BoundedPages& pages, uint32_t first, uint32_t limit) {
    constexpr uint32_t kInFlight = 8;
    uint32_t hits = 0;
    first += lane_id();
#pragma unroll 1
    for (uint32_t done = 0; done < 32 && first < pages.count; done += kInFlight) {
      uint32_t some = 0;
#pragma unroll
      for (uint32_t j = 0; j < kInFlight; ++j, first += kWarpSize) {
        const uint32_t best = first < pages.count ? pages.bounds[first].best : 0;
        some |= static_cast<uint32_t>(first < pages.count && (best & ~kRowBits) <= limit) << j;
      }
      hits |= some << done;
    }
    return hits;
  }

  __device__ void offer(Key key) {
    const uint32_t lanes = __ballot_sync(kAllLanes, key < limit_);
    if (key < limit_) keys()[count_ + lanes_below(lanes)] = key;
    count_ += __popc(lanes);
    sorted_ &= lanes == 0;
  }

  /// Sorts the keys, and keeps the k least.
  __device__ void prune() {
    if (sorted_) return;
    sorted_ = true;
    __syncwarp();
    count_ <= 2 * kWarpSize ? sort_few() : sort_many();
    count_ = min(count_, k_);
    if (count_ == k_) limit_ = keys()[k_ - 1];
  }

  /// A lane counts the keys below each of its two.
  __device__ void sort_few() const {
    const uint32_t upper = lane_id() + kWarpSize;
    const Key own[2] = {lane_id() < count_ ? keys()[lane_id()] : 0, upper < count_ ? keys()[upper] : 0};
    uint32_t ranks[2] = {};
#pragma unroll 4
    for (uint32_t i = 0; i < count_; ++i) {
      ranks[0] += keys()[i] < own[0];
      ranks[1] += keys()[i] < own[1];
    }
    __syncwarp();
    if (lane_id() < count_) keys()[ranks[0]] = own[0];
    if (upper < count_) keys()[ranks[1]] = own[1];
    __syncwarp();
  }

  /// A bitonic network in which every comparison ascends, so that the count need not be a power of two.
  __device__ void sort_many() const {
    for (uint32_t run = 1; run < count_; run *= 2) {
      for (uint32_t gap = run; gap > 0; gap /= 2) {
#pragma unroll 1
        for (uint32_t pair = lane_id(), low = 0; (low = 2 * pair - (pair & (gap - 1))) < count_; pair += kWarpSize) {
          const uint32_t high = low ^ (gap == run ? 2 * run - 1 : gap);
          if (high >= count_) continue;
          const Key a = keys()[low];
          const Key b = keys()[high];
          keys()[low] = min(a, b);
          keys()[high] = max(a, b);
        }
        __syncwarp();
      }
    }
  }

  uint32_t k_;
  uint32_t count_ = 0;
  uint32_t survivors_ = 0;
  Key limit_ = kNoKey;
  bool sorted_ = true;
};

}  // namespace nearside::gpu
