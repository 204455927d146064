// What the screen does with a thread's products: those of two queries with one group of rows. At 128 dimensions
// there is time for about three instructions a product, so a group that holds nothing costs one and a half.
#pragma once

#include "gpu/kernels/bound.cuh"
#include "gpu/kernels/screen_loops.cuh"

namespace nearside::gpu {

inline constexpr int kThreadQueries = 2;
inline constexpr int kQueryGap = 8;  ///< Between a thread's two queries.

/// A thread's share of a tile's trailer.
struct GroupTrailer {
  uint32_t penalties[kGroupRows / 4];
  TileBounds bounds;

  __device__ explicit GroupTrailer(const TileTrailer& trailer) : bounds(trailer.bounds) {
    const auto* words = reinterpret_cast<const uint4*>(trailer.penalties + lane_id() % kGroupsPerTile * kGroupRows);
    const uint4 both[2] = {words[0], words[1]};
    memcpy(penalties, both, sizeof penalties);
  }
};

/// The levels of one query with the rows of one group.
class Levels {
 public:
  __device__ Levels(const Products& products, int which, const GroupTrailer& trailer, int penalty_weight) {
    // dp2a picks a penalty out of its word and weighs it in one instruction.
    const uint32_t weights[2] = {static_cast<uint32_t>(-penalty_weight) & 0xFFFF, static_cast<uint32_t>(-penalty_weight)
                                                                                      << 16};
#pragma unroll
    for (int row = 0; row < kGroupRows; ++row) {
      const int product = products[row / 2 * 4 + which * 2 + row % 2];
      const uint32_t word = trailer.penalties[row / 4];
      if (row % 4 < 2) {
        asm("dp2a.lo.s32.u32 %0, %1, %2, %3;" : "=r"(levels_[row]) : "r"(weights[row % 2]), "r"(word), "r"(product));
      } else {
        asm("dp2a.hi.s32.u32 %0, %1, %2, %3;" : "=r"(levels_[row]) : "r"(weights[row % 2]), "r"(word), "r"(product));
      }
    }
  }

  __device__ void keep_only(uint32_t rows) {
#pragma unroll
    for (int row = 0; row < kGroupRows; ++row) levels_[row] = (rows >> row & 1) != 0 ? levels_[row] : INT_MIN;
  }

  __device__ int top_of_part(int part) const {
    const int* own = levels_ + part * kPartRows;
    return __vimax3_s32(__vimax3_s32(own[0], own[1], own[2]), __vimax3_s32(own[3], own[4], own[5]),
                        max(own[6], own[7]));
  }

  __device__ int top() const {
    return max(__vimax3_s32(top_of_part(0), top_of_part(1), top_of_part(2)), top_of_part(3));
  }

  __device__ int top_of_four(int first) const {
    return max(__vimax3_s32(levels_[first], levels_[first + 1], levels_[first + 2]), levels_[first + 3]);
  }

  /// A bit for each row at `least` or above; that of a row which keep_only() left out means nothing.
  __device__ uint32_t reaching(int least) const {
    uint32_t rows = 0;
#pragma unroll
    for (int part = 0; part < kGroupRows / kPartRows; ++part) {
      if (top_of_part(part) < least) continue;
      uint32_t below = 0;
#pragma unroll
      for (int row = kPartRows - 1; row >= 0; --row) {
        uint32_t difference = 0;  // Volatile, or the compiler would drop the branch.
        asm volatile("sub.s32 %0, %1, %2;" : "=r"(difference) : "r"(levels_[part * kPartRows + row]), "r"(least));
        below = __funnelshift_l(difference, below, 1);
      }
      rows |= (below ^ ((1U << kPartRows) - 1)) << part * kPartRows;
    }
    return rows;
  }

 private:
  static constexpr int kPartRows = 8;

  int levels_[kGroupRows];
};

/// What a thread knows of one query and one group.
struct Scores {
  PairBound bound;
  Levels levels;
  uint32_t allowed;
};
using ThreadScores = Scores[kThreadQueries];

/// The first pass: notes a likely score for the best row of each sampled tile.
class SampleEpilogue {
 public:
  __device__ static uint32_t tile_count(const Screen& screen) { return screen.samples.tiles; }

  /// One tile of each run, at an irregular place, so that data with a period is sampled fairly.
  __device__ static uint32_t tile_at(const Screen& screen, uint32_t turn) {
    return turn * screen.samples.stride + __umulhi(turn * 0x9E3779B9U, screen.samples.stride);
  }

  /// Rounding errors point every way, so their product with a vector is about 1 / sqrt(d) of the worst case.
  __device__ SampleEpilogue(const Screen& screen, uint32_t query)
      : screen_(screen),
        query_(query),
        scores_(screen.samples.scores + size_t{query} * screen.samples.per_query()),
        gap_(kQueryGap * screen.samples.per_query()),
        error_share_(fminf(1, 4 * rsqrtf(static_cast<float>(screen.store.geometry.dim)))) {}

  __device__ void take(uint32_t turn, uint32_t group, const ThreadScores& scores) const {
    if (screen_.samples.fine) {
#pragma unroll
      for (int which = 0; which < kThreadQueries; ++which) take_fine(which, group, scores[which]);
      return;
    }
    float best[kThreadQueries];
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      const Scores& own = scores[which];
      const float score = own.bound.likely_score(own.levels.top(), error_share_);
      best[which] = own.allowed != 0 && group * kGroupRows < screen_.store.rows ? score : -kInfinity;
    }
    if (screen_.samples.stride == 1) {
#pragma unroll
      for (int which = 0; which < kThreadQueries; ++which) {
        if (has(which)) scores_[which * gap_ + group] = best[which];
      }
      return;
    }
    // Of the four lanes that share the tile, the even ones gather the first query's best and the odd ones the second's.
    const int which = lane_id() % 2;
    float most = fmaxf(which == 0 ? best[0] : best[1], __shfl_xor_sync(kAllLanes, which == 0 ? best[1] : best[0], 1));
    most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 2));
    if (has(which) && lane_id() % kGroupsPerTile < 2) scores_[which * gap_ + turn] = most;
  }

  __device__ void store() {}

 private:
  __device__ bool has(int which) const { return query_ + which * kQueryGap < screen_.queries.count; }

  /// The samples of a tile are in the order that makes four threads' stores adjacent.
  __device__ void take_fine(int which, uint32_t group, const Scores& own) const {
    static_assert(Samples::kFineRows == 4);
    if (!has(which)) return;
    const auto score = [&](int first) {
      const int top = own.levels.top_of_four(first);
      const bool any = top != INT_MIN && group * kGroupRows + first < screen_.store.rows;
      return any ? own.bound.likely_score(top, error_share_) : -kInfinity;
    };
    auto* scores = reinterpret_cast<float4*>(scores_ + which * gap_);
    scores += group + group / kGroupsPerTile * kGroupsPerTile;
    scores[0] = {score(0), score(4), score(8), score(12)};
    scores[kGroupsPerTile] = {score(16), score(20), score(24), score(28)};
  }

  const Screen& screen_;
  uint32_t query_;
  float* scores_;  ///< Those of the first query.
  uint32_t gap_;   ///< From there to those of the second.
  float error_share_;
};

/// The second pass: lists the groups that reach the threshold.
class CandidateEpilogue {
 public:
  __device__ static uint32_t tile_count(const Screen& screen) { return screen.store.tile_count(); }
  __device__ static uint32_t tile_at(const Screen&, uint32_t turn) { return turn; }

  __device__ CandidateEpilogue(const Screen& screen, uint32_t query) : lists_(screen.candidates), query_(query) {
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      const uint32_t own = query + which * kQueryGap;
      thresholds_[which] = own < screen.queries.count ? lists_.thresholds[own] : nanf("");
    }
  }

  /// A list's next slot is a round trip to memory away. So each thread holds a find for each query, and the warp
  /// stores them all together only when one thread has a second.
  __device__ void take(uint32_t, uint32_t group, const ThreadScores& scores) {
    float most[kThreadQueries];
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      most[which] = scores[which].bound.most_score(scores[which].levels.top());
    }
    if (!__any_sync(kAllLanes, most[0] >= thresholds_[0] || most[1] >= thresholds_[1])) return;
    uint32_t rows[kThreadQueries] = {};
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      const Scores& own = scores[which];
      if (most[which] >= thresholds_[which]) {
        rows[which] = own.levels.reaching(own.bound.least_level(thresholds_[which])) & own.allowed;
      }
    }
    if (__any_sync(kAllLanes, (rows[0] != 0 && held_[0].rows != 0) || (rows[1] != 0 && held_[1].rows != 0))) store();
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      if (rows[which] != 0) held_[which] = {most[which], group, rows[which]};
    }
  }

  __device__ void store() {
    uint32_t slots[kThreadQueries];
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      slots[which] = held_[which].rows != 0 ? atomicAdd(lists_.counts + query_ + which * kQueryGap, 1) : ~0U;
    }
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      const size_t list = size_t{query_ + which * kQueryGap} * lists_.capacity;
      if (slots[which] < lists_.capacity) lists_.lists[list + slots[which]] = held_[which];
      held_[which].rows = 0;
    }
  }

 private:
  const CandidateLists& lists_;
  uint32_t query_;
  float thresholds_[kThreadQueries];
  Candidates held_[kThreadQueries] = {};
};

}  // namespace nearside::gpu
