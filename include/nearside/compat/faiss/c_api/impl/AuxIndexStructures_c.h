/* The results of range searches, and selectors, which are sets of ids. */
#ifndef FAISS_AUX_INDEX_STRUCTURES_C_H
#define FAISS_AUX_INDEX_STRUCTURES_C_H

#include "../Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Makes a result with no hits for `nq` queries. It is for one thread at a time. */
FAISS_C_API int faiss_RangeSearchResult_new(FaissRangeSearchResult** p_rsr, idx_t nq);
/** The same; with `alloc_lims` 0 its limits are NULL until a search fills it. */
FAISS_C_API int faiss_RangeSearchResult_new_with(FaissRangeSearchResult** p_rsr, idx_t nq, int alloc_lims);
FAISS_C_API void faiss_RangeSearchResult_free(FaissRangeSearchResult* obj);

FAISS_C_API size_t faiss_RangeSearchResult_nq(const FaissRangeSearchResult* rsr);
/** Always 262,144. The number of hits is lims[nq]. */
FAISS_C_API size_t faiss_RangeSearchResult_buffer_size(const FaissRangeSearchResult* rsr);

/** Lends nq + 1 offsets, from 0: the hits of query i are the entries from lims[i] up to, not including, lims[i + 1]. */
FAISS_C_API void faiss_RangeSearchResult_lims(FaissRangeSearchResult* rsr, size_t** lims);
/** Lends the hits, in host memory, until the next search into `rsr`. After a search neither array is NULL. */
FAISS_C_API void faiss_RangeSearchResult_labels(FaissRangeSearchResult* rsr, idx_t** labels, float** distances);

/**
 * For a caller who fills a result: takes lims[0] to lims[nq - 1] as counts of hits, turns them into offsets and
 * allocates the hits. A result that already has its hits refuses.
 */
FAISS_C_API int faiss_RangeSearchResult_do_allocation(FaissRangeSearchResult* rsr);

/*
 * A pointer to any of these may be cast to FaissIDSelector*. A selector never changes, and any number of threads may
 * use it at once. Through an IDMap it sees the caller's ids.
 */
typedef struct FaissIDSelectorRange_H FaissIDSelectorRange;
typedef struct FaissIDSelectorBatch_H FaissIDSelectorBatch;
typedef struct FaissIDSelectorBitmap_H FaissIDSelectorBitmap;
typedef struct FaissIDSelectorNot_H FaissIDSelectorNot;
typedef struct FaissIDSelectorAnd_H FaissIDSelectorAnd;
typedef struct FaissIDSelectorOr_H FaissIDSelectorOr;
typedef struct FaissIDSelectorXOr_H FaissIDSelectorXOr;

/** Each frees a selector of any kind. The selectors, parameters and filters made from it stay usable. */
FAISS_C_API void faiss_IDSelector_free(FaissIDSelector* obj);
FAISS_C_API void faiss_IDSelectorRange_free(FaissIDSelectorRange* obj);
FAISS_C_API void faiss_IDSelectorBitmap_free(FaissIDSelectorBitmap* obj);

/** 1 if `sel` selects `id`, else 0. */
FAISS_C_API int faiss_IDSelector_is_member(const FaissIDSelector* sel, idx_t id);

/** Selects the ids from `imin` up to, not including, `imax`. */
FAISS_C_API int faiss_IDSelectorRange_new(FaissIDSelectorRange** p_sel, idx_t imin, idx_t imax);
FAISS_C_API idx_t faiss_IDSelectorRange_imin(const FaissIDSelectorRange* sel);
FAISS_C_API idx_t faiss_IDSelectorRange_imax(const FaissIDSelectorRange* sel);

/** Selects the `n` ids of `indices`, at most 4,000,000,000, which are copied from any memory and may repeat. */
FAISS_C_API int faiss_IDSelectorBatch_new(FaissIDSelectorBatch** p_sel, size_t n, const idx_t* indices);
/** The width of the hash that screens ids: ceil(log2(n)) + 5. */
FAISS_C_API int faiss_IDSelectorBatch_nbits(const FaissIDSelectorBatch* sel);
/** 2 to the power of nbits, minus 1. */
FAISS_C_API idx_t faiss_IDSelectorBatch_mask(const FaissIDSelectorBatch* sel);

/**
 * Selects id i if bit i % 8 (0 is the lowest) of bitmap[i / 8] is set, and no id outside the `n` bytes. The bytes are
 * borrowed: each call that uses the selector reads them afresh, on the host. Device memory is refused.
 */
FAISS_C_API int faiss_IDSelectorBitmap_new(FaissIDSelectorBitmap** p_sel, size_t n, const uint8_t* bitmap);
FAISS_C_API size_t faiss_IDSelectorBitmap_n(const FaissIDSelectorBitmap* sel);
FAISS_C_API const uint8_t* faiss_IDSelectorBitmap_bitmap(const FaissIDSelectorBitmap* sel);

/**
 * Each combines selectors, and leaves freeing them to the caller. Written out, an expression may be 1,024 levels deep
 * and have 65,536 terms.
 */
FAISS_C_API int faiss_IDSelectorNot_new(FaissIDSelectorNot** p_sel, const FaissIDSelector* sel);
FAISS_C_API int faiss_IDSelectorAnd_new(FaissIDSelectorAnd** p_sel, const FaissIDSelector* lhs_sel,
                                        const FaissIDSelector* rhs_sel);
FAISS_C_API int faiss_IDSelectorOr_new(FaissIDSelectorOr** p_sel, const FaissIDSelector* lhs_sel,
                                       const FaissIDSelector* rhs_sel);
FAISS_C_API int faiss_IDSelectorXOr_new(FaissIDSelectorXOr** p_sel, const FaissIDSelector* lhs_sel,
                                        const FaissIDSelector* rhs_sel);

/** A growing list of hits, in buffers of one size. One thread may use it at a time. */
typedef struct FaissBufferList_H FaissBufferList;

FAISS_C_API int faiss_BufferList_new(FaissBufferList** p_bl, size_t buffer_size);
FAISS_C_API void faiss_BufferList_free(FaissBufferList* obj);
FAISS_C_API size_t faiss_BufferList_buffer_size(const FaissBufferList* bl);
/** The hits in the last buffer, or the buffers' size while there is none. */
FAISS_C_API size_t faiss_BufferList_wp(const FaissBufferList* bl);
/** Starts a new buffer. What the last one has left gets the id -1. */
FAISS_C_API int faiss_BufferList_append_buffer(FaissBufferList* bl);
FAISS_C_API int faiss_BufferList_add(FaissBufferList* bl, idx_t id, float dis);
/** Copies `n` hits from place `ofs` on, counted through the buffers. */
FAISS_C_API int faiss_BufferList_copy_range(FaissBufferList* bl, size_t ofs, size_t n, idx_t* dest_ids,
                                            float* dest_dis);

/** Collects hits for a FaissRangeSearchResult, which it borrows. One thread may use it at a time. */
typedef struct FaissRangeSearchPartialResult_H FaissRangeSearchPartialResult;
/** The hits of one query. It belongs to its partial result. */
typedef struct FaissRangeQueryResult_H FaissRangeQueryResult;

FAISS_C_API int faiss_RangeSearchPartialResult_new(FaissRangeSearchPartialResult** p_res,
                                                   FaissRangeSearchResult* res_in);
/** Faiss has no such function. */
FAISS_C_API void faiss_RangeSearchPartialResult_free(FaissRangeSearchPartialResult* obj);
FAISS_C_API FaissRangeSearchResult* faiss_RangeSearchPartialResult_res(const FaissRangeSearchPartialResult* res);
FAISS_C_API int faiss_RangeSearchPartialResult_new_result(FaissRangeSearchPartialResult* res, idx_t qno,
                                                          FaissRangeQueryResult** qr);
/** Writes the count of each of its queries to the result's `lims`, for faiss_RangeSearchResult_do_allocation(). */
FAISS_C_API int faiss_RangeSearchPartialResult_set_lims(FaissRangeSearchPartialResult* res);
/** Fills the result, which must have no hits yet. */
FAISS_C_API int faiss_RangeSearchPartialResult_finalize(FaissRangeSearchPartialResult* res);

FAISS_C_API int faiss_RangeQueryResult_add(FaissRangeQueryResult* qr, float dis, idx_t id);
FAISS_C_API idx_t faiss_RangeQueryResult_qno(const FaissRangeQueryResult* qr);
FAISS_C_API size_t faiss_RangeQueryResult_nres(const FaissRangeQueryResult* qr);
FAISS_C_API FaissRangeSearchPartialResult* faiss_RangeQueryResult_pres(const FaissRangeQueryResult* qr);

#ifdef __cplusplus
}
#endif

#endif
