/*
 * Copying an index between the CPU and a GPU. The source may be on any device and stays as it is. The copy is
 * independent of it, owns its parts and gives the same answers, bit for bit. It shares ownership of its resources, so
 * `provider` may be freed first.
 */
#ifndef FAISS_GPU_AUTO_TUNE_C_H
#define FAISS_GPU_AUTO_TUNE_C_H

#include <stddef.h>

#include "../Index_c.h"
#include "GpuClonerOptions_c.h"
#include "GpuIndex_c.h"
#include "GpuResources_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Copies an index to the CPU. The copy of a GPU index belongs to no resources object; a CPU index is cloned. */
FAISS_C_API int faiss_index_gpu_to_cpu(const FaissIndex* gpu_index, FaissIndex** p_out);

/** Copies an index to the GPU numbered `device`. A GPU that is not there fails as NEARSIDE_NO_DEVICE. */
FAISS_C_API int faiss_index_cpu_to_gpu(FaissGpuResourcesProvider* provider, int device, const FaissIndex* index,
                                       FaissGpuIndex** p_out);

/** The same; `options` may be NULL. */
FAISS_C_API int faiss_index_cpu_to_gpu_with_options(FaissGpuResourcesProvider* provider, int device,
                                                    const FaissIndex* index, const FaissGpuClonerOptions* options,
                                                    FaissGpuIndex** p_out);

/**
 * The same for a list of up to 1,024 GPUs, with a provider for each. Several give an IndexReplicas, or an IndexShards
 * if the options ask for that. A copy of either, to the CPU or to one GPU, is a single index again.
 */
FAISS_C_API int faiss_index_cpu_to_gpu_multiple(FaissGpuResourcesProvider* const* providers_vec, const int* devices,
                                                size_t devices_size, const FaissIndex* index, FaissGpuIndex** p_out);

/** The same; the two sizes must be equal, and `options` may be NULL. */
FAISS_C_API int faiss_index_cpu_to_gpu_multiple_with_options(FaissGpuResourcesProvider* const* providers_vec,
                                                             size_t providers_vec_size, const int* devices,
                                                             size_t devices_size, const FaissIndex* index,
                                                             const FaissGpuMultipleClonerOptions* options,
                                                             FaissGpuIndex** p_out);

#ifdef __cplusplus
}
#endif

#endif
