/* What bleve's fork of Faiss adds to binary IVF indexes. IndexIVF_c_ex.h describes each function. */
#ifndef FAISS_INDEX_BINARY_IVF_C_EX_H
#define FAISS_INDEX_BINARY_IVF_C_EX_H

#include "IndexBinaryIVF_c.h"
#include "IndexIVF_c.h"

#ifdef __cplusplus
extern "C" {
#endif

FAISS_C_API int faiss_IndexBinaryIVF_set_direct_map(FaissIndexBinaryIVF* index, int direct_map_type);
FAISS_C_API int faiss_IndexBinaryIVF_list_vector_count(const FaissIndexBinaryIVF* index, idx_t* list_counts,
                                                       size_t list_counts_size, const FaissSearchParametersIVF* params);
FAISS_C_API int faiss_IndexBinaryIVF_search_closest_eligible_centroids(const FaissIndexBinaryIVF* index, idx_t n,
                                                                       const uint8_t* x, idx_t k,
                                                                       int32_t* centroid_distances, idx_t* centroid_ids,
                                                                       const FaissSearchParameters* params);
FAISS_C_API int faiss_IndexBinaryIVF_search_preassigned_with_params(const FaissIndexBinaryIVF* index, idx_t n,
                                                                    const uint8_t* x, idx_t k, const idx_t* assign,
                                                                    const int32_t* centroid_dis, int32_t* distances,
                                                                    idx_t* labels, int store_pairs,
                                                                    const FaissSearchParametersIVF* params);
FAISS_C_API int faiss_IndexBinaryIVF_get_centroids_and_cardinality(const FaissIndexBinaryIVF* index,
                                                                   uint8_t* centroid_vectors, size_t* cardinalities,
                                                                   idx_t* centroid_ids);
FAISS_C_API int faiss_Set_quantizers_binary(FaissIndexBinary* target, const FaissIndexBinary* source);

#ifdef __cplusplus
}
#endif

#endif
