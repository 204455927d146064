/*
 * Saving and loading with a choice of device, progress and a deadline. What index_io_c.h says holds here too. The
 * stages reported are "reading" and "writing", in bytes; a total of 0 means that it is not known yet.
 */
#ifndef NEARSIDE_FILES_H
#define NEARSIDE_FILES_H

#include "compat/faiss/c_api/index_io_c.h"
#include "index.h"
#include "search.h"

#ifdef __cplusplus
extern "C" {
#endif

/** faiss_write_index_fname() with options. A call that is cancelled leaves the old file whole. */
NEARSIDE_API nearside_status nearside_index_save(const FaissIndex* index, const char* path,
                                                 const nearside_call_options* options);

/** Reads an index straight to `device`, placed as by nearside_index_new(), with no second copy of its vectors. */
NEARSIDE_API nearside_status nearside_index_load(FaissIndex** p_index, const char* path, int device,
                                                 FaissGpuResourcesProvider* resources,
                                                 const nearside_call_options* options);

/**
 * The same, but the rows by which an RFlat or Refine index re-ranks stay in the file, which is mapped. So the index may
 * be larger than host memory. The file's checksum is not checked, and it must not be cut short while the index lives.
 */
NEARSIDE_API nearside_status nearside_index_load_rerank_in_file(FaissIndex** p_index, const char* path, int device,
                                                                FaissGpuResourcesProvider* resources,
                                                                const nearside_call_options* options);

/** Takes all `size` bytes and returns 0, or returns anything else to fail the call. It must not use the index. */
typedef int (*nearside_write_callback)(void* context, const void* bytes, size_t size);
/** Fills up to `size` bytes and returns how many: 0 only at the end, and a negative number to fail the call. */
typedef int64_t (*nearside_read_callback)(void* context, void* bytes, size_t size);

/** The same two through callbacks, which run on the calling thread. Reading takes no byte past the index. */
NEARSIDE_API nearside_status nearside_index_write(const FaissIndex* index, nearside_write_callback write, void* context,
                                                  const nearside_call_options* options);
NEARSIDE_API nearside_status nearside_index_read(FaissIndex** p_index, nearside_read_callback read, void* context,
                                                 int device, FaissGpuResourcesProvider* resources,
                                                 const nearside_call_options* options);

#ifdef __cplusplus
}
#endif

#endif
