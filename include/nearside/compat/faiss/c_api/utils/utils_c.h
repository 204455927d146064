/* The version of the interface. */
#ifndef FAISS_UTILS_C_H
#define FAISS_UTILS_C_H

#include "../faiss_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The Faiss release whose C interface this library follows. nearside_version() gives the library's own. */
FAISS_C_API const char* faiss_get_version(void);

#ifdef __cplusplus
}
#endif

#endif
