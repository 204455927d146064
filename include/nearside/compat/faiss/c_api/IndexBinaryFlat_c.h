/* Binary indexes that search exactly. A vector's id is its position. */
#ifndef FAISS_INDEX_BINARY_FLAT_C_H
#define FAISS_INDEX_BINARY_FLAT_C_H

#include "IndexBinary_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndexBinary_H FaissIndexBinaryFlat;

FAISS_C_API void faiss_IndexBinaryFlat_free(FaissIndexBinaryFlat* obj);
FAISS_C_API FaissIndexBinaryFlat* faiss_IndexBinaryFlat_cast(FaissIndexBinary* index);

#ifdef __cplusplus
}
#endif

#endif
