package nearside

// #include "bridge.h"
import "C"

import (
	"context"
	"io"
	"runtime/cgo"
	"unsafe"
)

type progressKey struct{}

// WithProgress returns a context under which training, tuning, saving, loading and AddInSteps report that they have
// done so many of the steps of a stage. A total of 0 is not known yet. The function runs on the caller's goroutine.
// Except under AddInSteps, its own calls on the index get ErrInvalidArgument.
func WithProgress(ctx context.Context, report func(stage string, done, total int64)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

func reportTo(ctx context.Context, stage string, done, total int64) {
	if report, _ := ctx.Value(progressKey{}).(func(string, int64, int64)); report != nil {
		report(stage, done, total)
	}
}

// A longCall is what the library calls back into.
type longCall struct {
	ctx     context.Context
	reader  io.Reader
	writer  io.Writer
	readErr error // What the reader returned with its last bytes.
	failure error // Why a callback ended the call.
	panic   any
}

func (c *longCall) run(life *lifetime, call func(C.nearside_call_options, C.uintptr_t) C.outcome) error {
	self := cgo.NewHandle(c)
	defer self.Delete()
	err := life.callWith(c.ctx, func(options C.nearside_call_options) C.outcome {
		return call(options, C.uintptr_t(self))
	})
	if c.panic != nil {
		panic(c.panic)
	}
	if err != nil && c.failure != nil {
		return c.failure
	}
	return err
}

// callBack runs step and reports whether the call may go on. A panic is held back until the library has returned,
// since it would skip the C++ that unlocks the index.
func callBack(self C.uintptr_t, step func(*longCall) error) (ok bool) {
	c := cgo.Handle(self).Value().(*longCall)
	defer func() {
		if value := recover(); value != nil {
			c.panic = value
		}
	}()
	if c.failure = ended(c.ctx); c.failure == nil {
		c.failure = step(c)
	}
	return c.failure == nil
}

//export nearsideGoProgress
func nearsideGoProgress(self C.uintptr_t, stage *C.char, done, total C.int64_t) C.int {
	if callBack(self, func(c *longCall) error {
		reportTo(c.ctx, C.GoString(stage), int64(done), int64(total))
		return ended(c.ctx)
	}) {
		return 0
	}
	return -1
}

//export nearsideGoWrite
func nearsideGoWrite(self C.uintptr_t, bytes unsafe.Pointer, size C.size_t) C.int {
	if callBack(self, func(c *longCall) error { return c.write(unsafe.Slice((*byte)(bytes), size)) }) {
		return 0
	}
	return -1
}

//export nearsideGoRead
func nearsideGoRead(self C.uintptr_t, bytes unsafe.Pointer, size C.size_t) C.int64_t {
	var count int
	if callBack(self, func(c *longCall) (err error) {
		count, err = c.read(unsafe.Slice((*byte)(bytes), size))
		return err
	}) {
		return C.int64_t(count)
	}
	return -1
}

func (c *longCall) write(bytes []byte) error {
	count, err := c.writer.Write(bytes)
	if err == nil && count != len(bytes) {
		err = io.ErrShortWrite
	}
	if err != nil {
		return causedBy(ErrIO, err)
	}
	return nil
}

// read returns 0 and no error only at the end of the input.
func (c *longCall) read(bytes []byte) (count int, err error) {
	const mostEmptyReads = 100
	for tries := 0; count == 0 && c.readErr == nil; tries++ {
		if tries == mostEmptyReads {
			return 0, causedBy(ErrIO, io.ErrNoProgress)
		}
		count, c.readErr = c.reader.Read(bytes)
	}
	if count != 0 || c.readErr == io.EOF {
		return count, nil
	}
	return 0, causedBy(ErrIO, c.readErr)
}
