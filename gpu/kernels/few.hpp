// The screen for a few queries, which is bound by memory and by the number of launches.
#pragma once

#include "gpu/kernels/queue.hpp"
#include "gpu/kernels/rerank.hpp"

namespace nearside::gpu {

inline constexpr uint32_t kFewQueries = 4;
inline constexpr uint32_t kSiftThreads = 256;

struct FewSearch {
  Rerank rerank;
  uint32_t scan_blocks = 0;       ///< From k to the number of tiles.
  uint32_t sift_blocks = 0;       ///< For each query.
  uint32_t cached_tiles = 0;      ///< About this many stay in the L2 cache for the next search.
  float* bounds = nullptr;        ///< [query][row of whole tiles]: the most that the row scores; NaN if it is excluded.
  Key* champions = nullptr;       ///< [query][scan block]: the exact key of the block's most promising row.
  uint32_t most_survivors = 0;    ///< More than this count as the slow path.
  uint32_t* survivors = nullptr;  ///< One for each query, zero at the start.
  KeySpace keys;
  Handover handover;
};

/// Reads the codes once and writes `bounds` and `champions`.
void launch_few_scan(const Queue& queue, const FewSearch& search);
/// Scores the rows whose bound reaches the k-th best champion, and writes the results.
void launch_few_sift(const Queue& queue, const FewSearch& search);

}  // namespace nearside::gpu
