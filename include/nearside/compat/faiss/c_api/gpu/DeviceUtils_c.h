/* The machine's GPUs. */
#ifndef FAISS_DEVICE_UTILS_C_H
#define FAISS_DEVICE_UTILS_C_H

#include "../faiss_c.h"

/*
 * CUDA's own headers where they can be found, unless NEARSIDE_NO_CUDA_HEADERS is defined, and otherwise the two types
 * that these functions need of them.
 */
#if defined(__has_include) && !defined(NEARSIDE_NO_CUDA_HEADERS)
#if __has_include(<cuda_runtime_api.h>) && __has_include(<cublas_v2.h>)
#define NEARSIDE_HAS_CUDA_HEADERS
#endif
#endif
#ifdef NEARSIDE_HAS_CUDA_HEADERS
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#else
#ifndef __DRIVER_TYPES_H__
typedef struct CUstream_st* cudaStream_t;
#endif
#ifndef CUBLAS_API_H_
typedef struct cublasContext* cublasHandle_t;
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/** Succeeds with 0 where there is no GPU, no driver, or no CUDA in this build. */
FAISS_C_API int faiss_get_num_gpus(int* p_output);

/** Starts or stops collection by an attached CUDA profiler, on the current device. Each fails with no GPU. */
FAISS_C_API int faiss_gpu_profiler_start(void);
FAISS_C_API int faiss_gpu_profiler_stop(void);

/** Waits for all work of the process on every GPU. */
FAISS_C_API int faiss_gpu_sync_all_devices(void);

/** From bleve's fork: stores 0 if an index can go on that GPU, and otherwise the nearside_status that it would get. */
FAISS_C_API int faiss_probe_gpu(int device, int* p_result);
/** From bleve's fork: the bytes that no process has taken. */
FAISS_C_API int faiss_gpu_free_memory(int device, size_t* p_free_bytes);

#ifdef __cplusplus
}
#endif

#endif
