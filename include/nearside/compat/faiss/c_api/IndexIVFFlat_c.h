/* IVF indexes that store the vectors as they are. */
#ifndef FAISS_INDEX_IVF_FLAT_C_H
#define FAISS_INDEX_IVF_FLAT_C_H

#include "IndexIVF_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissIndexIVFFlat;

/**
 * Makes an index of `nlist` lists on the device of `quantizer`, without owning that. If the quantizer holds `nlist`
 * vectors, they are the centroids and the index is trained; otherwise training fills it. The first form means L2.
 */
FAISS_C_API int faiss_IndexIVFFlat_new_with(FaissIndexIVFFlat** p_index, FaissIndex* quantizer, size_t d, size_t nlist);
FAISS_C_API int faiss_IndexIVFFlat_new_with_metric(FaissIndexIVFFlat** p_index, FaissIndex* quantizer, size_t d,
                                                   size_t nlist, FaissMetricType metric);

/* As in IndexIVF_c.h, for this kind alone. */
FAISS_C_API void faiss_IndexIVFFlat_free(FaissIndexIVFFlat* obj);
FAISS_C_API FaissIndexIVFFlat* faiss_IndexIVFFlat_cast(FaissIndex* index);
FAISS_C_API size_t faiss_IndexIVFFlat_nlist(const FaissIndexIVFFlat* index);
FAISS_C_API size_t faiss_IndexIVFFlat_nprobe(const FaissIndexIVFFlat* index);
FAISS_C_API void faiss_IndexIVFFlat_set_nprobe(FaissIndexIVFFlat* index, size_t nprobe);
FAISS_C_API FaissIndex* faiss_IndexIVFFlat_quantizer(const FaissIndexIVFFlat* index);
FAISS_C_API char faiss_IndexIVFFlat_quantizer_trains_alone(const FaissIndexIVFFlat* index);
FAISS_C_API int faiss_IndexIVFFlat_own_fields(const FaissIndexIVFFlat* index);
FAISS_C_API void faiss_IndexIVFFlat_set_own_fields(FaissIndexIVFFlat* index, int own_fields);

/** Makes an index with d = 0, which refuses vectors and queries. */
FAISS_C_API int faiss_IndexIVFFlat_new(FaissIndexIVFFlat** p_index);

/** Adds each vector to the list that `precomputed_idx` names. `xids` may be NULL. */
FAISS_C_API int faiss_IndexIVFFlat_add_core(FaissIndexIVFFlat* index, idx_t n, const float* x, const idx_t* xids,
                                            const int64_t* precomputed_idx);
/** nearside_index_upsert(). */
FAISS_C_API int faiss_IndexIVFFlat_update_vectors(FaissIndexIVFFlat* index, int nv, idx_t* idx, const float* v);

#ifdef __cplusplus
}
#endif

#endif
