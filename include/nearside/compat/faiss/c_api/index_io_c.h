/*
 * Index files, in Faiss's format. An index is saved straight from its device: searches and changes go on
 * meanwhile. One that is read owns its parts, and is placed as by faiss_index_factory(). A truncated or inconsistent
 * file is refused, with the offset and the cause. nearside/files.h adds placement and progress.
 */
#ifndef FAISS_INDEX_IO_C_H
#define FAISS_INDEX_IO_C_H

#include <stdio.h>

#include "IndexBinary_c.h"
#include "Index_c.h"
#include "VectorTransform_c.h"
#include "impl/io_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `io_flags` has no effect: a file is always read into memory, and written whole. */
#define FAISS_IO_FLAG_MMAP 1
#define FAISS_IO_FLAG_READ_ONLY 2

/** Writes a new file beside `fname`, flushes it to the disk and renames it. A failure leaves the old file whole. */
FAISS_C_API int faiss_write_index_fname(const FaissIndex* idx, const char* fname);
/** Writes at the stream's position, and flushes it. */
FAISS_C_API int faiss_write_index(const FaissIndex* idx, FILE* f);
FAISS_C_API int faiss_write_index_custom(const FaissIndex* idx, FaissIOWriter* io_writer, int io_flags);

FAISS_C_API int faiss_read_index_fname(const char* fname, int io_flags, FaissIndex** p_out);
/** Reads from the stream's position, and leaves it just after the index. */
FAISS_C_API int faiss_read_index(FILE* f, int io_flags, FaissIndex** p_out);
FAISS_C_API int faiss_read_index_custom(FaissIOReader* io_reader, int io_flags, FaissIndex** p_out);

/* The same for binary indexes. */
FAISS_C_API int faiss_write_index_binary_fname(const FaissIndexBinary* idx, const char* fname);
FAISS_C_API int faiss_write_index_binary(const FaissIndexBinary* idx, FILE* f);
FAISS_C_API int faiss_write_index_binary_custom(const FaissIndexBinary* idx, FaissIOWriter* io_writer);
FAISS_C_API int faiss_read_index_binary_fname(const char* fname, int io_flags, FaissIndexBinary** p_out);
FAISS_C_API int faiss_read_index_binary(FILE* f, int io_flags, FaissIndexBinary** p_out);
FAISS_C_API int faiss_read_index_binary_custom(FaissIOReader* io_reader, int io_flags, FaissIndexBinary** p_out);

FAISS_C_API int faiss_read_VectorTransform_fname(const char* fname, FaissVectorTransform** p_out);

#ifdef __cplusplus
}
#endif

#endif
