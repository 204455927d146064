/* Making and setting up a resources object. Any thread may call at any time, also after its first use. */
#ifndef FAISS_STANDARD_GPU_RESOURCES_C_H
#define FAISS_STANDARD_GPU_RESOURCES_C_H

#include "../faiss_c.h"
#include "GpuResources_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissGpuResourcesProvider_H FaissStandardGpuResources;

/** Touches no device, so it succeeds where there is none. */
FAISS_C_API int faiss_StandardGpuResources_new(FaissStandardGpuResources** p_out);

/** Indexes keep their resources alive, so the handle may be freed before them. */
FAISS_C_API void faiss_StandardGpuResources_free(FaissStandardGpuResources* obj);

/**
 * The most scratch memory, in bytes, that each lane (a stream with its own scratch) keeps; a device has up to four.
 * Work is tiled to fit, and what still does not fit is allocated for the call, so any size works. The default is
 * 1 GiB, or a sixteenth of a smaller card.
 */
FAISS_C_API int faiss_StandardGpuResources_setTempMemory(FaissStandardGpuResources* res, size_t size);

/** The same as a size of 0. */
FAISS_C_API int faiss_StandardGpuResources_noTempMemory(FaissStandardGpuResources* res);

/**
 * The most pinned memory that the library keeps for its copies, 256 MiB by default. It is pinned as needed, and 0
 * works. A change is refused once faiss_GpuResources_getPinnedMemory has lent a block.
 */
FAISS_C_API int faiss_StandardGpuResources_setPinnedMemory(FaissStandardGpuResources* res, size_t size);

/**
 * Makes `stream` the device's default stream, ordered after the work on the old one. The stream is borrowed: keep it
 * until it is replaced, or until the resources and their indexes are freed.
 */
FAISS_C_API int faiss_StandardGpuResources_setDefaultStream(FaissStandardGpuResources* res, int device,
                                                            cudaStream_t stream);

/** Makes CUDA's legacy stream the default stream of every device. */
FAISS_C_API int faiss_StandardGpuResources_setDefaultNullStreamAllDevices(FaissStandardGpuResources* res);

#ifdef __cplusplus
}
#endif

#endif
