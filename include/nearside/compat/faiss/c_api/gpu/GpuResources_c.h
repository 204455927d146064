/*
 * The streams, cuBLAS handle and pinned memory that a resources object lends. They last as long as the object. Any
 * thread may call; a function that names a device sets it up if need be, and fails if it is not there.
 */
#ifndef FAISS_GPU_RESOURCES_C_H
#define FAISS_GPU_RESOURCES_C_H

#include "../faiss_c.h"
#include "DeviceUtils_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissGpuResources_H FaissGpuResources;
typedef struct FaissGpuResourcesProvider_H FaissGpuResourcesProvider;

/** Indexes keep their resources alive, so the handle may be freed before them. */
FAISS_C_API void faiss_GpuResourcesProvider_free(FaissGpuResourcesProvider* obj);

/** Lends a handle that is valid until the provider is freed. */
FAISS_C_API int faiss_GpuResourcesProvider_getResources(FaissGpuResourcesProvider* provider, FaissGpuResources** p_out);

/** Frees a provider that was cast to this type. A handle from _getResources is only lent, and is left alone. */
FAISS_C_API void faiss_GpuResources_free(FaissGpuResources* obj);

/** Sets the device up now, not at its first use. */
FAISS_C_API int faiss_GpuResources_initializeForDevice(FaissGpuResources* res, int device);

/** The stream of calls with device pointers. It is non-blocking: only such calls order it against the legacy stream. */
FAISS_C_API int faiss_GpuResources_getDefaultStream(FaissGpuResources* res, int device, cudaStream_t* p_out);

/** A second stream, for the caller's own copies. */
FAISS_C_API int faiss_GpuResources_getAsyncCopyStream(FaissGpuResources* res, int device, cudaStream_t* p_out);

/**
 * A handle for the caller's own products, bound to the default stream. The library never uses it. The first request
 * loads cuBLAS, and fails if it is not installed.
 */
FAISS_C_API int faiss_GpuResources_getBlasHandle(FaissGpuResources* res, int device, cublasHandle_t* p_out);

/**
 * Pinned memory for the caller's own use: the size given to _setPinnedMemory, cut to the pinned budget. It is pinned
 * at the first such call after a device is set up; until then the answer is NULL and 0.
 */
FAISS_C_API int faiss_GpuResources_getPinnedMemory(FaissGpuResources* res, void** p_buffer, size_t* p_size);

/** Waits for the default stream. */
FAISS_C_API int faiss_GpuResources_syncDefaultStream(FaissGpuResources* res, int device);

/* The same, for the calling thread's current device. */
FAISS_C_API int faiss_GpuResources_getDefaultStreamCurrentDevice(FaissGpuResources* res, cudaStream_t* p_out);
FAISS_C_API int faiss_GpuResources_getAsyncCopyStreamCurrentDevice(FaissGpuResources* res, cudaStream_t* p_out);
FAISS_C_API int faiss_GpuResources_getBlasHandleCurrentDevice(FaissGpuResources* res, cublasHandle_t* p_out);
FAISS_C_API int faiss_GpuResources_syncDefaultStreamCurrentDevice(FaissGpuResources* res);

#ifdef __cplusplus
}
#endif

#endif
