/*
 * What every index can do.
 *
 * Any thread may call any function on an index at any time, up to its faiss_Index_free(). A search sees the index
 * before or after a change, never between.
 *
 * Each array may be ordinary, pinned, managed or device memory, whatever the others are and wherever the index is. A
 * call with any but ordinary arrays runs after the work on the resources' default stream and, unless that stream was
 * set, on CUDA's legacy stream; later work on those runs after it. Outputs that the host can read are complete on
 * return. An array of no elements may be NULL.
 */
#ifndef FAISS_INDEX_C_H
#define FAISS_INDEX_C_H

#include <stddef.h>

#include "faiss_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissIndex;
typedef struct FaissSearchParameters_H FaissSearchParameters;
typedef struct FaissIDSelector_H FaissIDSelector;
typedef struct FaissRangeSearchResult_H FaissRangeSearchResult;

/** Every index takes the first two. The others are distances that only a Flat index on the CPU has. */
typedef enum FaissMetricType FAISS_C_ANY_INT {
  METRIC_INNER_PRODUCT = 0, /**< The sum of products; larger is better. */
  METRIC_L2 = 1,            /**< The sum of squared differences, with no root taken; smaller is better. */
  METRIC_L1 = 2,
  METRIC_Linf = 3,
  METRIC_Lp = 4,
  METRIC_Canberra = 20,
  METRIC_BrayCurtis = 21,
  METRIC_JensenShannon = 22
} FaissMetricType;

/** Makes parameters that confine a search to the ids in `sel`, which they do not own. NULL selects every id. */
FAISS_C_API int faiss_SearchParameters_new(FaissSearchParameters** p_sp, FaissIDSelector* sel);
FAISS_C_API void faiss_SearchParameters_free(FaissSearchParameters* obj);

/**
 * Frees an index of any kind, and the inner index that it owns. No other call on this handle may be running. Searches
 * that were submitted to it still finish, and its memory goes with the last of them.
 */
FAISS_C_API void faiss_Index_free(FaissIndex* obj);

/** The number of elements in a vector. */
FAISS_C_API int faiss_Index_d(const FaissIndex* index);
/** 1 if the index is ready for vectors, as a Flat index always is. */
FAISS_C_API int faiss_Index_is_trained(const FaissIndex* index);
/** The number of vectors stored. It does not wait for a change that is under way. */
FAISS_C_API idx_t faiss_Index_ntotal(const FaissIndex* index);
FAISS_C_API FaissMetricType faiss_Index_metric_type(const FaissIndex* index);
/** A flag that is stored and has no effect. */
FAISS_C_API int faiss_Index_verbose(const FaissIndex* index);
FAISS_C_API void faiss_Index_set_verbose(FaissIndex* index, int verbose);

/**
 * Learns what the index lacks, of transforms and centroids, from a sample of the n * d floats of `x`, and learns its
 * codes anew. An index that needs none of these, or that holds vectors, checks the arguments and does not read `x`.
 */
FAISS_C_API int faiss_Index_train(FaissIndex* index, idx_t n, const float* x);

/**
 * Appends the n * d floats of `x`, with the ids ntotal, ntotal + 1, ... An IVF index whose greatest id is ntotal or
 * more goes on from that id. All are refused if one has NaN, infinity or a value that the code cannot hold, or if the
 * index would pass 4,000,000,000 vectors. An IDMap refuses this call.
 */
FAISS_C_API int faiss_Index_add(FaissIndex* index, idx_t n, const float* x);

/** Like faiss_Index_add(), with the `n` ids of `xids`, which may repeat but not be -1. It needs an IDMap or IVF. */
FAISS_C_API int faiss_Index_add_with_ids(FaissIndex* index, idx_t n, const float* x, const idx_t* xids);

/**
 * Finds the `k` best vectors (1 to 16,777,216) for each of the `n` queries in `x`. `distances` and `labels` receive
 * n * k entries, best first; of equal ones, the vector stored earlier comes first. Label -1, with the distance FLT_MAX
 * for L2 and -FLT_MAX for inner product, pads a short row and fills the row of a query that has NaN or infinity.
 *
 * Small searches that overlap in time share one pass over the index, which never changes an answer. Such a search
 * fails as NEARSIDE_BUSY if the queue is full (nearside_index_set_queue_limit()).
 */
FAISS_C_API int faiss_Index_search(const FaissIndex* index, idx_t n, const float* x, idx_t k, float* distances,
                                   idx_t* labels);

/** Like faiss_Index_search(), among the ids that `params` selects. `params` may be NULL. */
FAISS_C_API int faiss_Index_search_with_params(const FaissIndex* index, idx_t n, const float* x, idx_t k,
                                               const FaissSearchParameters* params, float* distances, idx_t* labels);

/**
 * Finds, for each of the `n` queries, every vector whose L2 distance is below `radius` or whose inner product is above
 * it, best first. `result` was made for at least `n` queries; what it held is replaced. `radius` may not be NaN.
 */
FAISS_C_API int faiss_Index_range_search(const FaissIndex* index, idx_t n, const float* x, float radius,
                                         FaissRangeSearchResult* result);

/** faiss_Index_search() without the distances. */
FAISS_C_API int faiss_Index_assign(FaissIndex* index, idx_t n, const float* x, idx_t* labels, idx_t k);

/** Drops every vector and frees its memory. */
FAISS_C_API int faiss_Index_reset(FaissIndex* index);

/**
 * Removes the vectors whose ids `sel` selects, and stores how many in `n_removed` unless that is NULL. The rest keep
 * their order. An IDMap or an IVF index keeps their ids; the others number them from 0 again. The memory stays for
 * later adds. A list or a short range of ids takes time by its length.
 */
FAISS_C_API int faiss_Index_remove_ids(FaissIndex* index, const FaissIDSelector* sel, size_t* n_removed);

/**
 * Copies the stored vector with the id `key` to the d floats of `recons`. A code is decoded, and transforms
 * are undone as far as they can be. An id that is not there is an error. Of several vectors with one id, it gives the
 * latest. A plain IDMap refuses this call, and so does an index that whitens.
 */
FAISS_C_API int faiss_Index_reconstruct(const FaissIndex* index, idx_t key, float* recons);

/** faiss_Index_reconstruct() for the ids i0 to i0 + ni - 1, into ni * d floats. */
FAISS_C_API int faiss_Index_reconstruct_n(const FaissIndex* index, idx_t i0, idx_t ni, float* recons);

/** Writes `x` minus the stored vector `key` to `residual`; both hold d floats. */
FAISS_C_API int faiss_Index_compute_residual(const FaissIndex* index, const float* x, float* residual, idx_t key);

/** faiss_Index_compute_residual() for `n` vectors and `n` keys. */
FAISS_C_API int faiss_Index_compute_residual_n(const FaissIndex* index, idx_t n, const float* x, float* residuals,
                                               const idx_t* keys);

/** The bytes in the code of one vector: 4 * d for Flat. An IVF code starts with the number of its list. */
FAISS_C_API int faiss_Index_sa_code_size(const FaissIndex* index, size_t* size);
/** Writes the codes of `n` vectors to `bytes`. The index does not change. */
FAISS_C_API int faiss_Index_sa_encode(const FaissIndex* index, idx_t n, const float* x, uint8_t* bytes);
/** Turns `n` codes back into n * d floats. */
FAISS_C_API int faiss_Index_sa_decode(const FaissIndex* index, idx_t n, const uint8_t* bytes, float* x);

#ifdef __cplusplus
}
#endif

#endif
