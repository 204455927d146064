/* Reading and writing index files through callbacks. */
#ifndef FAISS_IO_C_H
#define FAISS_IO_C_H

#include "../faiss_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIOReader_H FaissIOReader;
typedef struct FaissIOWriter_H FaissIOWriter;
/** Each is cast to the type above it. */
typedef struct FaissCustomIOReader_H FaissCustomIOReader;
typedef struct FaissCustomIOWriter_H FaissCustomIOWriter;

/** The callback acts as fread() does. It is called again after a short count, until it returns 0. */
FAISS_C_API int faiss_CustomIOReader_new(FaissCustomIOReader** p_out,
                                         size_t (*callback)(void* ptr, size_t size, size_t nitems));
/** The callback acts as fwrite() does. A short count is an error. */
FAISS_C_API int faiss_CustomIOWriter_new(FaissCustomIOWriter** p_out,
                                         size_t (*callback)(const void* ptr, size_t size, size_t nitems));

FAISS_C_API void faiss_CustomIOReader_free(FaissCustomIOReader* obj);
FAISS_C_API void faiss_CustomIOWriter_free(FaissCustomIOWriter* obj);
FAISS_C_API void faiss_IOReader_free(FaissIOReader* obj);
FAISS_C_API void faiss_IOWriter_free(FaissIOWriter* obj);

#ifdef __cplusplus
}
#endif

#endif
