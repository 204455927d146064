/* Flat indexes, which store every vector and search exactly, and re-ranking by such vectors. */
#ifndef FAISS_INDEX_FLAT_C_H
#define FAISS_INDEX_FLAT_C_H

#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissIndexFlat;
typedef struct FaissIndex_H FaissIndexFlatIP;
typedef struct FaissIndex_H FaissIndexFlatL2;

/** Each makes an empty index for vectors of `d` elements, 1 to 65,536, placed as by faiss_index_factory(). */
FAISS_C_API int faiss_IndexFlat_new_with(FaissIndexFlat** p_index, idx_t d, FaissMetricType metric);
FAISS_C_API int faiss_IndexFlatIP_new_with(FaissIndexFlatIP** p_index, idx_t d);
FAISS_C_API int faiss_IndexFlatL2_new_with(FaissIndexFlatL2** p_index, idx_t d);

/** Each makes an index with d = 0, which refuses vectors and queries. */
FAISS_C_API int faiss_IndexFlat_new(FaissIndexFlat** p_index);
FAISS_C_API int faiss_IndexFlatIP_new(FaissIndexFlatIP** p_index);
FAISS_C_API int faiss_IndexFlatL2_new(FaissIndexFlatL2** p_index);

/** Each is faiss_Index_free(). */
FAISS_C_API void faiss_IndexFlat_free(FaissIndexFlat* obj);
FAISS_C_API void faiss_IndexFlatIP_free(FaissIndexFlatIP* obj);
FAISS_C_API void faiss_IndexFlatL2_free(FaissIndexFlatL2* obj);

/** `index` if it is a Flat index on any device, and otherwise NULL, with no error. "L2norm,Flat" is not one. */
FAISS_C_API FaissIndexFlat* faiss_IndexFlat_cast(FaissIndex* index);
/** The same for an index that a constructor of that name made, or a copy of one. */
FAISS_C_API FaissIndexFlatIP* faiss_IndexFlatIP_cast(FaissIndex* index);
FAISS_C_API FaissIndexFlatL2* faiss_IndexFlatL2_cast(FaissIndex* index);

/**
 * Lends a host copy of the stored vectors, valid until the index is next changed, trimmed or freed, and stores its
 * number of floats in `p_size` unless that is NULL. Writing to the copy does not change the index. A failure gives
 * NULL and 0.
 */
FAISS_C_API void faiss_IndexFlat_xb(FaissIndexFlat* index, float** p_xb, size_t* p_size);

/**
 * Computes the distance from each of `n` queries to each of its `k` stored vectors in `labels`, with the bits that a
 * search gives. Both arrays hold n * k entries. A negative label gives the worst distance, infinity for L2 and minus
 * infinity for inner product; a label from ntotal on is an error.
 */
FAISS_C_API int faiss_IndexFlat_compute_distance_subset(FaissIndex* index, idx_t n, const float* x, idx_t k,
                                                        float* distances, const idx_t* labels);

/** Takes k_factor times k candidates from a base index, and ranks them by float32 copies of the vectors. */
typedef struct FaissIndex_H FaissIndexRefineFlat;

/**
 * Wraps `base_index`, on that index's device, without owning it. It must be empty, and must not be an IDMap. While it
 * is wrapped, its own handle cannot add or remove vectors. A vector's id is its position.
 */
FAISS_C_API int faiss_IndexRefineFlat_new(FaissIndexRefineFlat** p_index, FaissIndex* base_index);
FAISS_C_API void faiss_IndexRefineFlat_free(FaissIndexRefineFlat* obj);
FAISS_C_API FaissIndexRefineFlat* faiss_IndexRefineFlat_cast(FaissIndex* index);
/** Whether freeing the wrapper frees the base: 0 from the constructor, 1 from the factory and in a copy. */
FAISS_C_API int faiss_IndexRefineFlat_own_fields(const FaissIndexRefineFlat* index);
FAISS_C_API void faiss_IndexRefineFlat_set_own_fields(FaissIndexRefineFlat* index, int own_fields);
/** At first 1. A value that is not from 1 to 1,000,000 is ignored, and sets the thread's error. */
FAISS_C_API float faiss_IndexRefineFlat_k_factor(const FaissIndexRefineFlat* index);
FAISS_C_API void faiss_IndexRefineFlat_set_k_factor(FaissIndexRefineFlat* index, float k_factor);

/** A Flat index of one dimension with METRIC_L1, since Faiss's gives absolute differences. It scans all its values. */
typedef struct FaissIndex_H FaissIndexFlat1D;

FAISS_C_API int faiss_IndexFlat1D_new(FaissIndexFlat1D** p_index);
/** The index is always up to date, whatever `continuous_update` is. */
FAISS_C_API int faiss_IndexFlat1D_new_with(FaissIndexFlat1D** p_index, int continuous_update);
FAISS_C_API int faiss_IndexFlat1D_update_permutation(FaissIndexFlat1D* index);
FAISS_C_API FaissIndexFlat1D* faiss_IndexFlat1D_cast(FaissIndex* index);
FAISS_C_API void faiss_IndexFlat1D_free(FaissIndexFlat1D* obj);

#ifdef __cplusplus
}
#endif

#endif
