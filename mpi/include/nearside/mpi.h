/*
 * One index over the ranks of an MPI communicator, each of which holds a shard on its own GPU or on the CPU. These
 * functions are in libnearside_mpi.
 *
 * Unless its comment says otherwise a function is collective: all ranks call it, in the same order, one call at a time
 * on an index. It uses MPI only on the calling thread, so MPI_THREAD_FUNNELED is enough.
 *
 * A failure on any rank, or an argument that must be the same on all and is not, gives every rank the same status and
 * the same message. The exceptions are those that leave a rank no way to tell the others: a NULL `index`, a
 * communicator that cannot be used, and a failure of MPI itself (NEARSIDE_IO_ERROR), after which the index can only be
 * freed.
 *
 * Each rank has its own `options`. A deadline or a callback that ends the call on one rank ends it on all. A rank's
 * deadline or interrupt also ends its wait for the others, 50 ms later. A rank that makes the call after that fails as
 * well, and the index is as it was on all. A callback's own collective call on the index is refused. No deadline
 * covers a rank that stalls in the middle of a call: see docs/mpi.md.
 *
 * If a rank never makes the call, the others keep a pending request, with which MPI does not allow MPI_Finalize(). End
 * such a job with MPI_Abort().
 */
#ifndef NEARSIDE_MPI_H
#define NEARSIDE_MPI_H

#include <mpi.h>
#include <nearside/nearside.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nearside_mpi_index nearside_mpi_index;

/**
 * The message of the calling thread's latest failed nearside_mpi_* call, or "" if none has failed. It is valid until
 * the thread next fails or ends. Not collective.
 */
NEARSIDE_API const char* nearside_mpi_last_error(void);

/**
 * Makes an empty index over the intracommunicator `comm`, which it duplicates, so the caller may use or free that. The
 * other arguments are those of nearside_index_new(). `d`, `description` and `metric` are the same on all ranks. Every
 * index takes ids, with or without "IDMap" in its description. Keep `resources` until the index is trained or freed.
 */
NEARSIDE_API nearside_status nearside_mpi_index_new(nearside_mpi_index** p_index, MPI_Comm comm, int d,
                                                    const char* description, FaissMetricType metric, int device,
                                                    FaissGpuResourcesProvider* resources);

/**
 * nearside_mpi_index_new() with a deadline or an interrupt. If a rank gives up before all have arrived, its
 * MPI_Comm_idup() of `comm` stays pending, since MPI cannot cancel it. That rank's next new or load on `comm` resumes
 * it, and so matches the late ranks' first. Until then, no rank may start another collective on `comm`.
 */
NEARSIDE_API nearside_status nearside_mpi_index_new_with_options(nearside_mpi_index** p_index, MPI_Comm comm, int d,
                                                                 const char* description, FaissMetricType metric,
                                                                 int device, FaissGpuResourcesProvider* resources,
                                                                 const nearside_call_options* options);

/** Frees an index. It accepts NULL, and may follow MPI_Finalize(). */
NEARSIDE_API void nearside_mpi_index_free(nearside_mpi_index* index);

/** The number of vectors on all ranks together, or 0 for NULL. Not collective. */
NEARSIDE_API idx_t nearside_mpi_index_ntotal(const nearside_mpi_index* index);

/**
 * Lends this rank's shard, an IDMap2, until the index is freed. It is NULL until the index is trained. Between the
 * calls of this header it may be read, searched, reserved and trimmed, have its search settings changed, and have
 * filters prepared for it. Do not add, replace or remove vectors through it: while its size differs from what the
 * collective calls left, they fail. Not collective.
 */
NEARSIDE_API FaissIndex* nearside_mpi_index_shard(const nearside_mpi_index* index);

/**
 * Trains on the vectors of all ranks, of which this one gives the `n` in `x`: dense float32 in host memory, perhaps
 * none. Centroids come from k-means, with each rank assigning its own vectors on its own device. Transforms and codes
 * are learnt on rank 0, from a sample of all ranks' vectors. All ranks end with the same bits, or as they were. An
 * index that is trained already stays as it is.
 */
NEARSIDE_API nearside_status nearside_mpi_index_train(nearside_mpi_index* index, idx_t n, const float* x,
                                                      const nearside_call_options* options);

/**
 * nearside_index_add() of this rank's `n` vectors, perhaps none, to its own shard. A failure is undone on all ranks.
 *
 * `ids` is host memory, and no id is negative. If it is NULL on all ranks that give vectors, these are numbered in the
 * order of the ranks, from one above the largest id that the index has ever held.
 */
NEARSIDE_API nearside_status nearside_mpi_index_add(nearside_mpi_index* index, idx_t n, const void* x, const idx_t* ids,
                                                    const nearside_call_options* options);

/**
 * Removes from each shard the ids that its rank's `selector` selects, and stores the total over all ranks in
 * `*p_removed`, unless that is NULL. A call that fails has removed nothing on any rank.
 */
NEARSIDE_API nearside_status nearside_mpi_index_remove(nearside_mpi_index* index, const FaissIDSelector* selector,
                                                       size_t* p_removed);

/** nearside_mpi_index_remove() with a deadline or an interrupt. Both apply only until all ranks have arrived. */
NEARSIDE_API nearside_status nearside_mpi_index_remove_with_options(nearside_mpi_index* index,
                                                                    const FaissIDSelector* selector, size_t* p_removed,
                                                                    const nearside_call_options* options);

/**
 * nearside_index_search() of all shards, for the queries of the rank `root`. Only there are `x`, `distances`, `labels`
 * and `options->row_stride` used, and the arrays are host memory. `distances` may be NULL. Equal distances go by
 * the order of adding within a shard, and by the lower id between shards.
 *
 * `root`, `n`, `k` and the element type are the same on all ranks. Each rank's parameters and filters apply to its own
 * shard, so all ranks give them or none, with the same settings. A selector need only cover the ids of its shard.
 */
NEARSIDE_API nearside_status nearside_mpi_index_search(nearside_mpi_index* index, int root, idx_t n, const void* x,
                                                       idx_t k, float* distances, idx_t* labels,
                                                       const nearside_call_options* options);

/**
 * nearside_index_search_documents() of all shards, under the rules of nearside_mpi_index_search(). Only the root's
 * `queries` are used. All rows of a document must be on one rank: the first call after an add checks that, and fails
 * with the id of a document that is not.
 */
NEARSIDE_API nearside_status nearside_mpi_index_search_documents(nearside_mpi_index* index, int root,
                                                                 const nearside_document_queries* queries, idx_t k,
                                                                 float* scores, idx_t* ids,
                                                                 const nearside_call_options* options);

/**
 * Saves a trained index in `folder`, which is made if need be. The name is the same on all ranks, which need not share
 * a file system. Each rank writes one file in Faiss's format, and rank 0 then switches a manifest to the new files. So
 * whatever fails, the folder holds the whole of the old index or the whole of the new one.
 */
NEARSIDE_API nearside_status nearside_mpi_index_save(nearside_mpi_index* index, const char* folder,
                                                     const nearside_call_options* options);

/**
 * Loads the index in `folder`. `comm` must have as many ranks as saved it. The other arguments are as in
 * nearside_mpi_index_new_with_options().
 */
NEARSIDE_API nearside_status nearside_mpi_index_load(nearside_mpi_index** p_index, MPI_Comm comm, const char* folder,
                                                     int device, FaissGpuResourcesProvider* resources,
                                                     const nearside_call_options* options);

#ifdef __cplusplus
}
#endif

#endif
