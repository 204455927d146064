/* What bleve's fork of Faiss adds to files: indexes to and from bytes in memory. */
#ifndef FAISS_INDEX_IO_C_EX_H
#define FAISS_INDEX_IO_C_EX_H

#include "index_io_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/* These have no effect. An index that is read from bytes has its own copy, so they may be released at once. */
#define FAISS_IO_FLAG_SKIP_PREFETCH 32
#define FAISS_IO_FLAG_READ_MMAP 64
#define FAISS_IO_FLAG_ONDISK_IVF 0x646f0000

/** Stores a new buffer with what faiss_write_index() writes, and its size. */
FAISS_C_API int faiss_write_index_buf(const FaissIndex* idx, size_t* buf_size, uint8_t** buf);
FAISS_C_API int faiss_write_index_binary_buf(const FaissIndexBinary* idx, size_t* buf_size, uint8_t** buf);
/** Frees such a buffer, and sets `*buf` to NULL. */
FAISS_C_API void faiss_free_buf(uint8_t** buf);

/** Reads the index at the start of `limit` bytes. */
FAISS_C_API int faiss_read_index_buf(const uint8_t* buf, size_t limit, int io_flags, FaissIndex** p_out);
FAISS_C_API int faiss_read_index_binary_buf(const uint8_t* buf, size_t limit, int io_flags, FaissIndexBinary** p_out);

#ifdef __cplusplus
}
#endif

#endif
