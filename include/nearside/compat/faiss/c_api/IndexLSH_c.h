/* Indexes on the CPU that keep the signs of `nbits` projections of a vector. Distances are Hamming distances. */
#ifndef FAISS_INDEX_LSH_C_H
#define FAISS_INDEX_LSH_C_H

#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissIndexLSH;

/** With random projections, and no need for training. */
FAISS_C_API int faiss_IndexLSH_new(FaissIndexLSH** p_index, idx_t d, int nbits);
/** Without `rotate_data` the projections are the first dimensions. `train_thresholds` compares each with its median. */
FAISS_C_API int faiss_IndexLSH_new_with_options(FaissIndexLSH** p_index, idx_t d, int nbits, int rotate_data,
                                                int train_thresholds);
FAISS_C_API void faiss_IndexLSH_free(FaissIndexLSH* obj);
FAISS_C_API FaissIndexLSH* faiss_IndexLSH_cast(FaissIndex* index);
FAISS_C_API int faiss_IndexLSH_nbits(const FaissIndexLSH* index);
FAISS_C_API int faiss_IndexLSH_code_size(const FaissIndexLSH* index);
FAISS_C_API int faiss_IndexLSH_rotate_data(const FaissIndexLSH* index);
FAISS_C_API int faiss_IndexLSH_train_thresholds(const FaissIndexLSH* index);

#ifdef __cplusplus
}
#endif

#endif
