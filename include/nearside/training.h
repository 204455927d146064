/* Training with progress and cancelling, and finding search settings. */
#ifndef NEARSIDE_TRAINING_H
#define NEARSIDE_TRAINING_H

#include "compat/faiss/c_api/Clustering_c.h"
#include "search.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * faiss_Index_train() with options. It reports each round of the stages "transform", "centroids" and "codebooks". A
 * call that is cancelled, or gives up at its deadline, leaves the index as it was.
 */
NEARSIDE_API nearside_status nearside_index_train(FaissIndex* index, idx_t n, const void* x,
                                                  const nearside_call_options* options);

/** Joins several processes or threads, the ranks, in one k-means. Later versions add fields at the end. */
typedef struct nearside_reduction {
  size_t size;   /**< sizeof(nearside_reduction). */
  int32_t rank;  /**< This caller's, from 0 to ranks - 1. */
  int32_t ranks; /**< From 1 to 1,048,576. */

  /**
   * Replaces each of the `count` values, in host memory, by its sum over all ranks, with the same bits on all. It runs
   * on the calling thread, and all ranks call it with the same counts in the same order. Anything but 0 cancels the
   * call. A rank whose call fails sums no more, so its caller must then make the other ranks' `sum` return nonzero.
   */
  int (*sum)(void* context, double* values, size_t count);
  void* context;
} nearside_reduction;

/**
 * faiss_Clustering_train() with options. It reports each round of the stage "centroids", for each run.
 *
 * With `options->reduction` it clusters the vectors of all ranks, at most 4,000,000,000, of which this rank gives `n`,
 * perhaps none. All get the same centroids and objective. Each rank has its own `clustering` and `index`, on any
 * device. Their d, k, parameters, metric and earlier centroids must be equal on all ranks, which is not checked. A rank
 * can still fail after the last sum, so the callers should compare their statuses.
 */
NEARSIDE_API nearside_status nearside_clustering_train(FaissClustering* clustering, idx_t n, const void* x,
                                                       FaissIndex* index, const nearside_call_options* options);

/** Later versions add fields at the end. */
typedef struct nearside_tuning {
  size_t size;          /**< The caller sets it to sizeof(nearside_tuning). */
  size_t nprobe;        /**< 0 for an index with no lists to choose from. */
  double rerank_factor; /**< 0 for one that does not re-rank. */
  double recall;        /**< With these settings. It is below the goal if no settings reach that. */
  double seconds;       /**< For a search of all the queries with them. */
  size_t ef_search;     /**< 0 for an index that is not a graph. */
} nearside_tuning;

/**
 * Finds the quickest `nprobe` or `efSearch`, and re-rank factor (1, 2, 4, ... 256), with which the `n` sample queries
 * of `x` find at least the share `recall` of their true `k` best, and makes them the index's settings, with no
 * `max_codes`. If none do, it reports the nearest in `result`, leaves the settings alone, and still succeeds. n * k is
 * at most 67,108,864.
 *
 * The true neighbours come from `exact`, a Flat index of the same vectors with the same ids, on any device. It may be
 * NULL if the index can search the vectors exactly itself, as Flat, IVF-Flat, HNSW over float32 and RFlat indexes can,
 * also behind L2norm. The stage reported is "tuning".
 */
NEARSIDE_API nearside_status nearside_index_tune(FaissIndex* index, idx_t n, const void* x, idx_t k, double recall,
                                                 const FaissIndex* exact, nearside_tuning* result,
                                                 const nearside_call_options* options);

/** What an index is needed for. Later versions add fields at the end. */
typedef struct nearside_need {
  size_t size; /**< sizeof(nearside_need). */
  idx_t rows;
  idx_t k;
  double recall;
  uint64_t memory_bytes; /**< The most on its device; 0 for whatever the budget and the device allow. */
} nearside_need;

/** Later versions add fields at the end. */
typedef struct nearside_advice {
  size_t size; /**< The caller sets it to sizeof(nearside_advice). */
  char description[128];
  size_t nprobe;         /**< A first value, for nearside_index_tune() to improve; 0 for an index with no lists. */
  double rerank_factor;  /**< 0 for one that does not re-rank. */
  double recall;         /**< What enough probes reach. It is below the need if no index that fits reaches that. */
  uint64_t device_bytes; /**< As nearside_index_estimate() gives them, like the next. */
  uint64_t host_bytes;
} nearside_advice;

/**
 * Proposes an index for vectors of the dimension and metric of `like`, on its device and within its budgets. An empty
 * "Flat" or "L2norm,Flat" index will do. Fails with NEARSIDE_OVER_BUDGET, naming the smallest, if none fits.
 *
 * `x` is a sample of `n` vectors, at least 1,000 and better 100,000, on which it builds small indexes to measure their
 * recall. The last tenth, up to 1,000, are the queries. With an `n` of 0 the recall is a rule of thumb. The stage
 * reported is "choosing".
 */
NEARSIDE_API nearside_status nearside_index_advise(const FaissIndex* like, const nearside_need* need, idx_t n,
                                                   const void* x, nearside_advice* advice,
                                                   const nearside_call_options* options);

#ifdef __cplusplus
}
#endif

#endif
