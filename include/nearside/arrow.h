/*
 * Arrow record batches, through the C data and C device data interfaces. Any thread may call, and a failed call leaves
 * its outputs as they were.
 *
 * A batch is a struct array with its schema, on ARROW_DEVICE_CPU, _CUDA, _CUDA_HOST or _CUDA_MANAGED. A plain
 * ArrowArray goes into the `array` of a zeroed ArrowDeviceArray with `device_type` ARROW_DEVICE_CPU. Offsets count at
 * every level. Nothing is read before `sync_event`, which points to a cudaEvent_t. CUDA memory is also read in the
 * order of the stream in the call's options, or else of the default streams, as in search.h. Inputs are borrowed and
 * never released. Outputs are the caller's to release, on any thread, before or after anything else is freed.
 */
#ifndef NEARSIDE_ARROW_H
#define NEARSIDE_ARROW_H

#include "arrow_abi.h"
#include "buffers.h"
#include "search.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Copies a batch, with its schema, into one new buffer, and is complete on return. Of a sliced batch only the slice is
 * copied. Every type is taken, nested and dictionary-encoded too, except unions, run-end encoding and the view types
 * (NEARSIDE_UNSUPPORTED). The buffer may be copied whole, or shared with a process; it is not Arrow's IPC format.
 */
NEARSIDE_API nearside_status nearside_batch_pack(nearside_buffer** p_buffer, FaissStandardGpuResources* resources,
                                                 const struct ArrowSchema* schema, const struct ArrowDeviceArray* batch,
                                                 const nearside_buffer_options* options);

/**
 * Gives the batch that was packed at the start of `buffer`, whose address is a multiple of 8. Its columns point into
 * the buffer and keep it alive. Only their description is read, on the buffer's stream, and this waits for that, so
 * `sync_event` is NULL. A description that is damaged gets NEARSIDE_INVALID_ARGUMENT.
 */
NEARSIDE_API nearside_status nearside_batch_view(const nearside_buffer* buffer, struct ArrowSchema* out_schema,
                                                 struct ArrowDeviceArray* out_batch);

/**
 * nearside_index_add() from a batch. `vector_column` names a fixed-size list of d float32, float16, int8 or uint8; NULL
 * means the only fixed-size list. `id_column` names a column of int64, or is NULL for no ids. A null vector, element
 * or id is refused by its row number, and nothing is added. `options->element` and `row_stride` must be 0.
 *
 * The vectors of a batch on the index's GPU do not pass through the host. Those on any other device are copied.
 */
NEARSIDE_API nearside_status nearside_index_add_batch(FaissIndex* index, const struct ArrowSchema* schema,
                                                      const struct ArrowDeviceArray* batch, const char* vector_column,
                                                      const char* id_column, const nearside_call_options* options);

/**
 * nearside_index_search() from such a batch. The results have a row for each query: a copy of `id_column` unless that
 * is NULL, then "labels" and "distances", fixed-size lists of `k` int64 and float32. Label -1 pads a short row.
 *
 * For a GPU index and a batch on its GPU or in managed memory they are device memory, complete at their `sync_event`,
 * and the batch must stay valid until then; the host waits only to allocate them, and to read the bitmap of a column
 * that may have nulls. Otherwise they are ordinary memory, complete on return. They count against the index's budgets
 * until released.
 */
NEARSIDE_API nearside_status nearside_index_search_batch(const FaissIndex* index, const struct ArrowSchema* schema,
                                                         const struct ArrowDeviceArray* batch,
                                                         const char* vector_column, const char* id_column, idx_t k,
                                                         const nearside_call_options* options,
                                                         struct ArrowSchema* out_schema,
                                                         struct ArrowDeviceArray* out_results);

#ifdef __cplusplus
}
#endif

#endif
