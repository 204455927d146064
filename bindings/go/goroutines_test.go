package nearside_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"nearside"
	"nearside/internal/holdup"
	. "nearside/internal/sample"
)

// stall starts a call on a goroutine, and returns once that has called wait, which blocks until release is called.
func stall(t *testing.T, call func(wait func()) error) (release func()) {
	waiting, released, returned := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var started, ended sync.Once
	go func() {
		defer close(returned)
		Equal(t, call(func() {
			started.Do(func() { close(waiting) })
			<-released
		}), nil)
	}()
	select {
	case <-waiting:
	case <-returned:
		t.Fatal("the call did not wait")
	}
	release = func() { ended.Do(func() { close(released) }); <-returned }
	t.Cleanup(release)
	return release
}

// stallSave leaves a save waiting for its writer.
func stallSave(t *testing.T, index *nearside.Index) (release func()) {
	return stall(t, func(wait func()) error {
		return index.SaveTo(ctx, writerFunc(func(p []byte) (int, error) {
			wait()
			return len(p), nil
		}))
	})
}

// jammedChanges returns an empty index that is being trained again, so that every change waits until release is called.
func jammedChanges(t *testing.T, device nearside.Device) (index *nearside.Index, release func()) {
	index = newIndex(t, 4, "PQ2x4", on(device))
	OK(t, index.Train(ctx, Line(100)))
	return index, stall(t, func(wait func()) error {
		return index.Train(nearside.WithProgress(ctx, func(string, int64, int64) { wait() }), Line(100))
	})
}

// jammedQueue returns an index whose small searches go to the library's queue, and wait there until release is called.
// On the CPU that takes a running call for each of the processors that Go had when the index was made.
func jammedQueue(t *testing.T, device nearside.Device) (index *nearside.Index, release func()) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	index = lineIndex(t, 100, "Flat", on(device))
	stallSave(t, index)
	stallSave(t, index)
	resume, err := holdup.Queue(nearside.HandleOf(index))
	OK(t, err)
	var once sync.Once
	release = func() { once.Do(resume) }
	t.Cleanup(release)
	return index, release
}

// running reports whether some goroutine is in a function.
func running(function string) bool {
	stacks := make([]byte, 1<<18)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte(function))
}

func soon(t *testing.T) context.Context {
	limited, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	t.Cleanup(cancel)
	return limited
}

func TestEachGoroutineGetsItsOwnErrorText(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 10, "Flat", on(device))
		Together(1000, func(i int) {
			for round := 0; round < 10; round++ {
				_, err := index.Search(ctx, at(0), -1-i, nil)
				fails(t, err, nearside.ErrInvalidArgument, fmt.Sprintf("k is %d;", -1-i))
			}
		})
	})
}

func TestEachGoroutineGetsItsOwnAnswerWhileTheIndexChanges(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 1000, "IDMap2,Flat", on(device))
		filter, err := index.NewFilter(nearside.SelectRange(500, 1000))
		OK(t, err)
		defer filter.Close()
		Together(256, func(i int) {
			id := int64(i)
			for round := 0; round < 10; round++ {
				switch i % 4 {
				case 0:
					Equal(t, index.Upsert(ctx, at(float32(5000+i)), []int64{5000 + id}), nil)
					finds(t, index, float32(5000+i), nil, 5000+id)
				case 1:
					finds(t, index, float32(i), nil, id, id-1, id+1)
				case 2:
					finds(t, index, 0, &nearside.SearchOptions{Selector: nearside.SelectIDs(id)}, id, -1)
				case 3:
					finds(t, index, float32(i), &nearside.SearchOptions{Filters: []*nearside.Filter{filter}}, 500)
				}
			}
		})
	})
}

func TestAContextThatIsDoneStartsNothing(t *testing.T) {
	index := lineIndex(t, 10, "IDMap2,Flat", nearside.Placement{})
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	expired, cancel := context.WithDeadline(ctx, time.Unix(0, 0))
	defer cancel()
	for done, kinds := range map[context.Context][]error{
		cancelled: {context.Canceled, nearside.ErrCancelled},
		expired:   {context.DeadlineExceeded, nearside.ErrDeadlinePassed},
	} {
		for _, kind := range kinds {
			fails(t, index.Add(done, at(1), []int64{20}), kind, "")
			fails(t, second(index.Remove(done, nearside.SelectIDs(1))), kind, "")
			fails(t, second(index.Search(done, at(1), 1, nil)), kind, "")
			fails(t, index.SaveTo(done, nil), kind, "")
		}
	}
	Equal(t, index.Len(), 10)
}

func TestASaveHoldsUpNoChangeAndMissesIt(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 100, "Flat", on(device))
		var file bytes.Buffer
		release := stall(t, func(wait func()) error {
			return index.SaveTo(ctx, writerFunc(func(p []byte) (int, error) {
				wait()
				return file.Write(p)
			}))
		})
		OK(t, index.Upsert(ctx, at(500), []int64{7}))
		finds(t, index, 500, nil, 7)
		release()
		saved, err := nearside.LoadFrom(ctx, &file, on(device))
		OK(t, err)
		defer saved.Close()
		finds(t, saved, 500, nil, 99)
	})
}

// givesUp checks that a call which cannot finish soon ends at its deadline, and when its context is cancelled.
func givesUp(t *testing.T, call func(context.Context) error) {
	t.Helper()
	err := call(soon(t))
	fails(t, err, context.DeadlineExceeded, "")
	fails(t, err, nearside.ErrDeadlinePassed, "")
	cancellable, cancel := context.WithCancel(ctx)
	time.AfterFunc(20*time.Millisecond, cancel)
	err = call(cancellable)
	fails(t, err, context.Canceled, "")
	fails(t, err, nearside.ErrCancelled, "")
}

func TestAWaitingChangeGivesUpWithItsContext(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index, release := jammedChanges(t, device)
		givesUp(t, func(ctx context.Context) error { return index.Add(ctx, at(1), nil) })
		givesUp(t, func(ctx context.Context) error { return index.Upsert(ctx, at(1), []int64{0}) })
		finds(t, index, 1, nil, -1)
		release()
		Equal(t, index.Len(), 0)
	})
}

func TestALongSearchGivesUpWithItsContext(t *testing.T) {
	const rows = 200_000
	index, queries := lineIndex(t, rows, "Flat", on(nearside.CPU)), Line(5*rows)
	givesUp(t, func(ctx context.Context) error { return second(index.Search(ctx, queries, 1, nil)) })
	givesUp(t, func(ctx context.Context) error { return second(index.RangeSearch(ctx, queries, 1, nil)) })
	finds(t, index, 5, nil, 5)
}

func TestASearchFromTheIndexsOwnCallbackIsRefusedAlsoUnderLoad(t *testing.T) {
	previous := runtime.GOMAXPROCS(1) // The save alone makes this index busy enough to queue small searches.
	index := lineIndex(t, 100, "Flat", on(nearside.CPU))
	runtime.GOMAXPROCS(previous)
	var inner error
	var once sync.Once
	OK(t, index.SaveTo(ctx, writerFunc(func(p []byte) (int, error) {
		once.Do(func() { inner = second(index.Search(ctx, at(0), 1, nil)) })
		return len(p), nil
	})))
	fails(t, inner, nearside.ErrInvalidArgument, "callback")
}

func TestAQueuedSearchGivesUpBehindOneThatNeverWould(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index, release := jammedQueue(t, device)
		answered := make(chan struct{})
		go func() {
			defer close(answered)
			finds(t, index, 7, nil, 7)
		}()
		Until(t, func() bool { return running("submitSearch") })
		fails(t, second(index.Search(soon(t), at(1), 1, nil)), context.DeadlineExceeded, "")
		cancellable, cancel := context.WithCancel(ctx)
		time.AfterFunc(20*time.Millisecond, cancel)
		fails(t, second(index.Search(cancellable, at(2), 1, nil)), context.Canceled, "")
		release()
		<-answered
		Together(16, func(i int) { finds(t, index, float32(10+i), nil, int64(10+i)) })
	})
}

func TestAFullQueueIsBusy(t *testing.T) {
	index, _ := jammedQueue(t, nearside.Auto)
	OK(t, index.SetQueueLimit(1))
	// Each search that is cancelled stays queued.
	Until(t, func() bool {
		cancellable, cancel := context.WithCancel(ctx)
		time.AfterFunc(5*time.Millisecond, cancel)
		return errors.Is(second(index.Search(cancellable, at(0), 1, nil)), nearside.ErrBusy)
	})
}

func TestWaitingGoroutinesDoNotEachHoldAThread(t *testing.T) {
	const callers = 2000
	index, release := jammedChanges(t, nearside.CPU)
	before := pprof.Lookup("threadcreate").Count()
	var started atomic.Int64
	Together(callers+1, func(i int) {
		if i < callers {
			started.Add(1)
			Equal(t, index.Add(ctx, at(float32(i)), nil), nil)
			return
		}
		defer release()
		for started.Load() < callers {
			time.Sleep(time.Millisecond)
		}
		fails(t, index.Add(soon(t), at(-1), nil), context.DeadlineExceeded, "")
	})
	Equal(t, index.Len(), callers)
	if made := pprof.Lookup("threadcreate").Count() - before; made > callers/2 {
		t.Errorf("%d callers made %d threads", callers, made)
	}
}

func TestCloseUnderLoadGivesEachCallAnAnswerOrErrClosed(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		resources := newResources(t)
		index := lineIndex(t, 100, "Flat", nearside.Placement{Device: device, Resources: resources})
		var answered atomic.Int64
		Together(64, func(i int) {
			for {
				found, err := index.Search(ctx, at(float32(i)), 1, nil)
				if err != nil {
					fails(t, err, nearside.ErrClosed, "")
					break
				}
				Equal(t, found.IDs, []int64{int64(i)})
				if answered.Add(1) > 500 {
					break
				}
			}
			Equal(t, index.Close(), nil)
		})
		Equal(t, memoryOf(t, resources, device).Rows.LiveBytes, 0)
		Equal(t, index.Len(), 0)
		fails(t, index.Add(ctx, at(0), nil), nearside.ErrClosed, "")
	})
}
