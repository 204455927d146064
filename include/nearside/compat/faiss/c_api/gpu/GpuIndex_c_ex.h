/* Names that bleve's fork of Faiss gives to functions of Index_c.h. */
#ifndef FAISS_GPU_INDEX_C_EX_H
#define FAISS_GPU_INDEX_C_EX_H

#include "../Index_c.h"
#include "GpuIndex_c.h"

#ifdef __cplusplus
extern "C" {
#endif

FAISS_C_API int faiss_GpuIndex_d(const FaissGpuIndex* index);
FAISS_C_API int faiss_GpuIndex_train(FaissGpuIndex* index, idx_t n, const float* x);
FAISS_C_API int faiss_GpuIndex_add(FaissGpuIndex* index, idx_t n, const float* x);
FAISS_C_API int faiss_GpuIndex_search(const FaissGpuIndex* index, idx_t n, const float* x, idx_t k, float* distances,
                                      idx_t* labels);
FAISS_C_API void faiss_GpuIndex_free(FaissGpuIndex* obj);

#ifdef __cplusplus
}
#endif

#endif
