package nearside

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"unsafe"
)

// ErrClosed is the error of a call that was given an object after its Close.
var ErrClosed = errors.New("nearside: use of a closed object")

// A Status is a kind of failure, to test for with errors.Is. Later versions may add kinds.
type Status int

const (
	ErrInvalidArgument Status = C.NEARSIDE_INVALID_ARGUMENT
	ErrOutOfMemory     Status = C.NEARSIDE_OUT_OF_MEMORY // The host or the device had no more.
	ErrOverBudget      Status = C.NEARSIDE_OVER_BUDGET
	ErrNoDevice        Status = C.NEARSIDE_NO_DEVICE
	ErrDeviceFault     Status = C.NEARSIDE_DEVICE_FAULT // The GPU is lost to this process.
	ErrIO              Status = C.NEARSIDE_IO_ERROR
	ErrCorruptFile     Status = C.NEARSIDE_CORRUPT_FILE
	ErrUnsupported     Status = C.NEARSIDE_UNSUPPORTED
	ErrBusy            Status = C.NEARSIDE_BUSY            // A queue is full; the same call may succeed later.
	ErrDeadlinePassed  Status = C.NEARSIDE_DEADLINE_PASSED // The error is also context.DeadlineExceeded.
	ErrInternal        Status = C.NEARSIDE_INTERNAL_ERROR
	ErrCancelled       Status = C.NEARSIDE_CANCELLED // The error is also context.Canceled.
)

// Error returns a short fixed name, such as "over budget".
func (s Status) Error() string { return C.GoString(C.nearside_status_name(C.nearside_status(s))) }

// An Error is the failure of one call. Every error of this package but ErrClosed and io.EOF is one.
type Error struct {
	Status  Status
	Message string
	cause   error
}

func (e *Error) Error() string { return "nearside: " + e.Status.Error() + ": " + e.Message }

// Is reports whether target is the error's Status.
func (e *Error) Is(target error) bool { return target == error(e.Status) }

// Unwrap returns the error of the context, reader or writer that ended the call, if one did.
func (e *Error) Unwrap() error { return e.cause }

func invalid(format string, arguments ...any) error {
	return &Error{Status: ErrInvalidArgument, Message: fmt.Sprintf(format, arguments...)}
}

func causedBy(status Status, cause error) error {
	return &Error{Status: status, Message: cause.Error(), cause: cause}
}

// check takes over the message of result.
func check(result C.outcome) error {
	if result.status == C.NEARSIDE_OK {
		return nil
	}
	err := &Error{Status: Status(result.status), Message: "there was no memory for the details"}
	if result.message != nil {
		err.Message = C.GoString(result.message)
		C.free(unsafe.Pointer(result.message))
	}
	if err.Status == ErrDeadlinePassed {
		err.cause = context.DeadlineExceeded
	}
	return err
}
