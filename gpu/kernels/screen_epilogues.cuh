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

  __device__ int top() const {
    int tops[2] = {max(levels_[0], levels_[1]), max(levels_[2], levels_[3])};
#pragma unroll
    for (int row = 4; row < kGroupRows; row += 2) {
      tops[row / 2 % 2] = __vimax3_s32(tops[row / 2 % 2], levels_[row], levels_[row + 1]);
    }
    return max(tops[0], tops[1]);
  }

  __device__ int top_of_four(int first) const {
    return max(__vimax3_s32(levels_[first], levels_[first + 1], levels_[first + 2]), levels_[first + 3]);
  }

  /// A bit for each row at `least` or above; that of a row which keep_only() left out means nothing.
  __device__ uint32_t reaching(int least) const {
    constexpr int kHalf = kGroupRows / 2;
    uint32_t below[2] = {};
#pragma unroll
    for (int row = kGroupRows - 1; row >= 0; --row) {
      const uint32_t difference = static_cast<uint32_t>(levels_[row]) - static_cast<uint32_t>(least);
      below[row / kHalf] = __funnelshift_l(difference, below[row / kHalf], 1);
    }
    return ~(below[1] << kHalf | below[0]);
  }

 private:
  int levels_[kGroupRows];
};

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
        error_share_(fminf(1, 4 * rsqrtf(static_cast<float>(screen.store.geometry.dim)))) {}

  __device__ void take(int which, uint32_t turn, uint32_t group, uint32_t allowed, const PairBound& bound,
                       const Levels& levels) {
    if (screen_.samples.fine) return take_fine(query_ + which * kQueryGap, group, bound, levels);
    const bool any = allowed != 0 && group * kGroupRows < screen_.store.rows;
    const float score = any ? bound.likely_score(levels.top(), error_share_) : -kInfinity;
    const float tile_score = lanes_max<kGroupsPerTile>(score);
    const uint32_t query = query_ + which * kQueryGap;
    if (query >= screen_.queries.count) return;
    float* scores = screen_.samples.scores + size_t{query} * screen_.samples.per_query();
    if (screen_.samples.stride == 1) {
      scores[group] = score;
    } else if (group % kGroupsPerTile == 0) {
      scores[turn] = tile_score;
    }
  }

  __device__ void flush() {}

 private:
  /// The samples of a tile are in the order that makes four threads' stores adjacent.
  __device__ void take_fine(uint32_t query, uint32_t group, const PairBound& bound, const Levels& levels) const {
    static_assert(Samples::kFineRows == 4);
    if (query >= screen_.queries.count) return;
    const auto score = [&](int first) {
      const int top = levels.top_of_four(first);
      const bool any = top != INT_MIN && group * kGroupRows + first < screen_.store.rows;
      return any ? bound.likely_score(top, error_share_) : -kInfinity;
    };
    auto* scores = reinterpret_cast<float4*>(screen_.samples.scores + size_t{query} * screen_.samples.per_query());
    scores += group + group / kGroupsPerTile * kGroupsPerTile;
    scores[0] = {score(0), score(4), score(8), score(12)};
    scores[kGroupsPerTile] = {score(16), score(20), score(24), score(28)};
  }

  const Screen& screen_;
  uint32_t query_;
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

  __device__ void take(int which, uint32_t, uint32_t group, uint32_t allowed, const PairBound& bound,
                       const Levels& levels) {
    group_ = group;
    bounds_[which] = bound.most_score(levels.top());
    slots_[which] = kNoSlot;
    if (!(bounds_[which] >= thresholds_[which])) return;
    rows_[which] = levels.reaching(bound.least_level(thresholds_[which])) & allowed;
    if (rows_[which] != 0) slots_[which] = atomicAdd(lists_.counts + query_ + which * kQueryGap, 1);
  }

  /// Stores what take() found. Called once the next product is under way, which hides the wait for the slot.
  __device__ void flush() {
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      if (slots_[which] >= lists_.capacity) continue;
      const size_t list = size_t{query_ + which * kQueryGap} * lists_.capacity;
      lists_.lists[list + slots_[which]] = {bounds_[which], group_, rows_[which]};
    }
  }

 private:
  static constexpr uint32_t kNoSlot = ~0U;

  const CandidateLists& lists_;
  uint32_t query_;
  float thresholds_[kThreadQueries];
  uint32_t group_ = 0;
  float bounds_[kThreadQueries] = {};
  uint32_t rows_[kThreadQueries] = {};
  uint32_t slots_[kThreadQueries] = {kNoSlot, kNoSlot};
};

}  // namespace nearside::gpu
