// The steps around the tensor-core screen: guessing each query's threshold, and proving and ranking what it kept.
#pragma once

#include "gpu/kernels/queue.hpp"
#include "gpu/kernels/rerank.hpp"
#include "gpu/kernels/screen.hpp"

namespace nearside::gpu {

/// Sets each query's threshold to the `rank`-th greatest of its samples, or a little less.
struct Guess {
  QueryView queries;
  Samples samples;
  uint32_t rank = 0;
  float* thresholds = nullptr;
};
void launch_guess_thresholds(const Queue& queue, const Guess& guess);

/// Scores candidates, the most promising first, and writes the results of each query whose k-th best proves that
/// its threshold dropped nothing better. The other queries are listed as slow.
struct Refine {
  Rerank rerank;
  CandidateLists candidates;
  uint32_t most_survivors = 0;
  uint32_t threads = 0;  ///< 64 to 512.
  KeySpace keys;
  SlowQueries slow;
};
void launch_refine(const Queue& queue, const Refine& refine);

/// Writes the best of `count` positions for each query, where -1 stands for none.
struct RankGiven {
  Rerank rerank;
  const int64_t* positions = nullptr;
  uint32_t count = 0;
  KeySpace keys;
};
void launch_rank_given(const Queue& queue, const RankGiven& given);

}  // namespace nearside::gpu
