package nearside

// #include "bridge.h"
import "C"

import (
	"context"
	"time"
)

// SetParameter changes a search setting of the index: "nprobe", "max_codes", "k_factor_rf", "efSearch" or
// "efConstruction". A name that does not apply to the index is an error.
func (x *Index) SetParameter(name string, value float64) error {
	text, err := cString("name", name)
	if err != nil {
		return err
	}
	return x.life.call(func() C.outcome { return C.go_set_parameter(x.handle, text, C.double(value)) })
}

// A Tuning is what Tune found.
type Tuning struct {
	NProbe       int           // 0 for an index with no lists.
	EfSearch     int           // 0 for one that is not a graph.
	RerankFactor float64       // 0 for one that does not re-rank.
	Recall       float64       // Below the goal if no settings reach that.
	Time         time.Duration // Of a search of all the queries.
}

// Tune finds the quickest settings with which the queries find the share recall of their true k best, and makes them
// the index's. If none do, it returns the nearest and changes nothing. The true neighbours come from exact, a Flat
// index of the same vectors and ids, which may be nil for an IVF-Flat, HNSW or RFlat index.
func (x *Index) Tune(ctx context.Context, queries []float32, k int, recall float64, exact *Index) (Tuning, error) {
	sample, err := rowsOf("queries", queries, x.dim)
	if err != nil {
		return Tuning{}, err
	}
	return x.tune(ctx, exact, func(
		truth *C.FaissIndex, found *C.nearside_tuning, options C.nearside_call_options, self C.uintptr_t,
	) C.outcome {
		return C.nearside_go_tune(x.handle, sample.count, sample.data, C.idx_t(k), C.double(recall), truth, found,
			options, self)
	})
}

// A tuner is a call of the library that tunes an index against the true results of another, which may be nil.
type tuner func(*C.FaissIndex, *C.nearside_tuning, C.nearside_call_options, C.uintptr_t) C.outcome

func (x *Index) tune(ctx context.Context, exact *Index, run tuner) (Tuning, error) {
	var truth *C.FaissIndex
	if exact != nil {
		if err := exact.life.enter(); err != nil {
			return Tuning{}, err
		}
		defer exact.life.leave()
		truth = exact.handle
	}
	found := C.nearside_tuning{size: C.sizeof_nearside_tuning}
	call := longCall{ctx: ctx}
	err := call.run(&x.life, func(options C.nearside_call_options, self C.uintptr_t) C.outcome {
		return run(truth, &found, options, self)
	})
	return Tuning{
		NProbe:       int(found.nprobe),
		EfSearch:     int(found.ef_search),
		RerankFactor: float64(found.rerank_factor),
		Recall:       float64(found.recall),
		Time:         time.Duration(float64(found.seconds) * float64(time.Second)),
	}, err
}

// Estimate returns what an index like this one holds against its budgets once it has reserved n vectors.
func (x *Index) Estimate(n int) (deviceBytes, hostBytes uint64, err error) {
	var device, host C.size_t
	err = x.life.call(func() C.outcome { return C.go_estimate(x.handle, C.idx_t(n), &device, &host) })
	return uint64(device), uint64(host), err
}

// Reserve makes room for n vectors in all.
func (x *Index) Reserve(n int) error {
	return x.life.call(func() C.outcome { return C.go_reserve(x.handle, C.idx_t(n)) })
}

// Trim merges away the dead rows, and frees the room that reserving, growth and removals left unused.
func (x *Index) Trim() error {
	return x.life.call(func() C.outcome { return C.go_index_trim(x.handle) })
}

// IndexStatistics cover the storage of one index, and the work done on it.
type IndexStatistics struct {
	Rows         uint64 // Vectors that a search can find.
	DeadRows     uint64 // Removed or replaced, but still stored.
	Segments     uint64 // Tiles of 128 rows, and pages of lists or codes.
	Changes      uint64 // Adds, upserts, removals and resets that succeeded.
	Merges       uint64 // Bounded pieces of merging, which a change runs before it returns.
	MergedRows   uint64 // Live rows that merges have copied since the index was last empty.
	MergesPutOff uint64 // Times that a merge was left to a later change, for lack of spare room.
}

// Statistics are as of the last finished change, and wait for none.
func (x *Index) Statistics() (IndexStatistics, error) {
	c := C.nearside_index_counts{size: C.sizeof_nearside_index_counts}
	err := x.life.call(func() C.outcome { return C.go_index_statistics(x.handle, &c) })
	return IndexStatistics{
		Rows:         uint64(c.rows),
		DeadRows:     uint64(c.dead_rows),
		Segments:     uint64(c.segments),
		Changes:      uint64(c.changes),
		Merges:       uint64(c.merges),
		MergedRows:   uint64(c.merged_rows),
		MergesPutOff: uint64(c.merges_put_off),
	}, err
}

// WarmUp searches n made-up queries for k results, so that the first real search finds its kernels and scratch ready.
func (x *Index) WarmUp(n, k int) error {
	return x.life.call(func() C.outcome { return C.go_warm_up(x.handle, C.idx_t(n), C.idx_t(k)) })
}

// SetQueueLimit sets how many small searches may wait in each of the index's two queues, at first 16,384. One more
// gets ErrBusy.
func (x *Index) SetQueueLimit(calls int) error {
	if calls < 1 {
		return invalid("calls is %d; it must be at least 1", calls)
	}
	return x.life.call(func() C.outcome { return C.go_set_queue_limit(x.handle, C.size_t(calls)) })
}

// SetRerankOnHost moves the float32 vectors of an RFlat index to host memory, or back to its GPU.
func (x *Index) SetRerankOnHost(onHost bool) error {
	var flag C.int
	if onHost {
		flag = 1
	}
	return x.life.call(func() C.outcome { return C.go_rerank_on_host(x.handle, flag) })
}

// SetRerankInFile moves the rows by which an RFlat or Refine index re-ranks to a nameless, mapped file in a folder.
func (x *Index) SetRerankInFile(folder string) error {
	name, err := cString("folder", folder)
	if err != nil {
		return err
	}
	return x.life.call(func() C.outcome { return C.go_rerank_in_file(x.handle, name) })
}
