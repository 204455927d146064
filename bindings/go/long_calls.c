#include "_cgo_export.h"
#include "bridge.h"

// How many callbacks this thread is in. Their goroutine stays on the thread.
static _Thread_local int callbacks;

int nearside_go_in_callback(void) { return callbacks > 0; }

static int report(void* call, const char* stage, int64_t done, int64_t total) {
  ++callbacks;
  const int result = nearsideGoProgress((uintptr_t)call, (char*)stage, done, total);
  --callbacks;
  return result;
}

static int put(void* call, const void* bytes, size_t size) {
  ++callbacks;
  const int result = nearsideGoWrite((uintptr_t)call, (void*)bytes, size);
  --callbacks;
  return result;
}

static int64_t get(void* call, void* bytes, size_t size) {
  ++callbacks;
  const int64_t result = nearsideGoRead((uintptr_t)call, bytes, size);
  --callbacks;
  return result;
}

int nearside_go_interrupted(void* flag) { return __atomic_load_n((const int32_t*)flag, __ATOMIC_RELAXED); }

static const nearside_call_options* reporting(nearside_call_options* options, uintptr_t call) {
  options->progress = report;
  options->progress_context = (void*)call;
  return options;
}

outcome nearside_go_train(FaissIndex* index, idx_t n, const uint8_t* x, nearside_call_options options, uintptr_t call) {
  return outcome_of(nearside_index_train(index, n, x, reporting(&options, call)));
}

outcome nearside_go_tune(FaissIndex* index, idx_t n, const uint8_t* x, idx_t k, double recall, const FaissIndex* exact,
                         nearside_tuning* tuning, nearside_call_options options, uintptr_t call) {
  return outcome_of(nearside_index_tune(index, n, x, k, recall, exact, tuning, reporting(&options, call)));
}

outcome nearside_go_tune_documents(FaissIndex* index, nearside_document_queries queries, idx_t k, double recall,
                                   const FaissIndex* exact, nearside_tuning* tuning, nearside_call_options options,
                                   uintptr_t call) {
  return outcome_of(
      nearside_index_tune_documents(index, &queries, k, recall, exact, tuning, reporting(&options, call)));
}

outcome nearside_go_save(const FaissIndex* index, const char* path, nearside_call_options options, uintptr_t call) {
  if (path) return outcome_of(nearside_index_save(index, path, reporting(&options, call)));
  return outcome_of(nearside_index_write(index, put, (void*)call, reporting(&options, call)));
}

outcome nearside_go_load(FaissIndex** out, const char* path, int rerank_in_file, int device,
                         FaissStandardGpuResources* resources, nearside_call_options options, uintptr_t call) {
  if (rerank_in_file) {
    return outcome_of(nearside_index_load_rerank_in_file(out, path, device, resources, reporting(&options, call)));
  }
  if (path) return outcome_of(nearside_index_load(out, path, device, resources, reporting(&options, call)));
  return outcome_of(nearside_index_read(out, get, (void*)call, device, resources, reporting(&options, call)));
}

outcome nearside_go_open(FaissIndex** out, const char* path, int d, const char* description, FaissMetricType metric,
                         int device, FaissStandardGpuResources* resources, nearside_call_options options,
                         uintptr_t call) {
  return outcome_of(
      nearside_index_open_durable(out, path, d, description, metric, device, resources, reporting(&options, call)));
}

outcome nearside_go_checkpoint(FaissIndex* index, nearside_call_options options, uintptr_t call) {
  return outcome_of(nearside_index_checkpoint(index, reporting(&options, call)));
}
