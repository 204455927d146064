// The steps around the tensor-core screen: estimating each query's threshold, and verifying and ranking candidates.
#pragma once

#include "gpu/device/kernel_queue.hpp"
#include "gpu/screen/screen.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

/// Sets each query's threshold to the `rank`-th greatest of its samples, or a little less.
struct ThresholdEstimate {
  QueryView queries;
  Samples samples;
  uint32_t rank = 0;
  float* thresholds = nullptr;
  const uint32_t* counts = nullptr;  ///< With cells, the samples of each query. Its threshold is then only raised.
};
void launch_estimate_thresholds(const KernelQueue& queue, const ThresholdEstimate& estimate);

/// Turns candidates among gathered rows into candidates in the store that those came from.
struct CandidateOrigins {
  CandidateLists candidates;
  uint32_t queries = 0;
  const uint32_t* slots = nullptr;  ///< Where each gathered row came from.
  const uint32_t* live = nullptr;   ///< A bit for each gathered row that has such a slot.
};
void launch_trace_candidates(const KernelQueue& queue, const CandidateOrigins& origins);

/// Scores candidates, the most promising first, and writes the results of each query whose k-th best proves that
/// its threshold dropped nothing better. The other queries are listed as slow.
struct Refine {
  SearchContext context;
  CandidateLists candidates;
  uint32_t max_survivors = 0;
  uint32_t quick_survivors = 0;  ///< No more than those. Past them the float16 tier is quicker, if it narrows the rows.
  uint32_t threads = 0;          ///< 64 to 512.
  KeySpace keys;
  SlowQueries slow;
  uint32_t* early_count = nullptr;  ///< Starts at 0: the queries with more than `quick_survivors` that would leave.
  Key* limits = nullptr;            ///< By query. For a slow one, a key that k rows do not exceed, or kNoKey.
};
void launch_refine(const KernelQueue& queue, const Refine& refine);

/// Writes the best of `count` order keys for each query, where -1 stands for none.
struct RankGiven {
  SearchContext context;
  const int64_t* candidates = nullptr;
  uint32_t count = 0;
  KeySpace keys;
};
void launch_rank_given(const KernelQueue& queue, const RankGiven& given);

}  // namespace nearside::gpu
