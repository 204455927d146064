/*
 * Indexes of vectors of d bits, d / 8 bytes each, by Hamming distance, on the CPU or a GPU. Each function is like its
 * namesake in Index_c.h. Label -1 and the distance INT32_MAX pad a short row.
 */
#ifndef FAISS_INDEX_BINARY_C_H
#define FAISS_INDEX_BINARY_C_H

#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndexBinary_H FaissIndexBinary;

FAISS_C_API void faiss_IndexBinary_free(FaissIndexBinary* obj);
FAISS_C_API int faiss_IndexBinary_d(const FaissIndexBinary* index);
FAISS_C_API int faiss_IndexBinary_is_trained(const FaissIndexBinary* index);
FAISS_C_API idx_t faiss_IndexBinary_ntotal(const FaissIndexBinary* index);
/** Always METRIC_L2, which for bits is the Hamming distance. */
FAISS_C_API FaissMetricType faiss_IndexBinary_metric_type(const FaissIndexBinary* index);
FAISS_C_API int faiss_IndexBinary_verbose(const FaissIndexBinary* index);
FAISS_C_API void faiss_IndexBinary_set_verbose(FaissIndexBinary* index, int verbose);

FAISS_C_API int faiss_IndexBinary_train(FaissIndexBinary* index, idx_t n, const uint8_t* x);
FAISS_C_API int faiss_IndexBinary_add(FaissIndexBinary* index, idx_t n, const uint8_t* x);
FAISS_C_API int faiss_IndexBinary_add_with_ids(FaissIndexBinary* index, idx_t n, const uint8_t* x, const idx_t* xids);
FAISS_C_API int faiss_IndexBinary_reset(FaissIndexBinary* index);
FAISS_C_API int faiss_IndexBinary_remove_ids(FaissIndexBinary* index, const FaissIDSelector* sel, size_t* n_removed);

FAISS_C_API int faiss_IndexBinary_search(const FaissIndexBinary* index, idx_t n, const uint8_t* x, idx_t k,
                                         int32_t* distances, idx_t* labels);
FAISS_C_API int faiss_IndexBinary_search_with_params(const FaissIndexBinary* index, idx_t n, const uint8_t* x, idx_t k,
                                                     const FaissSearchParameters* params, int32_t* distances,
                                                     idx_t* labels);
FAISS_C_API int faiss_IndexBinary_range_search(const FaissIndexBinary* index, idx_t n, const uint8_t* x, int radius,
                                               FaissRangeSearchResult* result);
FAISS_C_API int faiss_IndexBinary_assign(FaissIndexBinary* index, idx_t n, const uint8_t* x, idx_t* labels, idx_t k);
FAISS_C_API int faiss_IndexBinary_reconstruct(const FaissIndexBinary* index, idx_t key, uint8_t* recons);
FAISS_C_API int faiss_IndexBinary_reconstruct_n(const FaissIndexBinary* index, idx_t i0, idx_t ni, uint8_t* recons);

#ifdef __cplusplus
}
#endif

#endif
