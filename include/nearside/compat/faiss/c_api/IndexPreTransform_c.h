/* Indexes that transform vectors and queries on their way to an inner index. */
#ifndef FAISS_INDEX_PRE_TRANSFORM_C_H
#define FAISS_INDEX_PRE_TRANSFORM_C_H

#include "Index_c.h"
#include "VectorTransform_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissIndexPreTransform;

/**
 * Puts `ltrans` in front of `index`, on that index's device, owning neither. Training the result trains both. While it
 * is wrapped, the index's own handle cannot add or remove vectors.
 */
FAISS_C_API int faiss_IndexPreTransform_new_with_transform(FaissIndexPreTransform** p_index,
                                                           FaissVectorTransform* ltrans, FaissIndex* index);
/** The same with no transform yet. */
FAISS_C_API int faiss_IndexPreTransform_new_with(FaissIndexPreTransform** p_index, FaissIndex* index);
/** Makes an index with d = 0, which refuses vectors and queries. */
FAISS_C_API int faiss_IndexPreTransform_new(FaissIndexPreTransform** p_index);

/**
 * Puts one more transform in front, which changes d. No other call on the handle may be running, and it may not be
 * inside a wrapper. Filters that were prepared for it no longer fit it. An index takes at most 64 transforms.
 */
FAISS_C_API int faiss_IndexPreTransform_prepend_transform(FaissIndexPreTransform* index, FaissVectorTransform* ltrans);

FAISS_C_API void faiss_IndexPreTransform_free(FaissIndexPreTransform* obj);
FAISS_C_API FaissIndexPreTransform* faiss_IndexPreTransform_cast(FaissIndex* index);
/** Lends the handle of the inner index. */
FAISS_C_API FaissIndex* faiss_IndexPreTransform_index(const FaissIndexPreTransform* index);
/** Whether freeing it frees the inner index and the transforms: 0 from the constructors, 1 otherwise. */
FAISS_C_API int faiss_IndexPreTransform_own_fields(const FaissIndexPreTransform* index);
FAISS_C_API void faiss_IndexPreTransform_set_own_fields(FaissIndexPreTransform* index, int own_fields);

#ifdef __cplusplus
}
#endif

#endif
