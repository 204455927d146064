// Float32 distances between 64 queries and 64 rows at a time, in the order of core/base/ranking.hpp. A thread has 4 of
// each. It takes vectors in pieces of four floats, ordered so that it needs only four of a pair's 32 partial sums at a
// time: first the pieces of sums 0 to 3, then those of sums 4 to 7, and so on.
#pragma once

#include <cuda_pipeline.h>

#include "gpu/device/distance.cuh"
#include "gpu/exact/team_lists.cuh"

namespace nearside::gpu::tiled {

inline constexpr int kOwn = 4;  ///< A thread's queries, and its rows.
inline constexpr int kBlockRows = kProductQueries;
inline constexpr int kSumGroups = kPartialSums / 4;
static_assert(kWarpQueries == 2 * kOwn);

using Pairs = float[kOwn][kOwn];
using FourSums = float4[kOwn][kOwn];

__device__ inline int own_query(int i) { return warp_id() * kWarpQueries + lane_id() % 2 + 2 * i; }
__device__ inline int own_row(int i) { return lane_id() / 2 + kWarpSize / 2 * i; }

/// The halves of tiles that a block scans, one after another. They come in a scrambled order, so that a limit is soon
/// good even if the rows get better and better.
class Slice {
 public:
  /// `count` tiles of a store of `rows` rows.
  __device__ Slice(uint32_t rows, uint32_t first_tile, uint32_t count)
      : first_(first_tile * kTileRows),
        halves_(min(ceil_div(rows - first_, kBlockRows), count * (kTileRows / kBlockRows))),
        left_(halves_),
        step_(kPrime % halves_) {}

  __device__ bool done() const { return left_ == 0; }
  /// That of some half even when it is done.
  __device__ uint32_t first_slot() const { return first_ + half_ * kBlockRows; }
  __device__ uint32_t next_first_slot() const { return first_ + next_half() * kBlockRows; }
  __device__ void advance() {
    half_ = next_half();
    --left_;
  }

 private:
  static constexpr uint32_t kPrime = 2'654'435'761;  // More than the halves, so it has no factor in common with them.

  __device__ uint32_t next_half() const { return half_ + step_ < halves_ ? half_ + step_ : half_ + step_ - halves_; }

  uint32_t first_;
  uint32_t halves_;
  uint32_t left_;
  uint32_t step_;
  uint32_t half_ = 0;
};

/// Queries lie swapped in shared memory, which puts the operands of each subtraction in different register banks.
__device__ inline float4 swapped(const float4& four) { return {four.y, four.x, four.w, four.z}; }

/// Starts to copy a piece into shared memory, or zeros if it does not `exist`.
__device__ inline void copy_piece(float4* to, const float* from, bool exists = true) {
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))),
      "l"(from), "r"(exists ? 16 : 0)
      : "memory");
}

/// The same pointer into shared memory, which the compiler keeps in a register instead of recomputing it at each use.
__device__ inline float4* held(float4* shared) {
  auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  return static_cast<float4*>(__cvta_shared_to_generic(__shfl_sync(kAllLanes, address, lane_id())));
}

/// Takes the thread's first query and row. Vectors are kPitch pieces apart.
template <Metric kMetric, bool kFirst, int kPitch>
__device__ void add_piece(const float4* queries, const float4* rows, FourSums& sums) {
  float4 x[kOwn];
#pragma unroll
  for (int r = 0; r < kOwn; ++r) x[r] = rows[kWarpSize / 2 * r * kPitch];
#pragma unroll
  for (int c = 0; c < kOwn; ++c) {
    const float4 q = swapped(queries[2 * c * kPitch]);
#pragma unroll
    for (int r = 0; r < kOwn; ++r) sums[c][r] = add_four<kMetric>(q, x[r], kFirst ? float4{} : sums[c][r]);
  }
}

template <typename Visit>
__device__ void for_each_pair(Visit visit) {
#pragma unroll
  for (int i = 0; i < kOwn * kOwn; ++i) visit(i / kOwn, i % kOwn);
}

/// The distances to the next 64 rows of a source, which is a StreamedVectors or a WholeVectors.
template <Metric kMetric, typename Source>
__device__ void score_half(Source& source, Pairs& distances) {
  const auto add_group = [&](int group, Pairs& totals) {
    FourSums sums;
    source.template sum_group<kMetric>(group, sums);
    for_each_pair([&](int c, int r) { totals[c][r] = (sums[c][r].x + sums[c][r].y) + (sums[c][r].z + sums[c][r].w); });
  };
  source.begin_half();
  Pairs sixteen = {};
  Pairs earlier = {};
#pragma unroll 1
  for (int quarter = 0; quarter < 4; ++quarter) {
    source.begin_quarter(quarter);
    Pairs low;
    Pairs high;
    add_group(2 * quarter, low);
    add_group(2 * quarter + 1, high);
    if (quarter % 2 == 0) {
      for_each_pair([&](int c, int r) { earlier[c][r] = low[c][r] + high[c][r]; });
    } else {
      // Adding the first sixteen to zero changes at most the sign of a zero, which no key shows.
      for_each_pair([&](int c, int r) { sixteen[c][r] += earlier[c][r] + (low[c][r] + high[c][r]); });
    }
  }
  for_each_pair([&](int c, int r) { distances[c][r] = sixteen[c][r]; });
}

/// Vectors of any length, which pass through shared memory eight pieces at a time.
class StreamedVectors {
  static constexpr int kPieces = 8;
  static constexpr int kStages = 3;
  static constexpr int kCopiers = kThreads / kPieces;
  /// The queries and then the rows. The piece more puts adjacent vectors in different banks.
  using Stage = float4[2 * kProductQueries][kPieces + 1];

 public:
  static constexpr size_t kSharedBytes = kStages * sizeof(Stage);

  /// query(i) is the address of the block's query i.
  template <typename Query>
  __device__ StreamedVectors(const StoreView& store, const Slice& slice, Query query, float4* shared)
      : store_(store),
        slice_(slice),
        stages_(reinterpret_cast<Stage*>(held(shared))),
        steps_(ceil_div(store.geometry.pitch, kPartialSums)),
        inverse_((1U << 28) / steps_ + 1),
        sources_{query(threadIdx.x / kPieces), query(threadIdx.x / kPieces + kCopiers)},
        tile_(store.tiles[slice.first_slot() / kTileRows].rows) {
    for (int i = 0; i + 1 < kStages; ++i) fetch();
  }

  __device__ void begin_half() { piece_ = kPieces; }
  __device__ void begin_quarter(int /*number*/) {}

  template <Metric kMetric>
  __device__ void sum_group(int /*group*/, FourSums& sums) {
    add_next<kMetric, true>(sums);
#pragma unroll 1
    for (int step = 1; step < steps_; ++step) add_next<kMetric, false>(sums);
  }

 private:
  template <Metric kMetric, bool kFirst>
  __device__ void add_next(FourSums& sums) {
    if (piece_ == kPieces) advance();
    const Stage& stage = stages_[writing_];
    add_piece<kMetric, kFirst, kPieces + 1>(&stage[own_query(0)][piece_], &stage[kProductQueries + own_row(0)][piece_],
                                            sums);
    ++piece_;
  }

  __device__ int stage_after(int stage) const { return stage + 1 == kStages ? 0 : stage + 1; }
  __device__ float4& copied(int stage, int i) const {
    return stages_[stage][threadIdx.x / kPieces + i * kCopiers][threadIdx.x % kPieces];
  }

  /// Waits for the next stage, and starts to overwrite the one before.
  __device__ void advance() {
    __pipeline_wait_prior(kStages - 2);
#pragma unroll
    for (int i = 0; i < 2; ++i) copied(stage_after(writing_), i) = swapped(copied(stage_after(writing_), i));
    __syncthreads();
    fetch();
    piece_ = 0;
  }

  __device__ void fetch() {
    if (!slice_.done()) {
      if (step_ == 0) {
#pragma unroll
        for (int i = 0; i < 2; ++i)
          sources_[2 + i] = tile_ + min(slice_.first_slot() + threadIdx.x / kPieces + i * kCopiers, store_.rows - 1) %
                                        kTileRows * store_.geometry.pitch;
        tile_ = store_.tiles[slice_.next_first_slot() / kTileRows].rows;
      }
      const int number = step_ * kPieces + threadIdx.x % kPieces;
      const int group = static_cast<int>(number * inverse_ >> 28);
      const int at = (number - group * steps_) * kPartialSums + 4 * group;
      const bool exists = at < store_.geometry.pitch;
#pragma unroll
      for (int i = 0; i < 4; ++i) copy_piece(&copied(writing_, i), sources_[i] + (exists ? at : 0), exists);
      if (++step_ == steps_) {
        step_ = 0;
        slice_.advance();
      }
    }
    __pipeline_commit();
    writing_ = stage_after(writing_);
  }

  const StoreView& store_;
  Slice slice_;
  Stage* stages_;
  int steps_;         ///< The pieces of a group of sums, and so the stages of a vector.
  uint32_t inverse_;  ///< For dividing by that.
  const float* sources_[4];
  const float* tile_;  ///< The rows of the next half's tile, looked up ahead.
  int step_ = 0;
  int writing_ = 0;  ///< The next stage to be written, which is read until then.
  int piece_ = 0;
};

/// Vectors of kSteps pieces for each group of sums. The queries stay in shared memory, and a warp copies a whole row at
/// once. The last bits of a vector's number permute its pieces, so that threads read different banks.
template <int kSteps>
class WholeVectors {
  static constexpr int kPieces = kSteps * kSumGroups;
  static constexpr int kWarps = kThreads / kWarpSize;
  static constexpr int kHalf = kBlockRows * kPieces;  ///< Pieces of the queries, and of each of two halves of rows.
  static_assert(kWarps == kSumGroups && kPieces <= kWarpSize);

 public:
  static constexpr size_t kSharedBytes = 3 * sizeof(float4) * kHalf;

  __device__ static bool suit(int pitch) { return ceil_div(pitch, kPartialSums) == kSteps; }

  template <typename Query>
  __device__ WholeVectors(const StoreView& store, const Slice& slice, Query query, float4* shared)
      : store_(store),
        slice_(slice),
        queries_(held(shared + own_query(0) * kPieces)),
        rows_(held(shared + own_row(0) * kPieces)),
        copies_(held(shared + warp_id() * kPieces + (lane_id() ^ warp_id()) % kPieces)),
        tile_(store.tiles[slice.first_slot() / kTileRows].rows) {
    find_next();
    fetch();
    for (int i = 0; i < kProductQueries && lane_id() < kPieces; i += kWarps) {
      const auto* pieces = reinterpret_cast<const float4*>(query(i + warp_id()));
      shared[(i + warp_id()) * kPieces + (lane_id() ^ warp_id() % 2)] =
          copies() ? swapped(pieces[lane_id()]) : float4{};
      if (!copies()) copies_[kHalf + i * kPieces] = copies_[2 * kHalf + i * kPieces] = {};
    }
  }

  __device__ void begin_half() {
    __pipeline_wait_prior(0);
    __syncthreads();
    reading_ = 3 * kHalf - reading_;
    find_next();
  }

  /// The two warps of a scheduler fetch at different times, so that one has arithmetic to do meanwhile.
  __device__ void begin_quarter(int number) {
    if (warp_id() / (kWarps / 2) == number) fetch();
  }

  template <Metric kMetric>
  __device__ void sum_group(int group, FourSums& sums) const {
    const float4* queries = queries_ + (group ^ own_query(0) % 2);
    const float4* rows = rows_ + reading_ + (group ^ own_row(0) % kSumGroups);
    add_piece<kMetric, true, kPieces>(queries, rows, sums);
#pragma unroll
    for (int step = 1; step < kSteps; ++step)
      add_piece<kMetric, false, kPieces>(queries + step * kSumGroups, rows + step * kSumGroups, sums);
  }

 private:
  /// The pieces of the other lanes stay zeros.
  __device__ bool copies() const { return 4 * lane_id() < store_.geometry.pitch; }

  /// Apart from fetch(), so that the loop over the sums waits for no load.
  __device__ void find_next() {
    from_ = tile_ + ((slice_.first_slot() % kTileRows + warp_id()) * store_.geometry.pitch + 4 * lane_id());
    due_rows_ = !slice_.done() && copies() ? min(store_.rows - slice_.first_slot(), uint32_t{kBlockRows}) : 0;
    tile_ = store_.tiles[slice_.next_first_slot() / kTileRows].rows;
    if (!slice_.done()) slice_.advance();
  }

  __device__ void fetch() const {
    const auto copy = [&](int i) {
      copy_piece(copies_ + (3 * kHalf - reading_) + i * kPieces, from_ + i * store_.geometry.pitch);
    };
    if (due_rows_ == kBlockRows) {
#pragma unroll
      for (int i = 0; i < kBlockRows; i += kWarps) copy(i);
    } else {  // What stays in the place of a row past the last is scored, and never listed.
#pragma unroll 1
      for (int i = 0; warp_id() + i < due_rows_; i += kWarps) copy(i);
    }
    __pipeline_commit();
  }

  const StoreView& store_;
  Slice slice_;
  const float4* queries_;        ///< The thread's first query.
  const float4* rows_;           ///< Its first row, but for the place of the half. So is the next.
  float4* copies_;               ///< Where it copies to.
  const float* tile_;            ///< The rows of the next half's tile, looked up ahead.
  const float* from_ = nullptr;  ///< What the thread copies first of the next half.
  int due_rows_ = 0;             ///< Of that half, or 0 if the thread copies nothing.
  int reading_ = 2 * kHalf;      ///< The place of the half that is read, while the other is written.
};

}  // namespace nearside::gpu::tiled
