/* What bleve's fork of Faiss adds to IVF indexes. */
#ifndef FAISS_INDEX_IVF_EX_C_H
#define FAISS_INDEX_IVF_EX_C_H

#include "IndexIVF_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** 0 for no direct map, 1 for an array and 2 for a hash table. */
FAISS_C_API int faiss_IndexIVF_set_direct_map(FaissIndexIVF* index, int direct_map_type);

/** Writes how many vectors of each list the selector of `params` keeps. `list_counts_size` must be nlist. */
FAISS_C_API int faiss_IndexIVF_list_vector_count(const FaissIndexIVF* index, idx_t* list_counts,
                                                 size_t list_counts_size, const FaissSearchParametersIVF* params);

/** Searches the quantizer, among the lists whose numbers the selector of `params` keeps. */
FAISS_C_API int faiss_IndexIVF_search_closest_eligible_centroids(const FaissIndexIVF* index, idx_t n, const float* x,
                                                                 idx_t k, float* centroid_distances,
                                                                 idx_t* centroid_ids,
                                                                 const FaissSearchParameters* params);

/** faiss_IndexIVF_search_preassigned() with the nprobe and the selector of `params`. It scans whole lists. */
FAISS_C_API int faiss_IndexIVF_search_preassigned_with_params(const FaissIndexIVF* index, idx_t n, const float* x,
                                                              idx_t k, const idx_t* assign, const float* centroid_dis,
                                                              float* distances, idx_t* labels, int store_pairs,
                                                              const FaissSearchParametersIVF* params);

/** Writes the centroid, the size and the number of each list. `centroid_ids` may be NULL. */
FAISS_C_API int faiss_IndexIVF_get_centroids_and_cardinality(const FaissIndexIVF* index, float* centroid_vectors,
                                                             size_t* cardinalities, idx_t* centroid_ids);

/** 0 if `index` is an IVF index of RaBitQ codes, and otherwise -1. It sets no error. */
FAISS_C_API int faiss_IndexIVF_has_RaBitQ(const FaissIndex* index);

/** The same as faiss_SearchParametersIVF_new_with(). */
FAISS_C_API int faiss_SearchParametersRaBitQ_new_with(FaissSearchParametersIVF** p_sp, FaissIDSelector* sel,
                                                      size_t nprobe, size_t max_codes);

/** Gives the empty `target` the training of `source`, which must have the same description. */
FAISS_C_API int faiss_Set_quantizers(FaissIndex* target, const FaissIndex* source);

#ifdef __cplusplus
}
#endif

#endif
