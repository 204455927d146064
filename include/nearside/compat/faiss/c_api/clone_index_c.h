/* Copying an index. */
#ifndef FAISS_CLONE_INDEX_C_H
#define FAISS_CLONE_INDEX_C_H

#include "IndexBinary_c.h"
#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Makes an independent copy, which owns its parts, on the same device and with the same resources. */
FAISS_C_API int faiss_clone_index(const FaissIndex* index, FaissIndex** p_out);

FAISS_C_API int faiss_clone_index_binary(const FaissIndexBinary* index, FaissIndexBinary** p_out);

#ifdef __cplusplus
}
#endif

#endif
