/*
 * Placing an index on a device, and managing its memory and its queue. These functions work on the same handles as the
 * faiss_* ones, and any thread may call them at any time. A failed call leaves its outputs and the index as they were.
 */
#ifndef NEARSIDE_INDEX_H
#define NEARSIDE_INDEX_H

#include <stddef.h>
#include <stdint.h>

#include "compat/faiss/c_api/IndexBinary_c.h"
#include "compat/faiss/c_api/Index_c.h"
#include "compat/faiss/c_api/gpu/GpuResources_c.h"
#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A device is the number of a GPU, from 0, or one of these. */
enum {
  NEARSIDE_DEVICE_CPU = -1,
  NEARSIDE_DEVICE_AUTO = -2 /**< GPU 0 if it is there and this build has code for it, and otherwise the CPU. */
};

/**
 * Makes an empty index on `device`; `d`, `description` and `metric` are those of faiss_index_factory(). A GPU that is
 * not there gives NEARSIDE_NO_DEVICE. LSH, additive codes such as RQ, IMI, HNSW with M above 64, and metrics other than
 * L2 and inner product run only on the CPU: NEARSIDE_DEVICE_AUTO puts them there, and the number of a GPU gives
 * NEARSIDE_UNSUPPORTED.
 *
 * The index takes its memory within the budgets of `resources`, also on the CPU, and reports to its statistics. It
 * shares ownership of them, so they may be freed first. With NULL it gets resources of its own, with no budget. Free
 * it with faiss_Index_free().
 */
NEARSIDE_API nearside_status nearside_index_new(FaissIndex** p_index, int d, const char* description,
                                                FaissMetricType metric, int device,
                                                FaissGpuResourcesProvider* resources);

/** Makes an independent copy of `source`, from any device, placed as by nearside_index_new(). */
NEARSIDE_API nearside_status nearside_index_copy(FaissIndex** p_index, const FaissIndex* source, int device,
                                                 FaissGpuResourcesProvider* resources);

/** The same for a binary index. */
NEARSIDE_API nearside_status nearside_binary_index_copy(FaissIndexBinary** p_index, const FaissIndexBinary* source,
                                                        int device, FaissGpuResourcesProvider* resources);

/** Stores the number of the index's GPU, the first if it has several, or NEARSIDE_DEVICE_CPU, in `p_device`. */
NEARSIDE_API nearside_status nearside_index_device(const FaissIndex* index, int* p_device);

/** Stores 1 in `p_normalizes` if the index scales vectors to unit length, so that its inner product is the cosine. */
NEARSIDE_API nearside_status nearside_index_normalizes(const FaissIndex* index, int* p_normalizes);

/**
 * Tells how many bytes of device and of host memory an index like this one holds against its budgets once it has
 * reserved `n` vectors. For lists it is the most that they can take, with ids 0, 1, ...; other ids add 8 bytes a vector
 * to each. Scratch, staging and filters come on top. Nothing is allocated; either output may be NULL.
 */
NEARSIDE_API nearside_status nearside_index_estimate(const FaissIndex* index, idx_t n, size_t* p_device_bytes,
                                                     size_t* p_host_bytes);

/**
 * Makes room for `n` vectors in all, so that adds up to that number need no more storage. It never shrinks. An IVF, SQ
 * or PQ index that is not trained takes the room when it is, but refuses at once what could not fit. The message
 * of a refusal says how many vectors would fit, and which description would hold them all.
 */
NEARSIDE_API nearside_status nearside_index_reserve(FaissIndex* index, idx_t n);

/**
 * Moves the float32 vectors of an RFlat index, or of the one that `index` wraps, to host memory if `on_host` is not 0,
 * and otherwise back to its GPU. On the host the CPU re-ranks, with the same results, and a search always waits for
 * its stream. Copies of the index keep the choice. The codes of any other Refine index are never on a GPU.
 */
NEARSIDE_API nearside_status nearside_index_rerank_on_host(FaissIndex* index, int on_host);

/**
 * Moves those vectors or codes, and all later ones, to a mapped file in `folder`. The file has no name, ends with the
 * index, and counts against no budget, so the index may be larger than host memory. A copy has its rows in memory.
 */
NEARSIDE_API nearside_status nearside_index_rerank_in_file(FaissIndex* index, const char* folder);

/**
 * Merges away every dead row, and frees what it can of the room that reserving, growth and removals left unused.
 * Searches go on meanwhile. Memory that a running search or save still reads is freed when that ends.
 */
NEARSIDE_API nearside_status nearside_index_trim(FaissIndex* index);

/** The state of an index's storage, and the work done on it. Shards and replicas report the storage of all members. */
typedef struct nearside_index_counts {
  size_t size;             /**< Set this to sizeof(nearside_index_counts). */
  uint64_t rows;           /**< Vectors that a search can find. */
  uint64_t dead_rows;      /**< Removed or replaced, but still stored. RFlat stores each row twice, and counts both. */
  uint64_t segments;       /**< Tiles of 128 rows, and pages of lists or codes. */
  uint64_t changes;        /**< Adds, upserts, removals and resets that succeeded. */
  uint64_t merges;         /**< Bounded pieces of merging, which a change runs before it returns. */
  uint64_t merged_rows;    /**< Live rows that merges have copied since the index was last empty. */
  uint64_t merges_put_off; /**< Times that a merge was left to a later change, for lack of spare room. */
} nearside_index_counts;

/** Fills `counts` as of the last finished change. It never waits for one. */
NEARSIDE_API nearside_status nearside_index_statistics(const FaissIndex* index, nearside_index_counts* counts);

/**
 * Runs a search of `n` made-up queries for `k` results, so that the first real one of that shape finds its streams,
 * kernels and scratch ready. Call it after loading. The queries and results may take at most 1 GiB.
 */
NEARSIDE_API nearside_status nearside_index_warm_up(const FaissIndex* index, idx_t n, idx_t k);

/**
 * Sets how many small blocking searches may wait for their batch, and how many submitted ones for their turn: at least
 * 1, and at first 16,384 of each. One more gets NEARSIDE_BUSY. A copy of the index starts from the first value.
 */
NEARSIDE_API nearside_status nearside_index_set_queue_limit(FaissIndex* index, size_t calls);

#ifdef __cplusplus
}
#endif

#endif
