/*
 * An index whose vectors are divided among other indexes, on any devices. They are searched in parallel, and a change
 * happens on all or on none. Ids, selectors and search parameters are those of the whole.
 */
#ifndef FAISS_INDEX_SHARDS_C_H
#define FAISS_INDEX_SHARDS_C_H

#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissIndexShards;

/** Makes one with no shards, and with successive ids. */
FAISS_C_API int faiss_IndexShards_new(FaissIndexShards** p_index, idx_t d);
/** The same, with a choice of `successive_ids`. `threaded` has no effect. */
FAISS_C_API int faiss_IndexShards_new_with_options(FaissIndexShards** p_index, idx_t d, int threaded,
                                                   int successive_ids);
FAISS_C_API void faiss_IndexShards_free(FaissIndexShards* obj);

/** Whether freeing the index, or removing a shard, frees the shards' handles: 0 from the constructors, 1 in a copy. */
FAISS_C_API int faiss_IndexShards_own_indices(const FaissIndexShards* index);
FAISS_C_API void faiss_IndexShards_set_own_indices(FaissIndexShards* index, int own_indices);

/**
 * Whether the ids that a shard brings are raised by the number of vectors before it, or else taken as they are. A
 * shard that numbers its vectors from 0 gets ids past the greatest instead, if those would be in use, as after a
 * removal. A change of this numbers all vectors afresh, shard after shard.
 */
FAISS_C_API int faiss_IndexShards_successive_ids(const FaissIndexShards* index);
FAISS_C_API void faiss_IndexShards_set_successive_ids(FaissIndexShards* index, int successive_ids);

/**
 * Takes in `shard` with its vectors, up to 1,024 shards. It must have the index's `d`, and the metric of the others,
 * and be trained if and only if they are. Until it is removed its own handle can search, read and save it, but cannot
 * add or remove vectors.
 */
FAISS_C_API int faiss_IndexShards_add_shard(FaissIndexShards* index, FaissIndex* shard);
/** Detaches `shard`, which keeps its vectors. */
FAISS_C_API int faiss_IndexShards_remove_shard(FaissIndexShards* index, FaissIndex* shard);
/** Lends the handle of shard `i`, from 0. A failure gives NULL. */
FAISS_C_API FaissIndex* faiss_IndexShards_at(FaissIndexShards* index, int i);

#ifdef __cplusplus
}
#endif

#endif
