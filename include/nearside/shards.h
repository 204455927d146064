/* One index over several devices, and merging the results of several searches. */
#ifndef NEARSIDE_SHARDS_H
#define NEARSIDE_SHARDS_H

#include <stddef.h>

#include "compat/faiss/c_api/IndexReplicas_c.h"
#include "compat/faiss/c_api/IndexShards_c.h"
#include "index.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  NEARSIDE_SHARDS = 0,  /**< Each device holds a part of the vectors. */
  NEARSIDE_REPLICAS = 1 /**< Each device holds all of them. */
};

/**
 * Makes an IndexShards or an IndexReplicas, as `layout` says, that holds a copy of the vectors of `source` under the
 * same ids. It has and owns a member on each of the `count` `devices`, at most 1,024, placed as by
 * nearside_index_new(). A device may be listed more than once. `resources` has an entry for each, or is NULL.
 */
NEARSIDE_API nearside_status nearside_index_distribute(FaissIndex** p_index, const FaissIndex* source, int layout,
                                                       size_t count, const int* devices,
                                                       FaissGpuResourcesProvider* const* resources);

/** Stores the number of shards or replicas in `p_count`: 0 for any other kind of index. */
NEARSIDE_API nearside_status nearside_index_member_count(const FaissIndex* index, size_t* p_count);

/**
 * Merges the results of `parts` searches, at most 65,536, for the same `n` queries. distances[i] and labels[i] each
 * hold `n` rows of `k` results, best first, as a search gives them. Entries with the label -1 are skipped wherever they
 * are. The outputs get the `k` best of each query, padded with -1; of equal distances in different parts, the lower
 * label is first. The arrays may be in any memory, and `merged_distances` may be NULL. A row that is not best first by
 * `metric` is refused, and so is an output that overlaps another array.
 */
NEARSIDE_API nearside_status nearside_merge_results(FaissMetricType metric, idx_t n, idx_t k, size_t parts,
                                                    const float* const* distances, const idx_t* const* labels,
                                                    float* merged_distances, idx_t* merged_labels);

#ifdef __cplusplus
}
#endif

#endif
