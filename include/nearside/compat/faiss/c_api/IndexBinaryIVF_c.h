/* Binary indexes with inverted lists. Each function is like its namesake in IndexIVF_c.h. */
#ifndef FAISS_INDEX_BINARY_IVF_C_H
#define FAISS_INDEX_BINARY_IVF_C_H

#include "IndexBinary_c.h"
#include "IndexIVF_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndexBinary_H FaissIndexBinaryIVF;

FAISS_C_API void faiss_IndexBinaryIVF_free(FaissIndexBinaryIVF* obj);
FAISS_C_API FaissIndexBinaryIVF* faiss_IndexBinaryIVF_cast(FaissIndexBinary* index);
FAISS_C_API size_t faiss_IndexBinaryIVF_nlist(const FaissIndexBinaryIVF* index);
FAISS_C_API FaissIndexBinary* faiss_IndexBinaryIVF_quantizer(const FaissIndexBinaryIVF* index);
FAISS_C_API size_t faiss_IndexBinaryIVF_nprobe(const FaissIndexBinaryIVF* index);
FAISS_C_API void faiss_IndexBinaryIVF_set_nprobe(FaissIndexBinaryIVF* index, size_t value);
FAISS_C_API size_t faiss_IndexBinaryIVF_max_codes(const FaissIndexBinaryIVF* index);
FAISS_C_API void faiss_IndexBinaryIVF_set_max_codes(FaissIndexBinaryIVF* index, size_t value);
FAISS_C_API int faiss_IndexBinaryIVF_own_fields(const FaissIndexBinaryIVF* index);
FAISS_C_API void faiss_IndexBinaryIVF_set_own_fields(FaissIndexBinaryIVF* index, int value);

/* At first 1 and 0. They are stored, and have no effect. */
FAISS_C_API int faiss_IndexBinaryIVF_use_heap(const FaissIndexBinaryIVF* index);
FAISS_C_API void faiss_IndexBinaryIVF_set_use_heap(FaissIndexBinaryIVF* index, int value);
FAISS_C_API int faiss_IndexBinaryIVF_per_invlist_search(const FaissIndexBinaryIVF* index);
FAISS_C_API void faiss_IndexBinaryIVF_set_per_invlist_search(FaissIndexBinaryIVF* index, int value);

FAISS_C_API int faiss_IndexBinaryIVF_merge_from(FaissIndexBinaryIVF* index, FaissIndexBinaryIVF* other, idx_t add_id);
/** `params`, unless NULL, gives the number of lists for each query. */
FAISS_C_API int faiss_IndexBinaryIVF_search_preassigned(const FaissIndexBinaryIVF* index, idx_t n, const uint8_t* x,
                                                        idx_t k, const idx_t* cidx, const int32_t* cdis, int32_t* dis,
                                                        idx_t* idx, int store_pairs,
                                                        const FaissSearchParametersIVF* params);
FAISS_C_API size_t faiss_IndexBinaryIVF_get_list_size(const FaissIndexBinaryIVF* index, size_t list_no);
FAISS_C_API int faiss_IndexBinaryIVF_make_direct_map(FaissIndexBinaryIVF* index, int new_maintain_direct_map);
FAISS_C_API double faiss_IndexBinaryIVF_imbalance_factor(const FaissIndexBinaryIVF* index);
FAISS_C_API void faiss_IndexBinaryIVF_print_stats(const FaissIndexBinaryIVF* index);

#ifdef __cplusplus
}
#endif

#endif
