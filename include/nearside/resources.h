/*
 * Devices, budgets, statistics and callbacks of a resources object, which faiss_StandardGpuResources_new() makes. Any
 * thread may call these functions at any time. A failed call leaves its outputs and the settings as they were.
 *
 * A struct that the library fills starts with its own size, which the caller sets. Later versions add fields at the
 * end; one that this library does not know is left as it was.
 *
 *   nearside_statistics statistics = {0};
 *   statistics.size = sizeof statistics;
 */
#ifndef NEARSIDE_RESOURCES_H
#define NEARSIDE_RESOURCES_H

#include <stddef.h>
#include <stdint.h>

#include "compat/faiss/c_api/gpu/StandardGpuResources_c.h"
#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Stores the number of usable GPUs: 0 with no driver, in a build without CUDA, and in a child forked after GPU use. */
NEARSIDE_API nearside_status nearside_device_count(int* p_count);

typedef struct nearside_device_facts {
  size_t size; /**< sizeof(nearside_device_facts). */
  char name[256];
  int32_t major; /**< The compute capability: 9 and 0 for sm_90. */
  int32_t minor;
  uint64_t multiprocessors;
  uint64_t total_bytes;
  uint64_t l2_bytes;
  uint64_t shared_bytes_per_block; /**< The most that a kernel may opt in to. */
} nearside_device_facts;

/** Describes a GPU without setting it up. For one that is not there, the message of NEARSIDE_NO_DEVICE says why. */
NEARSIDE_API nearside_status nearside_device_describe(int device, nearside_device_facts* facts);

/** The kinds of memory that have a budget. */
enum {
  NEARSIDE_MEMORY_DEVICE = 0, /**< On all GPUs together. */
  NEARSIDE_MEMORY_PINNED = 1,
  NEARSIDE_MEMORY_HOST = 2 /**< Indexes, buffers and scratch in ordinary memory. */
};

/** The budget that a resources object starts with. */
#define NEARSIDE_UNLIMITED SIZE_MAX

/**
 * Sets a hard limit on one NEARSIDE_MEMORY_* kind. Searches tile down to fit it, and a call that still cannot fit
 * gets NEARSIDE_OVER_BUDGET. So does this one if more than `bytes` stay in use once scratch and staging are freed.
 * CUDA's own memory for contexts, streams, code and cuBLAS handles is not counted.
 */
NEARSIDE_API nearside_status nearside_resources_set_budget(FaissStandardGpuResources* resources, int memory,
                                                           size_t bytes);

/** Frees the scratch and staging memory that no running call or queued work is using. */
NEARSIDE_API nearside_status nearside_resources_trim(FaissStandardGpuResources* resources);

/** What memory is held for. Later versions may add values below NEARSIDE_PURPOSE_SLOTS. */
enum {
  NEARSIDE_PURPOSE_ROWS = 0, /**< Vectors, with the low-precision copy that a search screens first. */
  NEARSIDE_PURPOSE_IDS = 1,
  NEARSIDE_PURPOSE_FILTERS = 2,
  NEARSIDE_PURPOSE_SCRATCH = 3,
  NEARSIDE_PURPOSE_STAGING = 4,
  NEARSIDE_PURPOSE_BUFFERS = 5, /**< Those of buffers.h, and results of arrow.h. */
  NEARSIDE_PURPOSE_SLOTS = 16
};

typedef struct nearside_usage {
  uint64_t live_bytes;
  uint64_t peak_bytes;
} nearside_usage;

typedef struct nearside_memory_statistics {
  uint64_t budget_bytes;
  nearside_usage total;
  nearside_usage by_purpose[NEARSIDE_PURPOSE_SLOTS];
} nearside_memory_statistics;

/** Peaks and counts cover the life of the resources object, and all indexes that use it. */
typedef struct nearside_statistics {
  size_t size; /**< sizeof(nearside_statistics). */
  nearside_memory_statistics device;
  nearside_memory_statistics pinned;
  nearside_memory_statistics host;
  uint64_t queries;           /**< Queries answered. */
  uint64_t batches;           /**< Searches that were run; calls that were merged make one. */
  uint64_t merged_calls;      /**< Calls that shared their batch with another. */
  uint64_t largest_batch;     /**< The most calls in one batch. */
  uint64_t queued_ns;         /**< The time that calls waited for their batch, summed. */
  uint64_t refused_calls;     /**< Calls that found their queue full. */
  uint64_t survivors;         /**< Vectors that passed the screen and were scored in float32. */
  uint64_t slow_path_queries; /**< Queries that the screen could not narrow. */
  uint64_t stack_overflows;   /**< Scratch blocks that did not fit their stack. */
} nearside_statistics;

/** Reads the statistics without waiting for any search. While calls run, the fields are not of one instant. */
NEARSIDE_API nearside_status nearside_resources_statistics(FaissStandardGpuResources* resources,
                                                           nearside_statistics* statistics);

/** Returns `bytes` of device memory, aligned to 256 bytes and ready for use on any stream, or NULL. */
typedef void* (*nearside_allocate_callback)(void* context, int device, size_t bytes);

/** Takes back what was allocated. No queued work of the library uses it any more. */
typedef void (*nearside_free_callback)(void* context, int device, void* memory, size_t bytes);

/**
 * Takes device memory from the caller's pool from now on, within the same budget; NULL for both callbacks goes back
 * to CUDA. Memory always returns to where it came from, so the callbacks and `context` must stay valid until the
 * resources and their indexes are freed. They run on any thread, several at once, with `device` current, and must not
 * call the library.
 */
NEARSIDE_API nearside_status nearside_resources_set_allocator(FaissStandardGpuResources* resources,
                                                              nearside_allocate_callback allocate,
                                                              nearside_free_callback release, void* context);

enum { NEARSIDE_LOG_DEBUG = 0, NEARSIDE_LOG_INFO = 1, NEARSIDE_LOG_WARNING = 2, NEARSIDE_LOG_ERROR = 3 };

/** `level` is a NEARSIDE_LOG_* value. `message` is valid until the callback returns. */
typedef void (*nearside_log_callback)(void* context, int level, const char* message);

/**
 * Sends the object's log to `callback`, or with NULL nowhere, as at first. It runs on any thread, one message at a
 * time, and must not call the library. Once this returns, the old callback is not running and is not called again.
 */
NEARSIDE_API nearside_status nearside_resources_set_log(FaissStandardGpuResources* resources,
                                                        nearside_log_callback callback, void* context);

/**
 * Takes a block of scratch memory, aligned to 256 bytes, for the caller's own work on `stream`, a cudaStream_t of that
 * device. Neither this nor the block's return waits for the stream, and a block that was returned is reused.
 *
 * Searches never wait for callers' blocks, which may take half of what the device budget leaves for scratch
 * (NEARSIDE_OVER_BUDGET), and number 64 on a device (NEARSIDE_BUSY).
 */
NEARSIDE_API nearside_status nearside_resources_take_scratch(FaissStandardGpuResources* resources, int device,
                                                             size_t bytes, void* stream, void** p_block);

/**
 * Returns a block, in any order and from any thread, while its stream still exists. Work that is already queued on
 * the stream may go on using it. NULL is accepted. Blocks that are still out are freed with the resources.
 * Taking and returning get NEARSIDE_UNSUPPORTED while the stream is being captured into a graph.
 */
NEARSIDE_API nearside_status nearside_resources_return_scratch(FaissStandardGpuResources* resources, void* block);

#ifdef __cplusplus
}
#endif

#endif
