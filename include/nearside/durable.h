/*
 * Durable indexes. Every change is on the disk before its call returns, and before any search can see it. Changes from
 * several threads share a flush. A change that cannot be flushed fails, and leaves the index as it was.
 *
 * The index lives in two files: `path`, which is an ordinary index file as of the last checkpoint, and the log of later
 * changes, whose name is `path` and "-wal". Loading `path` by name applies the log too.
 */
#ifndef NEARSIDE_DURABLE_H
#define NEARSIDE_DURABLE_H

#include "index.h"
#include "search.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Opens the index at `path` with every change that was acknowledged, placed as by nearside_index_new(). Any index file
 * will do. If there is none, it creates an empty index from `d`, `description` and `metric`.
 *
 * A file that contradicts those three gives NEARSIDE_INVALID_ARGUMENT. With a NULL `description` the file must exist,
 * `metric` is ignored, and `d` may be 0. A file that is open already, in any process, gives NEARSIDE_BUSY. Damage gives
 * NEARSIDE_CORRUPT_FILE, but a torn last record of the log is dropped.
 *
 * faiss_Index_free() closes it, as nearside_index_close() does.
 */
NEARSIDE_API nearside_status nearside_index_open_durable(FaissIndex** p_index, const char* path, int d,
                                                         const char* description, FaissMetricType metric, int device,
                                                         FaissGpuResourcesProvider* resources,
                                                         const nearside_call_options* options);

/** The same for a binary index, with a description of faiss_index_binary_factory(). */
NEARSIDE_API nearside_status nearside_binary_index_open_durable(FaissIndexBinary** p_index, const char* path, int d,
                                                                const char* description, int device,
                                                                FaissGpuResourcesProvider* resources,
                                                                const nearside_call_options* options);

/**
 * Writes every change so far to the index file, and drops them from the log. Searches and changes go on meanwhile.
 * Checkpoints also happen by themselves, so this is for a file that is to be copied, or read by Faiss. Saving a durable
 * index to its own path does the same.
 */
NEARSIDE_API nearside_status nearside_index_checkpoint(FaissIndex* index, const nearside_call_options* options);

/**
 * Sets how many bytes of log start a checkpoint in the background. With 0, as at first, that is half the index file and
 * at least 16 MiB, or fewer if the changes would take long to replay.
 */
NEARSIDE_API nearside_status nearside_index_set_log_limit(FaissIndex* index, size_t bytes);

/**
 * Writes a last checkpoint, removes the log and gives up the lock. If that checkpoint fails, the log stays and nothing
 * is lost. The index can still be searched, but refuses changes. It does nothing to one that is closed or not durable.
 */
NEARSIDE_API nearside_status nearside_index_close(FaissIndex* index);

#ifdef __cplusplus
}
#endif

#endif
