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
	. "nearside/internal/sample"
)

// jam holds the index as a save to a stuck writer does, with a change waiting behind it, so that every search and
// change waits until release is called.
func jam(t *testing.T, index *nearside.Index) (release func()) {
	writing, released := make(chan struct{}), make(chan struct{})
	var started, ended sync.Once
	var calls sync.WaitGroup
	calls.Add(2)
	go func() {
		defer calls.Done()
		Equal(t, index.SaveTo(ctx, writerFunc(func(p []byte) (int, error) {
			started.Do(func() { close(writing) })
			<-released
			return len(p), nil
		})), nil)
	}()
	<-writing
	go func() {
		defer calls.Done()
		Equal(t, index.Upsert(ctx, at(0), []int64{0}), nil)
	}()
	release = func() { ended.Do(func() { close(released) }); calls.Wait() }
	t.Cleanup(release)
	Until(t, func() bool {
		return running("_Cfunc_go_upsert") &&
			errors.Is(second(index.RangeSearch(soon(t), at(0), 1, nil)), context.DeadlineExceeded)
	})
	return release
}

// running reports whether some goroutine is in a function.
func running(function string) bool {
	stacks := make([]byte, 1<<18)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte(function))
}

// queueingIndex returns an index whose small searches go to the library's queue once it is jammed. On the CPU that
// takes a call for each of the processors that Go had when the index was made.
func queueingIndex(t *testing.T, device nearside.Device) *nearside.Index {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	return lineIndex(t, jammable, "Flat", on(device))
}

// jammable is enough rows that a save writes before it has finished reading them.
const jammable = 200_000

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

func TestAWaitingCallGivesUpAtItsDeadline(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, jammable, "Flat", on(device))
		release := jam(t, index)
		fails(t, index.Add(soon(t), at(-1), nil), context.DeadlineExceeded, "")
		fails(t, second(index.Search(soon(t), Line(100), 1, nil)), nearside.ErrDeadlinePassed, "")
		release()
		Equal(t, index.Len(), jammable)
	})
}

func TestACallOnAThreadGivesUpWhenItsContextIsCancelled(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, jammable, "Flat", on(device))
		release := jam(t, index)
		for _, call := range []func(context.Context) error{
			func(ctx context.Context) error { return index.Add(ctx, at(-1), nil) },
			func(ctx context.Context) error { return index.Upsert(ctx, at(-1), []int64{5}) },
			func(ctx context.Context) error { return second(index.Search(ctx, Line(100), 1, nil)) },
			func(ctx context.Context) error { return second(index.RangeSearch(ctx, at(0), 1, nil)) },
		} {
			cancellable, cancel := context.WithCancel(ctx)
			time.AfterFunc(20*time.Millisecond, cancel)
			err := call(cancellable)
			fails(t, err, context.Canceled, "")
			fails(t, err, nearside.ErrCancelled, "")
		}
		release()
		Equal(t, index.Len(), jammable)
		finds(t, index, 5, nil, 5)
	})
}

func TestASearchFromTheIndexsOwnCallbackIsRefusedAlsoUnderLoad(t *testing.T) {
	previous := runtime.GOMAXPROCS(1) // The save alone makes this index busy enough to queue small searches.
	index := lineIndex(t, jammable, "Flat", on(nearside.CPU))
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
		index := queueingIndex(t, device)
		release := jam(t, index)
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
	index := queueingIndex(t, nearside.Auto)
	OK(t, index.SetQueueLimit(1))
	jam(t, index)
	// Each search that is cancelled stays queued.
	Until(t, func() bool {
		cancellable, cancel := context.WithCancel(ctx)
		time.AfterFunc(5*time.Millisecond, cancel)
		return errors.Is(second(index.Search(cancellable, at(0), 1, nil)), nearside.ErrBusy)
	})
}

func TestWaitingGoroutinesDoNotEachHoldAThread(t *testing.T) {
	const callers = 2000
	index := lineIndex(t, jammable, "Flat", on(nearside.CPU))
	release := jam(t, index)
	before := pprof.Lookup("threadcreate").Count()
	var started atomic.Int64
	Together(callers+1, func(i int) {
		if i < callers {
			started.Add(1)
			vector, err := index.Reconstruct(int64(i))
			Equal(t, []any{vector, err}, []any{at(float32(i)), nil})
			return
		}
		defer release()
		for started.Load() < callers {
			time.Sleep(time.Millisecond)
		}
		fails(t, index.Add(soon(t), at(-1), nil), context.DeadlineExceeded, "")
	})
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
