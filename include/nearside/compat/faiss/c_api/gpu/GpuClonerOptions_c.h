/*
 * Options for copying an index to a GPU. useFloat16, reserveVecs and shard have an effect; the other hints have
 * none, so that a copy gives the same answers. A cloner refuses values that are out of range. An options object is for
 * one thread at a time while it is being set.
 */
#ifndef FAISS_GPU_CLONER_OPTIONS_C_H
#define FAISS_GPU_CLONER_OPTIONS_C_H

#include "../faiss_c.h"
#include "GpuIndicesOptions_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissGpuClonerOptions_H FaissGpuClonerOptions;
typedef struct FaissGpuClonerOptions_H FaissGpuMultipleClonerOptions;

/** Both make the same object, in which every option is 0 unless its comment says otherwise. */
FAISS_C_API int faiss_GpuClonerOptions_new(FaissGpuClonerOptions** p_options);
FAISS_C_API int faiss_GpuMultipleClonerOptions_new(FaissGpuMultipleClonerOptions** p_options);
FAISS_C_API void faiss_GpuClonerOptions_free(FaissGpuClonerOptions* obj);
FAISS_C_API void faiss_GpuMultipleClonerOptions_free(FaissGpuMultipleClonerOptions* obj);

/** How inverted lists keep ids; at first INDICES_64_BIT. */
FAISS_C_API FaissIndicesOptions faiss_GpuClonerOptions_indicesOptions(const FaissGpuClonerOptions* options);
FAISS_C_API void faiss_GpuClonerOptions_set_indicesOptions(FaissGpuClonerOptions* options, FaissIndicesOptions value);

/** Allows half precision for the centroids of inverted lists. */
FAISS_C_API int faiss_GpuClonerOptions_useFloat16CoarseQuantizer(const FaissGpuClonerOptions* options);
FAISS_C_API void faiss_GpuClonerOptions_set_useFloat16CoarseQuantizer(FaissGpuClonerOptions* options, int value);

/** Turns a Flat index, also inside a wrapper, into SQfp16. A copy of that on the CPU is a Flat index again. */
FAISS_C_API int faiss_GpuClonerOptions_useFloat16(const FaissGpuClonerOptions* options);
FAISS_C_API void faiss_GpuClonerOptions_set_useFloat16(FaissGpuClonerOptions* options, int value);

/** Allows precomputed product-quantizer tables. */
FAISS_C_API int faiss_GpuClonerOptions_usePrecomputed(const FaissGpuClonerOptions* options);
FAISS_C_API void faiss_GpuClonerOptions_set_usePrecomputed(FaissGpuClonerOptions* options, int value);

/** How many vectors the copy makes room for, as by nearside_index_reserve(); not negative. */
FAISS_C_API long faiss_GpuClonerOptions_reserveVecs(const FaissGpuClonerOptions* options);
FAISS_C_API void faiss_GpuClonerOptions_set_reserveVecs(FaissGpuClonerOptions* options, long value);

/** Has no effect. */
FAISS_C_API int faiss_GpuClonerOptions_storeTransposed(const FaissGpuClonerOptions* options);
FAISS_C_API void faiss_GpuClonerOptions_set_storeTransposed(FaissGpuClonerOptions* options, int value);

/** Has no effect. */
FAISS_C_API int faiss_GpuClonerOptions_verbose(const FaissGpuClonerOptions* options);
FAISS_C_API void faiss_GpuClonerOptions_set_verbose(FaissGpuClonerOptions* options, int value);

/** Whether several devices divide the vectors, instead of each holding all. */
FAISS_C_API int faiss_GpuMultipleClonerOptions_shard(const FaissGpuMultipleClonerOptions* options);
FAISS_C_API void faiss_GpuMultipleClonerOptions_set_shard(FaissGpuMultipleClonerOptions* options, int value);

/** 1 (at first), 2 or 4. It has no effect: each shard gets a run of the vectors, and the answers are the same. */
FAISS_C_API int faiss_GpuMultipleClonerOptions_shard_type(const FaissGpuMultipleClonerOptions* options);
FAISS_C_API void faiss_GpuMultipleClonerOptions_set_shard_type(FaissGpuMultipleClonerOptions* options, int value);

/** From bleve's fork: 1 for device memory or 2 for managed memory. Either way an index lies in device memory. */
FAISS_C_API void faiss_GpuClonerOptions_set_memorySpace(FaissGpuClonerOptions* options, int value);

#ifdef __cplusplus
}
#endif

#endif
