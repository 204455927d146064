/* What bleve's fork of Faiss adds to every index. */
#ifndef FAISS_INDEX_EX_C_H
#define FAISS_INDEX_EX_C_H

#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Writes the vectors with the `n` ids of `keys` to `recons`. */
FAISS_C_API int faiss_Index_reconstruct_batch(const FaissIndex* index, idx_t n, const idx_t* keys, float* recons);

/**
 * Moves the vectors of `other`, which must have the same description and training, to `index`. Only IVF takes an
 * `add_id` other than 0, which it adds to their ids.
 */
FAISS_C_API int faiss_Index_merge_from(FaissIndex* index, FaissIndex* other, idx_t add_id);

/** Stores the most bytes of host memory that the index takes with the vectors that it has. */
FAISS_C_API int faiss_Index_size(const FaissIndex* index, size_t* p_size);

/** The distances from one query to the vectors with these ids, as the index reconstructs them. */
FAISS_C_API int faiss_Index_dist_compute(const FaissIndex* index, const float* query, const idx_t* ids, size_t n_ids,
                                         float* distances);

/** Limits the threads of each later call in the process, whichever thread makes it. 0 lifts the limit. */
FAISS_C_API void faiss_set_omp_threads(unsigned int n);

#ifdef __cplusplus
}
#endif

#endif
