/* The version of the interface. */
#ifndef FAISS_UTILS_C_H
#define FAISS_UTILS_C_H

#include "../faiss_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The Faiss release whose C interface this library follows. nearside_version() gives the library's own. */
FAISS_C_API const char* faiss_get_version(void);

/** From bleve's fork: packs `n` vectors into bits, lowest first, 1 for a value above 0. `d` is a multiple of 8. */
FAISS_C_API void faiss_real_to_binary(size_t n, size_t d, const float* x, uint8_t* bits);

#ifdef __cplusplus
}
#endif

#endif
