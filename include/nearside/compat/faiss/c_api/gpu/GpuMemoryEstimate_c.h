/* From bleve's fork of Faiss: the memory of a copy on a GPU. */
#ifndef FAISS_GPU_MEMORY_ESTIMATE_C_H
#define FAISS_GPU_MEMORY_ESTIMATE_C_H

#include "../Index_c.h"
#include "GpuClonerOptions_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Stores the most bytes that a copy of `index` takes on that GPU. It copies only the training. `options` may be NULL.
 */
FAISS_C_API int faiss_GpuMemoryEstimate_for_cpu_index(const FaissIndex* index, int device,
                                                      const FaissGpuClonerOptions* options, size_t* p_size);

#ifdef __cplusplus
}
#endif

#endif
