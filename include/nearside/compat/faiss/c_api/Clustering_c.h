/* k-means. The same seed and points give the same bits on every device. */
#ifndef FAISS_CLUSTERING_C_H
#define FAISS_CLUSTERING_C_H

#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissClustering_H FaissClustering;
/** The statistics of one k-means iteration. Each takes 40 bytes in an array. */
typedef struct FaissClusteringIterationStats_H FaissClusteringIterationStats;

/** `verbose`, `update_index`, `min_points_per_centroid` and `decode_block_size` are stored, and have no effect. */
typedef struct FaissClusteringParameters {
  int niter; /**< Iterations, by default 25. There is no early stop. */
  int nredo; /**< Random restarts, of which the best is kept; by default 1. */
  int verbose;
  int spherical;     /**< Centroids have unit length. */
  int int_centroids; /**< Centroids are rounded to whole numbers. */
  int update_index;
  int frozen_centroids; /**< Training leaves the centroids of an earlier training as they are. */
  int min_points_per_centroid;
  int max_points_per_centroid; /**< More points than this many times k are sampled: 256. */
  int seed;                    /**< By default 1234. A negative one is taken from the clock. */
  size_t decode_block_size;
} FaissClusteringParameters;

/** Sets the defaults. */
FAISS_C_API void faiss_ClusteringParameters_init(FaissClusteringParameters* params);

/** For `k` centroids, 1 to 16,777,216, of `d` elements. One thread at a time may use it. */
FAISS_C_API int faiss_Clustering_new(FaissClustering** p_clustering, int d, int k);
FAISS_C_API int faiss_Clustering_new_with_params(FaissClustering** p_clustering, int d, int k,
                                                 const FaissClusteringParameters* cp);
FAISS_C_API void faiss_Clustering_free(FaissClustering* clustering);

/**
 * Clusters the `n` vectors of `x`, at least k of them, on the device and by the metric of `index`, which ends up
 * holding just the centroids. On a GPU, `x` may be device memory. It starts from k of the vectors, or from the
 * centroids of an earlier training. nearside_clustering_train() adds progress and cancelling.
 *
 * An IDMap is refused, and so is an index with no room for the centroids. If the memory for adding them runs out even
 * so, an index other than Flat is left empty.
 */
FAISS_C_API int faiss_Clustering_train(FaissClustering* clustering, idx_t n, const float* x, FaissIndex* index);

/** Each lends an array until the next training, and stores its number of elements: k * d, and niter. */
FAISS_C_API void faiss_Clustering_centroids(FaissClustering* clustering, float** centroids, size_t* size);
FAISS_C_API void faiss_Clustering_iteration_stats(FaissClustering* clustering,
                                                  FaissClusteringIterationStats** iteration_stats, size_t* size);

FAISS_C_API size_t faiss_Clustering_d(const FaissClustering* clustering);
FAISS_C_API size_t faiss_Clustering_k(const FaissClustering* clustering);
FAISS_C_API int faiss_Clustering_niter(const FaissClustering* clustering);
FAISS_C_API int faiss_Clustering_nredo(const FaissClustering* clustering);
FAISS_C_API int faiss_Clustering_verbose(const FaissClustering* clustering);
FAISS_C_API int faiss_Clustering_spherical(const FaissClustering* clustering);
FAISS_C_API int faiss_Clustering_int_centroids(const FaissClustering* clustering);
FAISS_C_API int faiss_Clustering_update_index(const FaissClustering* clustering);
FAISS_C_API int faiss_Clustering_frozen_centroids(const FaissClustering* clustering);
FAISS_C_API int faiss_Clustering_min_points_per_centroid(const FaissClustering* clustering);
FAISS_C_API int faiss_Clustering_max_points_per_centroid(const FaissClustering* clustering);
FAISS_C_API int faiss_Clustering_seed(const FaissClustering* clustering);
FAISS_C_API size_t faiss_Clustering_decode_block_size(const FaissClustering* clustering);

/** The sum of the sample's distances to their centroids, before the round moved those. */
FAISS_C_API float faiss_ClusteringIterationStats_obj(const FaissClusteringIterationStats* stats);
/** Seconds since the run began: in all, and spent finding the nearest centroids. */
FAISS_C_API double faiss_ClusteringIterationStats_time(const FaissClusteringIterationStats* stats);
FAISS_C_API double faiss_ClusteringIterationStats_time_search(const FaissClusteringIterationStats* stats);
/** 1 if all clusters have one size, and more otherwise. */
FAISS_C_API double faiss_ClusteringIterationStats_imbalance_factor(const FaissClusteringIterationStats* stats);
/** The number of empty clusters, each of which was refilled by splitting another. */
FAISS_C_API int faiss_ClusteringIterationStats_nsplit(const FaissClusteringIterationStats* stats);

/** Clusters by L2 with the defaults. Writes k * d floats, and the last round's `obj` unless `q_error` is NULL. */
FAISS_C_API int faiss_kmeans_clustering(size_t d, size_t n, size_t k, const float* x, float* centroids, float* q_error);

#ifdef __cplusplus
}
#endif

#endif
