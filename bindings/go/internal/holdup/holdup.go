// Package holdup lets a test keep an index's submitted searches waiting. It is apart since tests cannot use cgo.
package holdup

/*
#cgo pkg-config: nearside
#define NEARSIDE_NO_CUDA_HEADERS
#include <nearside/nearside.h>
#include <semaphore.h>
#include <stdlib.h>

typedef struct {
  sem_t entered, released;
  idx_t label;
  float query[];
} holdup;

static void await(sem_t* signal) {
  while (sem_wait(signal) != 0) {
  }
}

static void stay(void* context, nearside_status status, const char* message) {
  holdup* self = context;
  sem_post(&self->entered);
  await(&self->released);
  free(self);
}

static holdup* hold(FaissIndex* index) {
  holdup* self = calloc(1, sizeof(holdup) + sizeof(float) * faiss_Index_d(index));
  if (!self) return NULL;
  sem_init(&self->entered, 0, 0);
  sem_init(&self->released, 0, 0);
  if (nearside_index_submit_with_callback(index, 1, self->query, 1, NULL, &self->label, NULL, stay, self)) {
    free(self);
    return NULL;
  }
  await(&self->entered);
  return self;
}

static void release(holdup* self) { sem_post(&self->released); }
*/
import "C"

import (
	"errors"
	"unsafe"
)

// Queue keeps the thread of a FaissIndex in a search's callback, until release is called once.
func Queue(index unsafe.Pointer) (release func(), err error) {
	held := C.hold((*C.FaissIndex)(index))
	if held == nil {
		return nil, errors.New("the search was not submitted")
	}
	return func() { C.release(held) }, nil
}
