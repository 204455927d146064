// The library keeps a failure's status and message with the thread, and a goroutine may change threads between two
// calls into C. So each function here makes one call of the library and returns its failure with it.
//
// No argument is a void*, for which cgo inspects the whole object around a slice, and panics if that has a pointer.
#ifndef NEARSIDE_GO_BRIDGE_H
#define NEARSIDE_GO_BRIDGE_H

// cgo parses this file several times for each Go file, and CUDA's headers would be most of that work.
#define NEARSIDE_NO_CUDA_HEADERS

#include <nearside/nearside.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  nearside_status status;
  char* message;  // Of a failure, for the receiver to free. NULL if there was no memory for it.
} outcome;

// `code` is what a nearside_* or faiss_* function has just returned.
static inline outcome outcome_of(int code) {
  if (code == 0) return (outcome){NEARSIDE_OK, NULL};
  return (outcome){nearside_last_status(), strdup(nearside_last_message())};
}

static inline outcome go_device_count(int* count) { return outcome_of(nearside_device_count(count)); }
static inline outcome go_device_describe(int device, nearside_device_facts* facts) {
  return outcome_of(nearside_device_describe(device, facts));
}

static inline outcome go_resources_new(FaissStandardGpuResources** out) {
  return outcome_of(faiss_StandardGpuResources_new(out));
}
static inline outcome go_set_budget(FaissStandardGpuResources* resources, int memory, size_t bytes) {
  return outcome_of(nearside_resources_set_budget(resources, memory, bytes));
}
static inline outcome go_set_scratch(FaissStandardGpuResources* resources, size_t bytes) {
  return outcome_of(faiss_StandardGpuResources_setTempMemory(resources, bytes));
}
static inline outcome go_set_staging(FaissStandardGpuResources* resources, size_t bytes) {
  return outcome_of(faiss_StandardGpuResources_setPinnedMemory(resources, bytes));
}
static inline outcome go_resources_trim(FaissStandardGpuResources* resources) {
  return outcome_of(nearside_resources_trim(resources));
}
static inline outcome go_statistics(FaissStandardGpuResources* resources, nearside_statistics* statistics) {
  return outcome_of(nearside_resources_statistics(resources, statistics));
}

static inline outcome go_index_new(FaissIndex** out, int d, const char* description, FaissMetricType metric, int device,
                                   FaissStandardGpuResources* resources) {
  return outcome_of(nearside_index_new(out, d, description, metric, device, resources));
}
static inline outcome go_index_copy(FaissIndex** out, const FaissIndex* index, int device,
                                    FaissStandardGpuResources* resources) {
  return outcome_of(nearside_index_copy(out, index, device, resources));
}
static inline outcome go_index_device(const FaissIndex* index, int* device) {
  return outcome_of(nearside_index_device(index, device));
}
// Whether an IDMap or IVF index holds the ids, also behind transforms or in the first shard or replica.
static inline int go_keeps_ids(FaissIndex* index) {
  size_t members = 0;
  if (nearside_index_member_count(index, &members) == NEARSIDE_OK && members > 0) {
    FaissIndex* shard = faiss_IndexShards_at(index, 0);
    return go_keeps_ids(shard ? shard : faiss_IndexReplicas_at(index, 0));
  }
  while (index && faiss_IndexPreTransform_cast(index)) index = faiss_IndexPreTransform_index(index);
  return faiss_IndexIDMap_cast(index) || faiss_IndexIVF_cast(index);
}
static inline outcome go_estimate(const FaissIndex* index, idx_t n, size_t* device_bytes, size_t* host_bytes) {
  return outcome_of(nearside_index_estimate(index, n, device_bytes, host_bytes));
}
static inline outcome go_reserve(FaissIndex* index, idx_t n) { return outcome_of(nearside_index_reserve(index, n)); }
static inline outcome go_index_trim(FaissIndex* index) { return outcome_of(nearside_index_trim(index)); }
static inline outcome go_index_statistics(const FaissIndex* index, nearside_index_counts* counts) {
  return outcome_of(nearside_index_statistics(index, counts));
}
static inline outcome go_normalizes(const FaissIndex* index, int* normalizes) {
  return outcome_of(nearside_index_normalizes(index, normalizes));
}
static inline outcome go_describe(const FaissIndex* index, char* text, size_t capacity) {
  return outcome_of(nearside_index_describe(index, text, capacity));
}
static inline outcome go_setting(const FaissIndex* index, const char* name, double* value) {
  return outcome_of(nearside_index_setting(index, name, value));
}
static inline outcome go_contains(const FaissIndex* index, idx_t id, uint8_t* found) {
  return outcome_of(nearside_index_contains(index, 1, &id, found));
}
static inline outcome go_ids(const FaissIndex* index, idx_t capacity, idx_t* ids, idx_t* count) {
  return outcome_of(nearside_index_ids(index, capacity, ids, count));
}
static inline outcome go_merge(FaissIndex* index, const FaissIndex* other) {
  return outcome_of(nearside_index_merge(index, other));
}
static inline outcome go_distribute(FaissIndex** out, const FaissIndex* index, int layout, size_t count, int* devices,
                                    FaissStandardGpuResources** resources) {
  return outcome_of(nearside_index_distribute(out, index, layout, count, devices, resources));
}
static inline outcome go_set_log_limit(FaissIndex* index, size_t bytes) {
  return outcome_of(nearside_index_set_log_limit(index, bytes));
}
static inline outcome go_reset(FaissIndex* index) { return outcome_of(faiss_Index_reset(index)); }
static inline outcome go_warm_up(const FaissIndex* index, idx_t n, idx_t k) {
  return outcome_of(nearside_index_warm_up(index, n, k));
}
static inline outcome go_set_queue_limit(FaissIndex* index, size_t calls) {
  return outcome_of(nearside_index_set_queue_limit(index, calls));
}
static inline outcome go_rerank_on_host(FaissIndex* index, int on_host) {
  return outcome_of(nearside_index_rerank_on_host(index, on_host));
}
static inline outcome go_rerank_in_file(FaissIndex* index, const char* folder) {
  return outcome_of(nearside_index_rerank_in_file(index, folder));
}
static inline outcome go_set_parameter(FaissIndex* index, const char* name, double value) {
  FaissParameterSpace* space = NULL;
  const outcome result = outcome_of(faiss_ParameterSpace_new(&space) ||
                                    faiss_ParameterSpace_set_index_parameter(space, index, name, value));
  faiss_ParameterSpace_free(space);
  return result;
}

static inline outcome go_add(FaissIndex* index, idx_t n, const uint8_t* x, const idx_t* ids,
                             nearside_call_options options) {
  return outcome_of(nearside_index_add(index, n, x, ids, &options));
}
static inline outcome go_upsert(FaissIndex* index, idx_t n, const uint8_t* x, const idx_t* ids,
                                nearside_call_options options) {
  return outcome_of(nearside_index_upsert(index, n, x, ids, &options));
}
static inline outcome go_remove(FaissIndex* index, const FaissIDSelector* selector, size_t* removed) {
  return outcome_of(faiss_Index_remove_ids(index, selector, removed));
}
static inline outcome go_reconstruct(const FaissIndex* index, idx_t id, float* vector) {
  return outcome_of(faiss_Index_reconstruct(index, id, vector));
}
static inline outcome go_search(const FaissIndex* index, idx_t n, const uint8_t* x, idx_t k, float* distances,
                                idx_t* ids, nearside_call_options options) {
  return outcome_of(nearside_index_search(index, n, x, k, distances, ids, &options));
}
// `*hits` is the caller's to free, also after a failure.
static inline outcome go_range_search(const FaissIndex* index, idx_t n, const uint8_t* x, float radius,
                                      FaissRangeSearchResult** hits, nearside_call_options options) {
  return outcome_of(faiss_RangeSearchResult_new(hits, n) ||
                    nearside_index_range_search(index, n, x, radius, *hits, &options));
}

static inline outcome go_search_documents(const FaissIndex* index, nearside_document_queries queries, idx_t k,
                                          float* scores, idx_t* ids, idx_t* matches, nearside_call_options options) {
  return outcome_of(nearside_index_search_documents(index, &queries, k, scores, ids, matches, &options));
}
static inline outcome go_upsert_documents(FaissIndex* index, idx_t n, const uint8_t* x, const idx_t* ids,
                                          nearside_call_options options) {
  return outcome_of(nearside_index_upsert_documents(index, n, x, ids, &options));
}

static inline outcome go_select_range(FaissIDSelector** out, idx_t from, idx_t to) {
  return outcome_of(faiss_IDSelectorRange_new((FaissIDSelectorRange**)out, from, to));
}
static inline outcome go_select_ids(FaissIDSelector** out, size_t n, const idx_t* ids) {
  return outcome_of(faiss_IDSelectorBatch_new((FaissIDSelectorBatch**)out, n, ids));
}
static inline outcome go_select_bitmap(FaissIDSelector** out, size_t n, const uint8_t* bits) {
  return outcome_of(faiss_IDSelectorBitmap_new((FaissIDSelectorBitmap**)out, n, bits));
}
static inline outcome go_select_not(FaissIDSelector** out, const FaissIDSelector* a) {
  return outcome_of(faiss_IDSelectorNot_new((FaissIDSelectorNot**)out, a));
}
static inline outcome go_select_and(FaissIDSelector** out, const FaissIDSelector* a, const FaissIDSelector* b) {
  return outcome_of(faiss_IDSelectorAnd_new((FaissIDSelectorAnd**)out, a, b));
}
static inline outcome go_select_or(FaissIDSelector** out, const FaissIDSelector* a, const FaissIDSelector* b) {
  return outcome_of(faiss_IDSelectorOr_new((FaissIDSelectorOr**)out, a, b));
}
static inline outcome go_select_xor(FaissIDSelector** out, const FaissIDSelector* a, const FaissIDSelector* b) {
  return outcome_of(faiss_IDSelectorXOr_new((FaissIDSelectorXOr**)out, a, b));
}
static inline outcome go_filter_new(nearside_filter** out, const FaissIndex* index, const FaissIDSelector* selector) {
  return outcome_of(nearside_filter_new(out, index, selector));
}
static inline outcome go_parameters_new(FaissSearchParameters** out, FaissIDSelector* selector, size_t nprobe,
                                        int ef_search) {
  if (nprobe != 0) return outcome_of(faiss_SearchParametersIVF_new_with(out, selector, nprobe, 0));
  if (ef_search != 0) return outcome_of(faiss_SearchParametersHNSW_new_with(out, selector, ef_search));
  return outcome_of(faiss_SearchParameters_new(out, selector));
}

static inline outcome go_buffer_new(nearside_buffer** out, FaissStandardGpuResources* resources, size_t bytes,
                                    nearside_buffer_options options) {
  return outcome_of(nearside_buffer_new(out, resources, bytes, &options));
}
static inline outcome go_buffer_slice(nearside_buffer** out, const nearside_buffer* buffer, size_t offset,
                                      size_t bytes) {
  return outcome_of(nearside_buffer_slice(out, buffer, offset, bytes));
}
static inline outcome go_buffer_describe(const nearside_buffer* buffer, nearside_buffer_facts* facts) {
  return outcome_of(nearside_buffer_describe(buffer, facts));
}
static inline outcome go_buffer_write(nearside_buffer* buffer, size_t offset, const uint8_t* from, size_t bytes) {
  return outcome_of(nearside_buffer_write(buffer, offset, from, bytes, NULL));
}
static inline outcome go_buffer_read(const nearside_buffer* buffer, size_t offset, uint8_t* to, size_t bytes) {
  return outcome_of(nearside_buffer_read(buffer, offset, to, bytes, NULL));
}
static inline outcome go_buffer_copy(nearside_buffer* to, const nearside_buffer* from, size_t bytes) {
  return outcome_of(nearside_buffer_copy(to, 0, from, 0, bytes, NULL));
}
static inline outcome go_buffer_fill(nearside_buffer* buffer, size_t bytes, const uint8_t* pattern,
                                     size_t pattern_bytes) {
  return outcome_of(nearside_buffer_fill(buffer, 0, bytes, pattern, pattern_bytes, NULL));
}

static inline outcome go_binary_new(FaissIndexBinary** out, int bits, const char* description) {
  return outcome_of(faiss_index_binary_factory(out, bits, description));
}
static inline outcome go_binary_load(FaissIndexBinary** out, const char* path) {
  return outcome_of(faiss_read_index_binary_fname(path, 0, out));
}
static inline outcome go_binary_save(const FaissIndexBinary* index, const char* path) {
  return outcome_of(faiss_write_index_binary_fname(index, path));
}
static inline outcome go_binary_copy(FaissIndexBinary** out, const FaissIndexBinary* index, int device,
                                     FaissStandardGpuResources* resources) {
  return outcome_of(nearside_binary_index_copy(out, index, device, resources));
}
static inline outcome go_binary_train(FaissIndexBinary* index, idx_t n, const uint8_t* x) {
  return outcome_of(faiss_IndexBinary_train(index, n, x));
}
static inline outcome go_binary_add(FaissIndexBinary* index, idx_t n, const uint8_t* x, const idx_t* ids) {
  return outcome_of(ids ? faiss_IndexBinary_add_with_ids(index, n, x, ids) : faiss_IndexBinary_add(index, n, x));
}
static inline outcome go_binary_remove(FaissIndexBinary* index, const FaissIDSelector* selector, size_t* removed) {
  return outcome_of(faiss_IndexBinary_remove_ids(index, selector, removed));
}
static inline outcome go_binary_search(const FaissIndexBinary* index, idx_t n, const uint8_t* x, idx_t k,
                                       const FaissSearchParameters* parameters, int32_t* distances, idx_t* ids) {
  return outcome_of(faiss_IndexBinary_search_with_params(index, n, x, k, parameters, distances, ids));
}
// `*hits` is the caller's to free, also after a failure.
static inline outcome go_binary_range_search(const FaissIndexBinary* index, idx_t n, const uint8_t* x, int radius,
                                             FaissRangeSearchResult** hits) {
  return outcome_of(faiss_RangeSearchResult_new(hits, n) || faiss_IndexBinary_range_search(index, n, x, radius, *hits));
}
static inline outcome go_binary_set_parameter(FaissIndexBinary* index, const char* name, double value) {
  FaissParameterSpace* space = NULL;
  const outcome result = outcome_of(faiss_ParameterSpace_new(&space) ||
                                    faiss_ParameterSpace_set_index_parameter_binary(space, index, name, value));
  faiss_ParameterSpace_free(space);
  return result;
}

// long_calls.c: calls that call back into Go. `call` is the cgo.Handle of a longCall.

outcome nearside_go_train(FaissIndex* index, idx_t n, const uint8_t* x, nearside_call_options options, uintptr_t call);
outcome nearside_go_tune(FaissIndex* index, idx_t n, const uint8_t* x, idx_t k, double recall, const FaissIndex* exact,
                         nearside_tuning* tuning, nearside_call_options options, uintptr_t call);
outcome nearside_go_tune_documents(FaissIndex* index, nearside_document_queries queries, idx_t k, double recall,
                                   const FaissIndex* exact, nearside_tuning* tuning, nearside_call_options options,
                                   uintptr_t call);
outcome nearside_go_open(FaissIndex** out, const char* path, int d, const char* description, FaissMetricType metric,
                         int device, FaissStandardGpuResources* resources, nearside_call_options options,
                         uintptr_t call);
outcome nearside_go_checkpoint(FaissIndex* index, nearside_call_options options, uintptr_t call);
// With no `path`, these two use the call's writer or reader.
outcome nearside_go_save(const FaissIndex* index, const char* path, nearside_call_options options, uintptr_t call);
outcome nearside_go_load(FaissIndex** out, const char* path, int rerank_in_file, int device,
                         FaissStandardGpuResources* resources, nearside_call_options options, uintptr_t call);

// Whether the calling goroutine is inside a progress function, a reader or a writer.
int nearside_go_in_callback(void);
// The interrupt callback, which reads the int32 at `flag`. The library asks far too often for it to enter Go.
int nearside_go_interrupted(void* flag);

// submit.c: searches that hold no thread while they wait.

// One allocation, which also holds the queries and results: C may not keep Go's memory once a call has returned.
typedef struct job {
  struct job* next;
  uintptr_t waiter;
  outcome result;
  idx_t* ids;
  float* distances;
} job;

typedef struct {
  outcome result;
  job* queued;  // The caller's to free once it has finished. NULL after a failure, and inside a callback.
} submission;

// From now on a byte is written to `pipe` whenever the list of finished jobs stops being empty.
void nearside_go_announce_on(int pipe);
submission nearside_go_submit(const FaissIndex* index, size_t n, size_t d, const uint8_t* x, size_t k,
                              nearside_call_options options, uintptr_t waiter);
// Empties that list, and returns what it held.
job* nearside_go_take_finished(void);

#endif
