/* From bleve's fork of Faiss: planning the memory of an add. They work on an IVF index on any device. */
#ifndef FAISS_GPU_INDEX_IVF_C_EX_H
#define FAISS_GPU_INDEX_IVF_C_EX_H

#include "../Index_c.h"
#include "GpuIndex_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissGpuIndexIVF;

FAISS_C_API FaissGpuIndexIVF* faiss_GpuIndexIVF_cast(FaissGpuIndex* index);
FAISS_C_API size_t faiss_GpuIndexIVF_nlist(const FaissGpuIndexIVF* index);
/** Writes the list of each vector. */
FAISS_C_API int faiss_GpuIndexIVF_assign(const FaissGpuIndexIVF* index, idx_t n, const float* x, idx_t* lists);
/** Stores the most bytes that the index takes more on its device with counts[i] more vectors in list i. */
FAISS_C_API int faiss_GpuIndexIVF_compute_required_memory(const FaissGpuIndexIVF* index, size_t nlist,
                                                          const idx_t* counts, size_t* p_size);
/** Reserves that room. */
FAISS_C_API int faiss_GpuIndexIVF_reserve_assigned_memory(FaissGpuIndexIVF* index, size_t nlist, const idx_t* counts);

#ifdef __cplusplus
}
#endif

#endif
