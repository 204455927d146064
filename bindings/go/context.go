package nearside

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
	"unsafe"
)

// A call is watched for cancellation once it has lasted this long, so a small search starts no goroutine.
const watchAfter = 5 * time.Millisecond

// ended returns the error for a context that is done. Unlike ctx.Err, it takes no lock before then.
func ended(ctx context.Context) error {
	select {
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return causedBy(ErrDeadlinePassed, ctx.Err())
		}
		return causedBy(ErrCancelled, ctx.Err())
	default:
		return nil
	}
}

func callOptions(ctx context.Context) (C.nearside_call_options, error) {
	options := C.nearside_call_options{size: C.sizeof_nearside_call_options}
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		if left <= 0 {
			return options, causedBy(ErrDeadlinePassed, context.DeadlineExceeded)
		}
		options.timeout_ns = C.int64_t(left)
	}
	return options, ended(ctx)
}

// blocking lends call a thread, and options with what is then left of the context's time.
func (l *lifetime) blocking(ctx context.Context, call func(C.nearside_call_options) error) error {
	return l.onThread(ctx, func() error {
		options, err := callOptions(ctx)
		if err != nil {
			return err
		}
		if ctx.Done() == nil {
			return call(options)
		}
		return interruptible(ctx, options, call)
	})
}

// interruptible makes the call with a flag that the library polls, and sets the flag when the context is done.
func interruptible(
	ctx context.Context, options C.nearside_call_options, call func(C.nearside_call_options) error,
) error {
	flag, returned := new(int32), make(chan struct{})
	defer close(returned)
	defer time.AfterFunc(watchAfter, func() {
		select {
		case <-ctx.Done():
			atomic.StoreInt32(flag, 1)
		case <-returned:
		}
	}).Stop()
	options.interrupt = C.nearside_interrupt_callback(C.nearside_go_interrupted)
	options.interrupt_context = unsafe.Pointer(flag)
	err := call(options)
	if errors.Is(err, ErrCancelled) && ctx.Err() != nil {
		return ended(ctx)
	}
	return err
}

// callWith makes one call of the library on the handle that l guards.
func (l *lifetime) callWith(ctx context.Context, call func(C.nearside_call_options) C.outcome) error {
	return l.during(func() error {
		return l.blocking(ctx, func(options C.nearside_call_options) error { return check(call(options)) })
	})
}

// call is callWith for a function of the library that has no deadline.
func (l *lifetime) call(call func() C.outcome) error {
	return l.callWith(context.Background(), func(C.nearside_call_options) C.outcome { return call() })
}
