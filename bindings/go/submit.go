package nearside

// A goroutine that waits in C holds a thread, and one of the scheduler's processors until the runtime notices and
// takes it back. That is the quickest way for a few callers, but hundreds would queue for processors. So under
// load a small search goes to the library's queue, and its goroutine sleeps in Go.

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"os"
	"runtime"
	"runtime/cgo"
	"sync"
	"unsafe"
)

// The largest search that the library merges with others.
const (
	mostMergedQueries = 32
	mostMergedK       = 2048
)

func mostBlockingOn(device Device) int64 {
	if device == CPU {
		return int64(runtime.GOMAXPROCS(0)) // These callers compute.
	}
	return 2 // The most batches that a GPU index runs at once. More callers would only wait.
}

// shouldSubmit leaves out a search with a selector: the queue's one thread would work out its mask while all others
// waited, and a bitmap's bytes would have to outlive a call that gives up.
func (x *Index) shouldSubmit(queries rows, k int, options *SearchOptions) bool {
	small := queries.count <= mostMergedQueries && k <= mostMergedK
	return small && (options == nil || options.Selector == nil) && x.life.calls() >= x.mostBlocking
}

// A waiter is a channel that C can name. Making the name takes a global lock, so waiters are reused.
type waiter struct {
	finished chan struct{}
	name     cgo.Handle
}

var waiters = sync.Pool{New: func() any {
	finished := make(chan struct{}, 1)
	w := &waiter{finished, cgo.NewHandle(finished)}
	runtime.SetFinalizer(w, func(w *waiter) { w.name.Delete() })
	return w
}}

// errNotSubmitted tells the caller of submitSearch to make a blocking search instead.
var errNotSubmitted = errors.New("not submitted")

func (x *Index) submitSearch(ctx context.Context, queries rows, out Results, s scope) error {
	if err := x.life.enter(); err != nil {
		return err
	}
	defer x.life.leave()
	options, err := callOptions(ctx)
	if err != nil {
		return err
	}
	w := waiters.Get().(*waiter)
	submission := C.nearside_go_submit(x.handle, C.size_t(queries.count), C.size_t(x.dim), queries.data,
		C.size_t(out.K), s.into(options), C.uintptr_t(w.name))
	if err := check(submission.result); err != nil {
		waiters.Put(w)
		return err
	}
	if submission.queued == nil {
		waiters.Put(w)
		return errNotSubmitted
	}
	select {
	case <-w.finished:
		return w.collect(submission.queued, out)
	case <-ctx.Done():
		// The job has its own copy of everything, so it can finish with no caller.
		x.life.extend()
		go func() {
			defer x.life.leave()
			<-w.finished
			_ = w.collect(submission.queued, Results{})
		}()
		return ended(ctx)
	}
}

// collect frees a finished job, and the waiter for another.
func (w *waiter) collect(job *C.job, out Results) error {
	waiters.Put(w)
	defer C.free(unsafe.Pointer(job))
	if err := check(job.result); err != nil {
		return err
	}
	copy(out.IDs, unsafe.Slice((*int64)(job.ids), len(out.IDs)))
	copy(out.Distances, unsafe.Slice((*float32)(job.distances), len(out.Distances)))
	return nil
}

var waker struct {
	sync.Mutex
	pipe *os.File // The end that C writes to, kept from the garbage collector.
}

// startWaker starts the process's one goroutine that wakes the callers of finished searches.
func startWaker() error {
	waker.Lock()
	defer waker.Unlock()
	if waker.pipe != nil {
		return nil
	}
	announcements, pipe, err := os.Pipe()
	if err != nil {
		return causedBy(ErrIO, err)
	}
	waker.pipe = pipe
	C.nearside_go_announce_on(C.int(pipe.Fd()))
	go wake(announcements)
	return nil
}

func wake(announcements *os.File) {
	bytes := make([]byte, 64)
	for {
		if _, err := announcements.Read(bytes); err != nil {
			panic("nearside: the program has closed this package's pipe: " + err.Error())
		}
		for job := C.nearside_go_take_finished(); job != nil; {
			next := job.next // A caller frees its job as soon as it wakes.
			cgo.Handle(job.waiter).Value().(chan struct{}) <- struct{}{}
			job = next
		}
	}
}
