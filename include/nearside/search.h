/*
 * Adding and searching with per-call options, prepared filters, and searches that do not block. What Index_c.h says
 * about threads, host and device memory, limits and results holds here too.
 */
#ifndef NEARSIDE_SEARCH_H
#define NEARSIDE_SEARCH_H

#include <stddef.h>
#include <stdint.h>

#include "compat/faiss/c_api/Index_c.h"
#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The type of the elements of input vectors. Each converts to float32 exactly. */
enum {
  NEARSIDE_ELEMENT_F32 = 0,
  NEARSIDE_ELEMENT_F16 = 1,  /**< IEEE 754 half precision. */
  NEARSIDE_ELEMENT_BF16 = 2, /**< The upper 16 bits of a float32. */
  NEARSIDE_ELEMENT_I8 = 3,
  NEARSIDE_ELEMENT_U8 = 4
};

/** A selector evaluated for one index and kept on that index's device. */
typedef struct nearside_filter nearside_filter;

/**
 * Told that a long call has done `done` of the `total` steps of a stage. It runs on the calling thread. Its own calls
 * on the index fail with NEARSIDE_INVALID_ARGUMENT. Anything but 0 cancels the call.
 */
typedef int (*nearside_progress_callback)(void* context, const char* stage, int64_t done, int64_t total);

/**
 * Asked whether to cancel a call, as for Ctrl-C. It runs on the calling thread wherever the deadline is checked, which
 * can be every few microseconds, so it should do no more than read a flag or a clock. Its own calls on any index or
 * resources object fail with NEARSIDE_INVALID_ARGUMENT. Anything but 0 cancels the call.
 */
typedef int (*nearside_interrupt_callback)(void* context);

/** Defined in training.h. */
struct nearside_reduction;

/**
 * The options of one call. Zero is the default of every field but `size`, and NULL in place of the struct means all
 * defaults. Later versions add fields at the end; one that this library does not know must be zero.
 *
 *   nearside_call_options options = {0};
 *   options.size = sizeof options;
 */
typedef struct nearside_call_options {
  size_t size;        /**< sizeof(nearside_call_options). */
  int32_t element;    /**< The NEARSIDE_ELEMENT_* type of `x`, which is aligned to it. */
  int32_t use_stream; /**< Nonzero makes `stream` count, even the null stream. */

  /**
   * The cudaStream_t that orders the call's pinned, managed and device arrays, in place of the resources' default
   * stream and the legacy stream. A search whose arrays are all on the index's GPU is only queued on it: the host does
   * not wait, unless the index re-ranks on the host or has shards or replicas.
   */
  void* stream;

  /** Bytes from one vector of `x` to the next: a multiple of the element, and at least a vector. 0 means dense. */
  size_t row_stride;

  /**
   * Nanoseconds from the start of the call to its deadline. 0 means none, and a negative value one that has passed.
   * The deadline is checked at the start, while the call waits, and between the steps of its work; a kernel under way
   * on the device is not interrupted. A call that gives up returns NEARSIDE_DEADLINE_PASSED and changes no index.
   */
  int64_t timeout_ns;

  /** For searches: as in faiss_Index_search_with_params(). */
  const FaissSearchParameters* params;

  /**
   * For searches: `filter_count` filters of this index, either one for all queries or one for each. A NULL entry
   * selects every id. Filters cannot be combined with a selector in `params`.
   */
  const nearside_filter* const* filters;
  size_t filter_count;

  /** For searches: replaces the k_factor of an RFlat or Refine index, from 1 to 1,000,000. */
  double rerank_factor;

  /** For the calls that say so. */
  nearside_progress_callback progress;
  void* progress_context;

  /**
   * For every call that blocks; a submitted search ignores it. A call that it cancels returns NEARSIDE_CANCELLED and
   * changes no index. Small searches that have one still share batches.
   */
  nearside_interrupt_callback interrupt;
  void* interrupt_context;

  /** For nearside_clustering_train() on the vectors of several ranks. Every other call refuses it. */
  const struct nearside_reduction* reduction;
} nearside_call_options;

/**
 * faiss_Index_add() with options, or faiss_Index_add_with_ids() if `ids` is not NULL. Every add and upsert has read its
 * arrays when it returns, also those in device memory.
 */
NEARSIDE_API nearside_status nearside_index_add(FaissIndex* index, idx_t n, const void* x, const idx_t* ids,
                                                const nearside_call_options* options);

/**
 * Replaces the vector of each of the `n` distinct `ids` that the index has, and appends the others, all in one change.
 * A replaced vector keeps its position, but needs room until the old one is merged away. Of several vectors with one
 * id, the latest is replaced and the others are removed. It takes time by `n`. In an index with neither an IDMap nor
 * lists the ids are positions, so new ones must be ntotal, ntotal + 1, ... in that order.
 */
NEARSIDE_API nearside_status nearside_index_upsert(FaissIndex* index, idx_t n, const void* x, const idx_t* ids,
                                                   const nearside_call_options* options);

/** faiss_Index_search() with options. `distances` may be NULL. After a failure the outputs hold nothing of use. */
NEARSIDE_API nearside_status nearside_index_search(const FaissIndex* index, idx_t n, const void* x, idx_t k,
                                                   float* distances, idx_t* labels,
                                                   const nearside_call_options* options);

/** faiss_Index_range_search() with options. */
NEARSIDE_API nearside_status nearside_index_range_search(const FaissIndex* index, idx_t n, const void* x, float radius,
                                                         FaissRangeSearchResult* result,
                                                         const nearside_call_options* options);

/**
 * Prepares `selector` for searches of `index`, at one bit a vector, so that they need not work it out and upload it
 * each time. The filter copies what it needs, the bytes of a bitmap too. It goes on selecting the same ids when the
 * index changes, and catches up in the first search that uses it afterwards. Any number of threads may use it at once.
 */
NEARSIDE_API nearside_status nearside_filter_new(nearside_filter** p_filter, const FaissIndex* index,
                                                 const FaissIDSelector* selector);

/** Frees a filter, before or after its index, also while submitted searches use it. It accepts NULL. */
NEARSIDE_API void nearside_filter_free(nearside_filter* filter);

/** A submitted search that can be waited for. */
typedef struct nearside_request nearside_request;

/**
 * Queues nearside_index_search() and returns at once. One thread for each index runs its submitted searches, merging
 * the small ones that are waiting together. A search is finished when the blocking call would have returned.
 *
 * `x`, `distances`, `labels`, the stream and the bytes of a bitmap selector must stay valid until then. The options,
 * and the index, parameters, selectors and filters, may be freed as soon as this returns.
 *
 * Bad arguments and a full queue (NEARSIDE_BUSY) are reported here, and make no request.
 */
NEARSIDE_API nearside_status nearside_index_submit(const FaissIndex* index, idx_t n, const void* x, idx_t k,
                                                   float* distances, idx_t* labels,
                                                   const nearside_call_options* options, nearside_request** p_request);

/** Stores 1 in `p_finished` if the search has finished, well or badly, and otherwise 0. It does not wait. */
NEARSIDE_API nearside_status nearside_request_poll(const nearside_request* request, int* p_finished);

/**
 * Waits for the search and returns its status; its message becomes the calling thread's last error. Any number of
 * threads may wait, any number of times.
 */
NEARSIDE_API nearside_status nearside_request_wait(const nearside_request* request);

/** Waits for the search, so that its arrays are free again, and frees the request. It accepts NULL. */
NEARSIDE_API void nearside_request_free(nearside_request* request);

/**
 * Told that a submitted search has finished. `message` is "" on success, and is valid until the callback returns.
 *
 * It runs on the index's thread, possibly before the submitting call has returned, and holds up that index's other
 * submitted searches, so it should be brief. It may call the library, even to change or free the index. Waiting for or
 * freeing an unfinished request of the same index fails with NEARSIDE_INVALID_ARGUMENT, and leaves the request valid.
 */
typedef void (*nearside_search_callback)(void* context, nearside_status status, const char* message);

/** Like nearside_index_submit(), but calls `callback` exactly once if this returns NEARSIDE_OK, and otherwise never. */
NEARSIDE_API nearside_status nearside_index_submit_with_callback(const FaissIndex* index, idx_t n, const void* x,
                                                                 idx_t k, float* distances, idx_t* labels,
                                                                 const nearside_call_options* options,
                                                                 nearside_search_callback callback, void* context);

#ifdef __cplusplus
}
#endif

#endif
