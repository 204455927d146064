/* Indexes that give the vectors of an inner index the caller's own 64-bit ids. */
#ifndef FAISS_META_INDEXES_C_H
#define FAISS_META_INDEXES_C_H

#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissIndexIDMap;
/** An IDMap that can also find a vector by its id, to reconstruct or replace it. */
typedef struct FaissIndex_H FaissIndexIDMap2;

/**
 * Wraps `index`, on that index's device, without owning it. It must be empty and must not be an IDMap or inside one.
 * While it is wrapped, its own handle can search and read it by position, but cannot add or remove vectors. Free the
 * wrapper with faiss_Index_free().
 */
FAISS_C_API int faiss_IndexIDMap_new(FaissIndexIDMap** p_index, FaissIndex* index);
FAISS_C_API int faiss_IndexIDMap2_new(FaissIndexIDMap2** p_index, FaissIndex* index);

/** `index` if it is of that kind, and otherwise NULL, with no error. An IDMap2 is also an IDMap. */
FAISS_C_API FaissIndexIDMap* faiss_IndexIDMap_cast(FaissIndex* index);
FAISS_C_API FaissIndexIDMap2* faiss_IndexIDMap2_cast(FaissIndex* index);

/** Whether freeing the wrapper frees the inner handle: 0 from the constructors, 1 from the factory and in a copy. */
FAISS_C_API int faiss_IndexIDMap_own_fields(const FaissIndexIDMap* index);
FAISS_C_API int faiss_IndexIDMap2_own_fields(const FaissIndexIDMap2* index);
FAISS_C_API void faiss_IndexIDMap_set_own_fields(FaissIndexIDMap* index, int own_fields);
FAISS_C_API void faiss_IndexIDMap2_set_own_fields(FaissIndexIDMap2* index, int own_fields);

/** Lends the handle of the inner index. */
FAISS_C_API FaissIndex* faiss_IndexIDMap_sub_index(FaissIndexIDMap* index);
FAISS_C_API FaissIndex* faiss_IndexIDMap2_sub_index(FaissIndexIDMap2* index);

/**
 * Lends the id of each position, in host memory, valid until the index is next changed, reserved, trimmed or freed,
 * and stores their number in `p_size` unless that is NULL. A failure gives NULL and 0. Only the array of an IDMap2 may
 * be written to, while no other call runs, and faiss_IndexIDMap2_construct_rev_map() must follow. If the IDMap2 is a
 * shard or a replica, its group then refuses calls until the old ids are back or the member is removed.
 */
FAISS_C_API void faiss_IndexIDMap_id_map(FaissIndexIDMap* index, idx_t** p_id_map, size_t* p_size);
FAISS_C_API void faiss_IndexIDMap2_id_map(FaissIndexIDMap2* index, idx_t** p_id_map, size_t* p_size);

/** Applies writes to the array of faiss_IndexIDMap2_id_map(). Nothing else needs this call. */
FAISS_C_API int faiss_IndexIDMap2_construct_rev_map(FaissIndexIDMap2* index);

#ifdef __cplusplus
}
#endif

#endif
