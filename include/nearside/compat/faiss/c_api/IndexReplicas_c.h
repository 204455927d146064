/*
 * An index of which other indexes, on any devices, each hold all the vectors. A search goes to the least busy one, and
 * a large batch is divided among them. A change happens on all or on none.
 */
#ifndef FAISS_INDEX_REPLICAS_C_H
#define FAISS_INDEX_REPLICAS_C_H

#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissIndexReplicas;

/** Makes one with no replicas. `threaded` has no effect. */
FAISS_C_API int faiss_IndexReplicas_new(FaissIndexReplicas** p_index, idx_t d);
FAISS_C_API int faiss_IndexReplicas_new_with_options(FaissIndexReplicas** p_index, idx_t d, int threaded);
FAISS_C_API void faiss_IndexReplicas_free(FaissIndexReplicas* obj);

/** As faiss_IndexShards_own_indices(). */
FAISS_C_API int faiss_IndexReplicas_own_fields(const FaissIndexReplicas* index);
FAISS_C_API void faiss_IndexReplicas_set_own_fields(FaissIndexReplicas* index, int own_fields);

/**
 * As faiss_IndexShards_add_shard(), but `replica` must hold the vectors that the others hold, in the same order and
 * with the same ids. One that does not is refused. The vectors themselves are compared with those of a replica of the
 * same kind and training, or with any that keeps float32 vectors if this one does too; other lossy codes cannot be
 * compared.
 */
FAISS_C_API int faiss_IndexReplicas_add_replica(FaissIndexReplicas* index, FaissIndex* replica);
FAISS_C_API int faiss_IndexReplicas_remove_replica(FaissIndexReplicas* index, FaissIndex* replica);
/** Lends the handle of replica `i`, from 0. A failure gives NULL. */
FAISS_C_API FaissIndex* faiss_IndexReplicas_at(FaissIndexReplicas* index, int i);

#ifdef __cplusplus
}
#endif

#endif
