/* The k-NN graph of a set of vectors, and merging indexes, graphs among them. */
#ifndef NEARSIDE_GRAPHS_H
#define NEARSIDE_GRAPHS_H

#include "index.h"
#include "search.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The flags of nearside_knn_graph(). */
enum {
  /** With many vectors, each is compared only with those around its k-means cell. The distances are still exact. */
  NEARSIDE_KNN_APPROXIMATE = 1,
  /** Scales the vectors to unit length as they are read, so that the inner product is the cosine. */
  NEARSIDE_KNN_UNIT_LENGTH = 2
};

/**
 * Finds for each of the `n` vectors of `x`, which have `d` elements, its `k` best among the others, by METRIC_L2 or
 * METRIC_INNER_PRODUCT. Row i of `labels` and `distances` gets their positions and distances, as from a search. It
 * never has i, but does have vectors that equal vector i. `distances` may be NULL, and all arrays may be in any memory.
 *
 * `n` is at most 2,147,483,647. `device` and `resources` are as in nearside_index_new(). The call holds a copy of the
 * vectors there, and a second of those that it is comparing. It reports the stage "neighbours". A call that fails may
 * have written some rows of its outputs.
 */
NEARSIDE_API nearside_status nearside_knn_graph(idx_t n, int d, const void* x, idx_t k, FaissMetricType metric,
                                                int flags, int device, FaissGpuResourcesProvider* resources,
                                                float* distances, idx_t* labels, const nearside_call_options* options);

/**
 * Adds the vectors of `other` to `index`, in order and with their ids if the index takes ids. Both must have the same
 * description, metric and training, on any devices, so no vector is coded twice. Those of a graph keep their links, and
 * only those between the two graphs are made. `other` is read as a search reads it, and stays as it is. Ids that
 * both have are then there twice. Shards and replicas get NEARSIDE_UNSUPPORTED.
 */
NEARSIDE_API nearside_status nearside_index_merge(FaissIndex* index, const FaissIndex* other);

#ifdef __cplusplus
}
#endif

#endif
