// What the screen does with a thread's products: those of two queries with one group of rows. At 128 dimensions
// there is time for about one instruction a product, so a group that holds nothing costs half of one.
#pragma once

#include "gpu/screen/bound.cuh"
#include "gpu/screen/screen_loops.cuh"

namespace nearside::gpu {

inline constexpr int kThreadQueries = 2;
inline constexpr int kQueryGap = 8;  ///< Between a thread's two queries.

__device__ inline TileBounds load_bounds(const TileTrailer& trailer) {
  static_assert(offsetof(TileTrailer, bounds) % sizeof(float4) == 0);
  const float4 four = *reinterpret_cast<const float4*>(&trailer.bounds);
  return {four.x, four.y, four.z, four.w, trailer.bounds.bias_step};
}

/// The penalties of a thread's group of rows, a byte each.
struct Penalties {
  uint32_t words[kGroupRows / 4];

  __device__ static Penalties of(const TileTrailer& trailer) {
    const auto* own = reinterpret_cast<const uint4*>(trailer.penalties + lane_id() % kGroupsPerTile * kGroupRows);
    const uint4 both[2] = {own[0], own[1]};
    Penalties penalties;
    memcpy(&penalties, both, sizeof both);
    return penalties;
  }
};

/// The levels of one query with the rows of one group.
class Levels {
 public:
  __device__ Levels(const Products& products, int which) {
#pragma unroll
    for (int row = 0; row < kGroupRows; ++row) levels_[row] = products[row / 2 * 4 + which * 2 + row % 2];
  }

  /// Subtracts the weighted penalties, where Loop::weigh has not. Each takes one dp2a.
  __device__ void weigh(const Penalties& penalties, uint32_t weight_bits) {
    const uint32_t weights[2] = {weight_bits & 0xFFFF, weight_bits << 16};
#pragma unroll
    for (int row = 0; row < kGroupRows; ++row) {
      const uint32_t word = penalties.words[row / 4];
      if (row % 4 < 2) {
        asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(levels_[row]) : "r"(weights[row % 2]), "r"(word));
      } else {
        asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(levels_[row]) : "r"(weights[row % 2]), "r"(word));
      }
    }
  }

  __device__ int operator[](int row) const { return levels_[row]; }

  __device__ void keep_only(uint32_t rows) {
#pragma unroll
    for (int row = 0; row < kGroupRows; ++row) levels_[row] = (rows >> row & 1) != 0 ? levels_[row] : INT_MIN;
  }

  __device__ int top_of_part(int part) const {
    const int* own = levels_ + part * kPartRows;
    const int three = __vimax3_s32(own[0], own[1], own[2]);
    if (rows_of_part(part) == 5) return __vimax3_s32(three, own[3], own[4]);
    return __vimax3_s32(three, __vimax3_s32(own[3], own[4], own[5]), __vimax3_s32(own[6], own[7], own[8]));
  }

  __device__ int top() const {
    return max(__vimax3_s32(top_of_part(0), top_of_part(1), top_of_part(2)), top_of_part(3));
  }

  __device__ int top_of_four(int first) const {
    return max(__vimax3_s32(levels_[first], levels_[first + 1], levels_[first + 2]), levels_[first + 3]);
  }

  /// A bit for each row at `least` or above. It must come before keep_only().
  __device__ uint32_t at_least(int least) const {
    uint32_t rows = 0;
#pragma unroll
    for (int part = 0; part * kPartRows < kGroupRows; ++part) {
      if (top_of_part(part) < least) continue;
      uint32_t below = 0;
#pragma unroll
      for (int row = rows_of_part(part) - 1; row >= 0; --row) {
        uint32_t difference = 0;  // Volatile, or the compiler would drop the branch.
        asm volatile("sub.s32 %0, %1, %2;" : "=r"(difference) : "r"(levels_[part * kPartRows + row]), "r"(least));
        below = __funnelshift_l(difference, below, 1);
      }
      rows |= (below ^ ((1U << rows_of_part(part)) - 1)) << part * kPartRows;
    }
    return rows;
  }

 private:
  static constexpr int kPartRows = 9;  ///< An odd number wastes no operand of a three-way maximum.
  __device__ static constexpr int rows_of_part(int part) { return part < 3 ? kPartRows : kGroupRows - 3 * kPartRows; }

  int levels_[kGroupRows];
};

/// What a thread knows of one query and one group.
struct Scores {
  PairBound bound;
  Levels levels;
  uint32_t allowed;
};
using ThreadScores = Scores[kThreadQueries];

/// One tile of each run of `stride`, at an irregular place, so that data with a period is sampled fairly.
__device__ inline uint32_t sampled_tile(uint32_t turn, uint32_t stride) {
  return turn * stride + __umulhi(turn * 0x9E3779B9U, stride);
}

/// Rounding errors point every way, so their product with a vector is about 1 / sqrt(d) of the worst case.
__device__ inline float likely_error_share(int dim) { return fminf(1, 4 * rsqrtf(static_cast<float>(dim))); }

/// The first pass: notes a likely score for the best row of each sampled tile.
class SampleEpilogue {
 public:
  static constexpr bool kSampling = true;
  struct Notes {};

  template <typename Work>
  __device__ SampleEpilogue(const Screen& screen, const Work&, uint32_t query, Notes&)
      : screen_(screen),
        query_(query),
        scores_(screen.samples.scores + size_t{query} * screen.samples.per_query()),
        gap_(kQueryGap * screen.samples.per_query()),
        error_share_(likely_error_share(screen.store.geometry.dim)) {}

  __device__ void expect(const PairBound (&)[kThreadQueries]) {}

  template <bool kMasked>
  __device__ void take(uint32_t turn, uint32_t group, ThreadScores& scores) const {
#pragma unroll
    for (Scores& own : scores) {
      if (kMasked) own.levels.keep_only(own.allowed);
    }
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
  float* scores_;  ///< The samples of the thread's first query.
  uint32_t gap_;   ///< Floats from there to the second query's.
  float error_share_;
};

/// The second pass: lists the groups whose bound is at least the threshold.
template <bool kCells>
class CandidateEpilogue {
 public:
  static constexpr bool kSampling = false;

  struct alignas(16) Find {
    Candidates candidates;
    uint32_t which;
  };
  /// Reserving a list slot is a global atomic that would stall the warpgroup. So a thread buffers its candidates in
  /// local memory, and the warp flushes them together once any buffer is full.
  static constexpr uint32_t kMaxNotes = 8;
  using Notes = Find[kMaxNotes];

  template <typename Work>
  __device__ CandidateEpilogue(const Screen& screen, const Work& work, uint32_t query, Notes& notes)
      : screen_(screen), query_(query), notes_(notes) {
    const float* thresholds = screen.candidates.thresholds;
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      const uint32_t own = query + which * kQueryGap;
      if (!work.has(own)) {
        thresholds_[which] = kInfinity;
      } else if (kCells) {
        thresholds_[which] = score_threshold_at(work.bounds(own), -thresholds[screen.visits[own].query]);
      } else {
        thresholds_[which] = thresholds[own];
      }
    }
  }

  /// Computes the tile's level thresholds while the tensor cores multiply.
  __device__ void expect(const PairBound (&bounds)[kThreadQueries]) {
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which)
      least_[which] = bounds[which].level_threshold(thresholds_[which]);
  }

  /// The mask is applied only to a group that passes, so a few dead rows cost next to nothing.
  template <bool kMasked>
  __device__ void take(uint32_t, uint32_t group, ThreadScores& scores) {
    int tops[kThreadQueries] = {scores[0].levels.top(), scores[1].levels.top()};
    const auto passes = [&](int which) {
      return tops[which] >= least_[which] && (!kMasked || scores[which].allowed != 0);
    };
    if (!__any_sync(kAllLanes, passes(0) || passes(1))) return;
#pragma unroll
    for (uint32_t which = 0; which < kThreadQueries; ++which) {
      Scores& own = scores[which];
      if (!passes(which)) continue;
      const uint32_t reaching = own.levels.at_least(least_[which]);
      const uint32_t rows = reaching & own.allowed;
      if (kMasked && rows != reaching) {
        if (rows == 0) continue;
        own.levels.keep_only(rows);
        tops[which] = own.levels.top();
      }
      notes_[noted_++] = {{own.bound.score_upper_bound(tops[which]), group, rows}, which};
    }
    if (__any_sync(kAllLanes, noted_ + kThreadQueries > kMaxNotes)) store();
  }

  __device__ void store() {
    const CandidateLists& lists = screen_.candidates;
    Find finds[kMaxNotes];
    uint32_t queries[kMaxNotes];
    uint32_t slots[kMaxNotes];
#pragma unroll
    for (uint32_t i = 0; i < kMaxNotes; ++i) {
      finds[i] = i < noted_ ? notes_[i] : Find{};
      queries[i] = query_ + finds[i].which * kQueryGap;
      if (kCells && i < noted_) {
        const CellVisit visit = screen_.visits[queries[i]];
        queries[i] = visit.query;
        finds[i].candidates.bound = visit.merit(finds[i].candidates.bound);
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < kMaxNotes; ++i) slots[i] = i < noted_ ? atomicAdd(lists.counts + queries[i], 1) : 0;
#pragma unroll
    for (uint32_t i = 0; i < kMaxNotes; ++i) {
      if (i >= noted_) continue;
      if (slots[i] < lists.capacity) {
        lists.lists[size_t{queries[i]} * lists.capacity + slots[i]] = finds[i].candidates;
      } else if (finds[i].which == 0) {  // The query is left to the exact scan, so it needs no more.
        thresholds_[0] = kInfinity;
      } else {
        thresholds_[1] = kInfinity;
      }
    }
    noted_ = 0;
  }

 private:
  const Screen& screen_;
  uint32_t query_;
  float thresholds_[kThreadQueries];
  int least_[kThreadQueries];
  Notes& notes_;
  uint32_t noted_ = 0;
};

}  // namespace nearside::gpu
