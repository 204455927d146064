/*
 * What all IVF indexes can do. Each vector is in the list of its nearest centroid, and a search scans the lists of the
 * query's `nprobe` nearest. Within those it is exact, for the vectors as faiss_Index_reconstruct() gives them.
 */
#ifndef FAISS_INDEX_IVF_C_H
#define FAISS_INDEX_IVF_C_H

#include "Clustering_c.h"
#include "Index_c.h"
#include "impl/AuxIndexStructures_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissIndexIVF;
/** They replace the index's settings for one search. Do not change them while a call is reading them. */
typedef struct FaissSearchParameters_H FaissSearchParametersIVF;

/** With no selector, 1 list and no limits. */
FAISS_C_API int faiss_SearchParametersIVF_new(FaissSearchParametersIVF** p_sp);
FAISS_C_API int faiss_SearchParametersIVF_new_with(FaissSearchParametersIVF** p_sp, FaissIDSelector* sel, size_t nprobe,
                                                   size_t max_codes);
FAISS_C_API void faiss_SearchParametersIVF_free(FaissSearchParametersIVF* obj);
FAISS_C_API FaissSearchParametersIVF* faiss_SearchParametersIVF_cast(FaissSearchParameters* params);
FAISS_C_API const FaissIDSelector* faiss_SearchParametersIVF_sel(const FaissSearchParametersIVF* params);

/** At least 1. More than there are lists means all. */
FAISS_C_API size_t faiss_SearchParametersIVF_nprobe(const FaissSearchParametersIVF* params);
FAISS_C_API void faiss_SearchParametersIVF_set_nprobe(FaissSearchParametersIVF* params, size_t value);
/** The most vectors scanned for a query, nearest list first; 0 means no limit. */
FAISS_C_API size_t faiss_SearchParametersIVF_max_codes(const FaissSearchParametersIVF* params);
FAISS_C_API void faiss_SearchParametersIVF_set_max_codes(FaissSearchParametersIVF* params, size_t value);
/** A limit on `nprobe`; 0 means none. */
FAISS_C_API size_t faiss_SearchParametersIVF_max_lists_num(const FaissSearchParametersIVF* params);
FAISS_C_API void faiss_SearchParametersIVF_set_max_lists_num(FaissSearchParametersIVF* params, size_t value);
/** Raises `max_codes` to k, and finishes the list in which it is reached. */
FAISS_C_API int faiss_SearchParametersIVF_ensure_topk_full(const FaissSearchParametersIVF* params);
FAISS_C_API void faiss_SearchParametersIVF_set_ensure_topk_full(FaissSearchParametersIVF* params, int value);
/** Stored, and has no effect: a range search scans all its lists. */
FAISS_C_API size_t faiss_SearchParametersIVF_max_empty_result_buckets(const FaissSearchParametersIVF* params);
FAISS_C_API void faiss_SearchParametersIVF_set_max_empty_result_buckets(FaissSearchParametersIVF* params, size_t value);

FAISS_C_API void faiss_IndexIVF_free(FaissIndexIVF* obj);
/** `index` if it is an IVF index on any device, and otherwise NULL, with no error. It does not look inside wrappers. */
FAISS_C_API FaissIndexIVF* faiss_IndexIVF_cast(FaissIndex* index);

FAISS_C_API size_t faiss_IndexIVF_nlist(const FaissIndexIVF* index);
/** For searches with no IVF parameters: at first 1. It may be set while searches run. */
FAISS_C_API size_t faiss_IndexIVF_nprobe(const FaissIndexIVF* index);
FAISS_C_API void faiss_IndexIVF_set_nprobe(FaissIndexIVF* index, size_t nprobe);

/** Lends the index of the centroids. The lists keep those that they were trained with, whatever is then done to it. */
FAISS_C_API FaissIndex* faiss_IndexIVF_quantizer(const FaissIndexIVF* index);
/** Always 0: centroids that the quantizer lacks come from k-means. */
FAISS_C_API char faiss_IndexIVF_quantizer_trains_alone(const FaissIndexIVF* index);
/** Whether freeing the index frees the quantizer: 0 from the constructors, 1 from the factory and in a copy. */
FAISS_C_API int faiss_IndexIVF_own_fields(const FaissIndexIVF* index);
FAISS_C_API void faiss_IndexIVF_set_own_fields(FaissIndexIVF* index, int own_fields);

FAISS_C_API size_t faiss_IndexIVF_get_list_size(const FaissIndexIVF* index, size_t list_no);
/** Writes the ids of a list to as many entries of host memory. */
FAISS_C_API void faiss_IndexIVF_invlists_get_ids(const FaissIndexIVF* index, size_t list_no, idx_t* invlist);
/** 1 if all lists have one size. A search scans about this many times as much as it would then. */
FAISS_C_API double faiss_IndexIVF_imbalance_factor(const FaissIndexIVF* index);

/**
 * Keeps or drops a table from id to vector, on the host. Every call works without it; where the ids are not 0, 1, ...
 * it spares reconstruction and upserts a pass over all of them.
 */
FAISS_C_API int faiss_IndexIVF_make_direct_map(FaissIndexIVF* index, int new_maintain_direct_map);

#ifdef __cplusplus
}
#endif

#endif
