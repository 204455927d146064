/* From bleve's fork of Faiss: scratch that several resources share. */
#ifndef FAISS_GPU_MEMORY_POOL_C_H
#define FAISS_GPU_MEMORY_POOL_C_H

#include "StandardGpuResources_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A pool holds no memory here, and its capacity is no limit: scratch past a stack comes from the device, and goes back
 * after the call. nearside_resources_set_budget() sets a limit.
 */
typedef struct FaissGpuMemoryPool_H FaissGpuMemoryPool;

FAISS_C_API int faiss_GpuMemoryPool_new(int device, size_t capacity, FaissGpuMemoryPool** p_pool);
FAISS_C_API void faiss_GpuMemoryPool_free(FaissGpuMemoryPool* obj);
FAISS_C_API int faiss_StandardGpuResources_setTempMemoryOverflowPool(FaissStandardGpuResources* res,
                                                                     FaissGpuMemoryPool* pool);

#ifdef __cplusplus
}
#endif

#endif
