#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

#include "bridge.h"

static _Atomic(job*) finished;
static atomic_int announcements;

void nearside_go_announce_on(int pipe) { atomic_store(&announcements, pipe); }

job* nearside_go_take_finished(void) { return atomic_exchange(&finished, NULL); }

// Runs on the index's thread. It stays out of Go, which a thread of C's enters only by several system calls.
static void on_finished(void* context, nearside_status status, const char* message) {
  job* done = context;
  done->result = (outcome){status, status == NEARSIDE_OK ? NULL : strdup(message)};
  job* head = atomic_load(&finished);
  do {
    done->next = head;
  } while (!atomic_compare_exchange_weak(&finished, &head, done));
  if (head) return;
  while (write(atomic_load(&announcements), "", 1) < 0 && errno == EINTR) {
  }
}

submission nearside_go_submit(const FaissIndex* index, size_t n, size_t d, const uint8_t* x, size_t k,
                              nearside_call_options options, uintptr_t waiter) {
  // The search could wait for ever behind the callback's own call. A blocking one is refused in that case.
  if (nearside_go_in_callback()) return (submission){{NEARSIDE_OK, NULL}, NULL};
  job* queued = malloc(sizeof(job) + n * k * (sizeof(idx_t) + sizeof(float)) + n * d * sizeof(float));
  if (!queued) return (submission){{NEARSIDE_OUT_OF_MEMORY, NULL}, NULL};
  queued->waiter = waiter;
  queued->ids = (idx_t*)(queued + 1);
  queued->distances = (float*)(queued->ids + n * k);
  const float* queries = memcpy(queued->distances + n * k, x, n * d * sizeof(float));
  const outcome result = outcome_of(nearside_index_submit_with_callback(
      index, (idx_t)n, queries, (idx_t)k, queued->distances, queued->ids, &options, on_finished, queued));
  if (result.status == NEARSIDE_OK) return (submission){result, queued};
  free(queued);
  return (submission){result, NULL};
}
