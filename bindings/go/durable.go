package nearside

// #include "bridge.h"
import "C"

import "context"

// Open returns the durable index at path, and creates it as NewIndex would if there is no file. Each change is on the
// disk before its call returns, and changes from several goroutines share a flush.
//
// A file that contradicts dim, description or metric gives ErrInvalidArgument. With an empty description the file must
// exist, metric is ignored, and dim may be 0. A file that is open already gives ErrBusy until that index is closed.
func Open(ctx context.Context, path string, dim int, description string, metric Metric, place Placement) (*Index, error) {
	description, metric = resolve(description, metric)
	name, err := cString("path", path)
	if err != nil {
		return nil, err
	}
	d, err := narrow("dim", dim)
	if err != nil {
		return nil, err
	}
	var text *C.char
	if description != "" {
		if text, err = cString("description", description); err != nil {
			return nil, err
		}
	}
	call := longCall{ctx: ctx}
	return makeIndex(place, func(out **C.FaissIndex, device C.int, resources *C.FaissStandardGpuResources) error {
		var unborn lifetime
		return call.run(&unborn, func(options C.nearside_call_options, self C.uintptr_t) C.outcome {
			return C.nearside_go_open(out, name, d, text, C.FaissMetricType(metric), device, resources, options, self)
		})
	})
}

// Checkpoint writes every change of a durable index to its index file, and empties its log. Searches and changes go on
// meanwhile. Checkpoints also happen by themselves, and at Close.
func (x *Index) Checkpoint(ctx context.Context) error {
	call := longCall{ctx: ctx}
	return call.run(&x.life, func(options C.nearside_call_options, self C.uintptr_t) C.outcome {
		return C.nearside_go_checkpoint(x.handle, options, self)
	})
}

// SetLogLimit sets how many bytes of log start a checkpoint. With 0 that follows the size of the index.
func (x *Index) SetLogLimit(bytes uint64) error {
	return x.life.call(func() C.outcome { return C.go_set_log_limit(x.handle, C.size_t(bytes)) })
}
