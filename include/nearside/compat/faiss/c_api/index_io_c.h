/*
 * Index files, in Faiss's format. An index is saved straight from its device: searches and changes go on
 * meanwhile. One that is read owns its parts, and is placed as by faiss_index_factory(). A truncated or damaged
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

/*
 * For faiss_read_index_fname() on the CPU. With the first, the vectors of a Flat or IVF index stay in the mapped file,
 * whose checksum is not checked. The first change copies them into memory, or with both flags is refused.
 */
#define FAISS_IO_FLAG_MMAP 1
#define FAISS_IO_FLAG_READ_ONLY 2

/**
 * Writes a new file that ends with a checksum, flushes it to the disk and renames it to `fname`. A failure leaves the
 * old file whole. A file that another has open as a durable index is refused.
 */
FAISS_C_API int faiss_write_index_fname(const FaissIndex* idx, const char* fname);
/** Writes the index alone, with no checksum, at the stream's position, and flushes it. */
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
