// Carries the screen's bound through MaxSim: the greatest level within a document, and the sum over a query's vectors.
#include "gpu/documents/document_kernels.hpp"
#include "gpu/screen/screen_kernel.cuh"

namespace nearside::gpu {
namespace {

static_assert(kUnitVectors == kThreadQueries * kQueryGap);

/// A block takes some query tiles, and the bundles that end in one slice of the row tiles.
struct BundleWork : SliceWork {
  const DocumentBounding& job;

  __device__ uint32_t slice_start(uint32_t slice) const {
    return static_cast<uint32_t>(uint64_t{screen.store.tile_count()} * slice / gridDim.y);
  }
  __device__ const TileMarks& first_marks() const { return job.batch.bundles.marks[slice_start(blockIdx.y)]; }

  __device__ uint32_t first_turn() const {
    return uniform(slice_start(blockIdx.y) - ceil_div(first_marks().done, kGroupRows));
  }
  __device__ uint32_t step() const { return 1; }
  __device__ uint32_t end_turn() const { return uniform(slice_start(blockIdx.y + 1)); }
  [[maybe_unused]] __device__ bool read_once() const { return gridDim.x == 1; }
};

class BundleEpilogue {
 public:
  struct Notes {};

  __device__ BundleEpilogue(const Screen&, const BundleWork& work, uint32_t vector, Notes&) : job_(work.job) {
    const DocumentBatch& batch = job_.batch;
    const bool real = vector / kUnitVectors < batch.units;
    bounds_ = batch.bounds + (real ? batch.unit_queries[vector / kUnitVectors] : 0) * batch.bundles.pitch();
    place_ = batch.bundles.marks[work.first_turn()].bundle * kGroupsPerTile + lane_id() % kGroupsPerTile;
    first_place_ = real && lane_id() < kGroupsPerTile ? work.first_marks().bundle * kGroupsPerTile : ~0U;
    ends_ = batch.bundles.marks[work.first_turn()].ends;
    // A vector's weighted cost is at least factor * upper + constant, where upper bounds its best score.
    double constants = 0;
#pragma unroll
    for (int which = 0; which < kThreadQueries; ++which) {
      const uint32_t own = vector + which * kQueryGap;
      const float weight = real ? batch.weights[own] : kNoWeight;
      factors_[which] = 0;
      uppers_[which] = -kInfinity;
      if (weight <= 0) continue;
      const QueryBounds& bounds = work.bounds(own);
      const double constant = weight * bounds.offset / bounds.slope;
      const bool fits = bounds.kind != QueryKind::too_large && weight >= 0x1p-60F && fabs(constant) <= kMaxTerm;
      factors_[which] = static_cast<float>(-weight / bounds.slope);
      constants += fits ? constant - job_.slack * fabs(constant) : -double{kInfinity};
    }
    constant_ = __double2float_rd(constants - 0x1p-118);
  }

  __device__ void expect(const PairBound (&)[kThreadQueries]) {}

  template <bool kMasked>
  __device__ void take(uint32_t turn, uint32_t, ThreadScores& scores) {
    const uint32_t ends = uniform(ends_);
    ends_ = __ldg(&job_.batch.bundles.marks[turn + 1].ends);  // The marks have a spare entry.
    int tops[kThreadQueries] = {INT_MIN, INT_MIN};
    const auto raise = [&] {
#pragma unroll
      for (int which = 0; which < kThreadQueries; ++which) {
        uppers_[which] = fmaxf(uppers_[which], scores[which].bound.score_upper_bound(tops[which]));
        tops[which] = INT_MIN;
      }
    };
#pragma unroll
    for (int row = 0; row < kGroupRows; row += 2) {
#pragma unroll
      for (int which = 0; which < kThreadQueries; ++which)
        tops[which] = __vimax3_s32(tops[which], scores[which].levels[row], scores[which].levels[row + 1]);
      if (__builtin_expect((ends >> row / 2 & 1) == 0, 1)) continue;
      raise();
      finish_bundle();
    }
    raise();
  }

  __device__ void store() {}

 private:
  static constexpr float kMaxTerm = 0x1p100F;  ///< No sum of such terms overflows.

  __device__ void finish_bundle() {
    const float first = __fmul_rn(factors_[0], uppers_[0]);
    const float second = __fmul_rn(factors_[1], uppers_[1]);
    const float size = fabsf(first) + fabsf(second);
    float sum = size <= kMaxTerm ? fmaf(-job_.slack, size, first + second) + constant_ : -kInfinity;
#pragma unroll
    for (int distance = kGroupsPerTile; distance < kWarpSize; distance *= 2)
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    if (place_ >= first_place_) atomicAdd(bounds_ + place_, sum);
    place_ += kGroupsPerTile;
    uppers_[0] = uppers_[1] = -kInfinity;
  }

  const DocumentBounding& job_;
  float* bounds_;         ///< The query's.
  uint32_t place_;        ///< Of the document that the thread is in.
  uint32_t first_place_;  ///< It writes no bound before this one: the block's first, in the four lanes that write.
  uint32_t ends_;         ///< Of the next tile.
  float factors_[kThreadQueries];
  float constant_;
  float uppers_[kThreadQueries];  ///< For the document's rows so far.
};

template <typename Loop>
__global__ __launch_bounds__(kThreads<Loop>,
                             1) void bound_documents_kernel(const __grid_constant__ DocumentBounding job) {
  run_block<Loop, BundleEpilogue, false, 0>(BundleWork{{job.screen}, job});
}

LoopKernel<DocumentBounding> bounding_kernel() {
  return {bound_documents_kernel<HopperLoop>, bound_documents_kernel<PortableLoop>};
}

}  // namespace

void load_document_screen(Runtime& runtime, MainLoop loop, size_t max_shared_bytes) {
  bounding_kernel().load(runtime, loop, max_shared_bytes);
}

void launch_bound_documents(const KernelQueue& queue, const DocumentBounding& job) {
  bounding_kernel().launch(queue, job.screen.shape, {SliceWork::query_blocks(job.screen), job.screen.slices}, job);
}

}  // namespace nearside::gpu
