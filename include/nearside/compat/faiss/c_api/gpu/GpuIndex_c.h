/* An index on a GPU. It is an ordinary index: all of Index_c.h works on it. */
#ifndef FAISS_GPU_INDEX_C_H
#define FAISS_GPU_INDEX_C_H

#include "../faiss_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissGpuIndex;
/** No function makes one of these. An index handle, cast to this type, stands for that index's configuration. */
typedef struct FaissGpuIndexConfig_H FaissGpuIndexConfig;

/** The number of the GPU, or -1 for an index on the CPU or after a failure. */
FAISS_C_API int faiss_GpuIndexConfig_device(const FaissGpuIndexConfig* config);

#ifdef __cplusplus
}
#endif

#endif
