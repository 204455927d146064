/* What bleve's fork of Faiss adds to every binary index. */
#ifndef FAISS_INDEX_BINARY_C_EX_H
#define FAISS_INDEX_BINARY_C_EX_H

#include "IndexBinary_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** As faiss_Index_size(). */
FAISS_C_API int faiss_IndexBinary_size(const FaissIndexBinary* index, size_t* p_size);
/** The bytes of a vector, with those of its list's number in an IVF index. */
FAISS_C_API int faiss_IndexBinary_sa_code_size(const FaissIndexBinary* index, size_t* p_size);

#ifdef __cplusplus
}
#endif

#endif
