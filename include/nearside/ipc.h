/*
 * Sharing GPU memory with other processes on the same machine, with no copy. One process makes a share and sends its
 * bytes by any means; the others open them. Any thread may call, and a failed call leaves its outputs as they were.
 *
 * The sharing process must keep the share, and stay alive, until the others have freed what they opened: CUDA leaves
 * any later use undefined. The memory counts only against its budget. The bytes carry a checksum against damage, not
 * against forgery, and give access to the memory and to its neighbours in CUDA's allocation, so send them only among
 * processes that trust each other.
 */
#ifndef NEARSIDE_IPC_H
#define NEARSIDE_IPC_H

#include <stddef.h>

#include "buffers.h"
#include "compat/faiss/c_api/Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Keeps shared memory alive, also after its buffer or index is freed. */
typedef struct nearside_share nearside_share;

/**
 * Shares a buffer or a slice of device memory, once the operations queued on it have finished, and the work that an
 * operation with no nearside_order would follow. The processes order their later reads and writes themselves. Other
 * kinds, empty buffers, buffers that were allocated on a stream or opened from a share, and memory that CUDA cannot
 * export get NEARSIDE_UNSUPPORTED.
 */
NEARSIDE_API nearside_status nearside_buffer_share(nearside_share** p_share, const nearside_buffer* buffer);

/**
 * Shares the vectors that a GPU index holds now. It must be Flat, alone or after IDMap, IDMap2 or L2norm; any other
 * gets NEARSIDE_UNSUPPORTED. The share is a snapshot, which the index's later changes do not reach.
 */
NEARSIDE_API nearside_status nearside_index_share(nearside_share** p_share, const FaissIndex* index);

/** Lends the bytes to send, until the share is freed. */
NEARSIDE_API nearside_status nearside_share_bytes(const nearside_share* share, const void** p_bytes, size_t* p_size);

/** It accepts NULL. */
NEARSIDE_API void nearside_share_free(nearside_share* share);

/**
 * Opens another process's buffer on the GPU that holds it, whatever number that has here (NEARSIDE_NO_DEVICE if it has
 * none). Bytes that are damaged, are those of an index or come from this process get NEARSIDE_INVALID_ARGUMENT.
 */
NEARSIDE_API nearside_status nearside_buffer_open(nearside_buffer** p_buffer, FaissStandardGpuResources* resources,
                                                  const void* bytes, size_t size);

/**
 * Opens another process's index in the same way. It answers as the original did, and refuses every change with
 * NEARSIDE_UNSUPPORTED; a copy of it can be changed. It allocates only 16 bytes for each 128 vectors, and the ids of
 * an IDMap. Free it with faiss_Index_free().
 */
NEARSIDE_API nearside_status nearside_index_open(FaissIndex** p_index, FaissStandardGpuResources* resources,
                                                 const void* bytes, size_t size);

#ifdef __cplusplus
}
#endif

#endif
