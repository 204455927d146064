/* The whole interface: the nearside_* functions, and the faiss_* functions that they add to. */
#ifndef NEARSIDE_NEARSIDE_H
#define NEARSIDE_NEARSIDE_H

#include "arrow.h"
#include "buffers.h"
#include "compat/faiss/c_api/AutoTune_c.h"
#include "compat/faiss/c_api/Clustering_c.h"
#include "compat/faiss/c_api/IndexBinaryFlat_c.h"
#include "compat/faiss/c_api/IndexBinaryIVF_c.h"
#include "compat/faiss/c_api/IndexBinaryIVF_c_ex.h"
#include "compat/faiss/c_api/IndexBinary_c_ex.h"
#include "compat/faiss/c_api/IndexFlat_c.h"
#include "compat/faiss/c_api/IndexHNSW_c.h"
#include "compat/faiss/c_api/IndexIVFFlat_c.h"
#include "compat/faiss/c_api/IndexIVF_c.h"
#include "compat/faiss/c_api/IndexIVF_c_ex.h"
#include "compat/faiss/c_api/IndexLSH_c.h"
#include "compat/faiss/c_api/IndexPreTransform_c.h"
#include "compat/faiss/c_api/IndexScalarQuantizer_c.h"
#include "compat/faiss/c_api/Index_c.h"
#include "compat/faiss/c_api/Index_c_ex.h"
#include "compat/faiss/c_api/MetaIndexes_c.h"
#include "compat/faiss/c_api/clone_index_c.h"
#include "compat/faiss/c_api/error_c.h"
#include "compat/faiss/c_api/gpu/DeviceUtils_c.h"
#include "compat/faiss/c_api/gpu/GpuAutoTune_c.h"
#include "compat/faiss/c_api/gpu/GpuIndexIVF_c_ex.h"
#include "compat/faiss/c_api/gpu/GpuIndex_c_ex.h"
#include "compat/faiss/c_api/gpu/GpuMemoryEstimate_c.h"
#include "compat/faiss/c_api/gpu/GpuMemoryPool_c.h"
#include "compat/faiss/c_api/gpu/StandardGpuResources_c.h"
#include "compat/faiss/c_api/impl/AuxIndexStructures_c.h"
#include "compat/faiss/c_api/index_factory_c.h"
#include "compat/faiss/c_api/index_io_c_ex.h"
#include "compat/faiss/c_api/utils/distances_c.h"
#include "compat/faiss/c_api/utils/utils_c.h"
#include "contents.h"
#include "devices.h"
#include "documents.h"
#include "durable.h"
#include "files.h"
#include "gl.h"
#include "graphs.h"
#include "images.h"
#include "index.h"
#include "ipc.h"
#include "kernels.h"
#include "pipes.h"
#include "resources.h"
#include "search.h"
#include "shards.h"
#include "status.h"
#include "training.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The library's version, such as "0.1.0". */
NEARSIDE_API const char* nearside_version(void);

#ifdef __cplusplus
}
#endif

#endif
