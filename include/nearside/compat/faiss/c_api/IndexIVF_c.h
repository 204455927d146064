/*
 * What all IVF indexes can do. Each vector is in the list of its nearest centroid, and a search scans the lists of the
 * query's `nprobe` nearest. Within those it is exact, for the vectors as faiss_Index_reconstruct() gives them.
 * Under a selector it probes on, until it has scanned as many selected vectors as those lists hold in all.
 *
 * Vectors that are added with no ids get some that no vector has: those from ntotal on, or from past the greatest id
 * if that is more. Where they would pass INT64_MAX, they are the least free ones from ntotal on.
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

/**
 * Lends the index of the centroids. While an IVF index that uses it holds vectors, every change to its rows is refused,
 * also a training of another IVF index that would replace them. An empty IVF index follows its quantizer: it lists new
 * vectors by the centroids there, and counts as untrained while those are not `nlist`.
 */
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
 * Keeps or drops a table from id to vector, on the host. Every call works without it: the first that needs the table
 * then builds it, in a pass over the ids. A table that a file had as a hash table stays one.
 */
FAISS_C_API int faiss_IndexIVF_make_direct_map(FaissIndexIVF* index, int new_maintain_direct_map);

/** Prints on standard output a histogram of the lists' sizes. */
FAISS_C_API void faiss_IndexIVF_print_stats(const FaissIndexIVF* index);

/** Moves all vectors of `other`, which has the same centroids and codes, into `index`, with `add_id` added to ids. */
FAISS_C_API int faiss_IndexIVF_merge_from(FaissIndexIVF* index, FaissIndexIVF* other, idx_t add_id);

/**
 * Adds some of the vectors to `other`, which has the same centroids and codes. By `subset_type`:
 *
 *   0  those with a1 <= id < a2
 *   1  those with id % a1 == a2
 *   2  a slice of each list, in proportion, that makes vectors a1 to a2 of all
 *   3  part a2 of a1 of each list
 *   4  the lists from a1 up to a2
 */
FAISS_C_API int faiss_IndexIVF_copy_subset_to(const FaissIndexIVF* index, FaissIndexIVF* other, int subset_type,
                                              idx_t a1, idx_t a2);

/**
 * Searches the lists that `assign` names: nprobe, or nlist if that is less, for each query, with -1 for none.
 * `centroid_dis` is not read. With `store_pairs` a label is the list number times 2^32 plus the offset in the list.
 */
FAISS_C_API int faiss_IndexIVF_search_preassigned(const FaissIndexIVF* index, idx_t n, const float* x, idx_t k,
                                                  const idx_t* assign, const float* centroid_dis, float* distances,
                                                  idx_t* labels, int store_pairs);

/**
 * Trains the codes of an empty index again, and leaves its centroids, which its quantizer must hold. If the codes are
 * of residuals, `x` must be residuals too. `assign` is not read.
 */
FAISS_C_API int faiss_IndexIVF_train_encoder(FaissIndexIVF* index, idx_t n, const float* x, const idx_t* assign);

/** Totals over the searches of all IVF indexes on the CPU, but for those of lists that the caller names. */
typedef struct FaissIndexIVFStats {
  size_t nq;                /**< Queries. */
  size_t nlist;             /**< Each query's first `nprobe` lists, if they are not empty. */
  size_t ndis;              /**< The vectors in those lists, up to `max_codes`, and dead rows among them. */
  size_t nheap_updates;     /**< Stays 0. */
  double quantization_time; /**< Stays 0: choosing lists overlaps scanning them. */
  double search_time;       /**< Milliseconds. */
} FaissIndexIVFStats;

/** The process's one instance. Read it while no search runs. */
FAISS_C_API FaissIndexIVFStats* faiss_get_indexIVF_stats(void);
/** Both set all to 0. */
FAISS_C_API void faiss_IndexIVFStats_reset(FaissIndexIVFStats* stats);
FAISS_C_API void faiss_IndexIVFStats_init(FaissIndexIVFStats* stats);

#ifdef __cplusplus
}
#endif

#endif
