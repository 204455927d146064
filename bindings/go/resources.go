package nearside

// #include "bridge.h"
import "C"

import (
	"math"
	"runtime"
	"time"
)

// Resources hold the streams, scratch memory, budgets and statistics of the indexes and buffers that share them.
type Resources struct {
	life   lifetime
	handle *C.FaissStandardGpuResources
}

// NewResources returns resources with no budget. It touches no device.
func NewResources() (*Resources, error) {
	var handle *C.FaissStandardGpuResources
	if err := check(C.go_resources_new(&handle)); err != nil {
		return nil, err
	}
	r := &Resources{handle: handle}
	runtime.SetFinalizer(r, (*Resources).Close)
	return r, nil
}

// Close lets go of the resources. Their indexes and buffers stay usable. It may be repeated, and returns nil.
func (r *Resources) Close() error {
	return r.life.end(func() { C.faiss_StandardGpuResources_free(r.handle) })
}

// Memory is a kind of memory that has a budget.
type Memory int32

const (
	DeviceMemory Memory = C.NEARSIDE_MEMORY_DEVICE // On all GPUs together.
	PinnedMemory Memory = C.NEARSIDE_MEMORY_PINNED
	HostMemory   Memory = C.NEARSIDE_MEMORY_HOST // What indexes and buffers hold in ordinary memory.
)

// Unlimited is the budget that resources start with.
const Unlimited uint64 = math.MaxUint64

// SetBudget sets a hard limit. A call that cannot fit gets ErrOverBudget, as does this one if more stays in use.
func (r *Resources) SetBudget(memory Memory, bytes uint64) error {
	return r.life.call(func() C.outcome { return C.go_set_budget(r.handle, C.int(memory), C.size_t(bytes)) })
}

// SetScratchLimit sets the most scratch memory that each of a GPU's lanes keeps. Searches are tiled to fit.
func (r *Resources) SetScratchLimit(bytes uint64) error {
	return r.life.call(func() C.outcome { return C.go_set_scratch(r.handle, C.size_t(bytes)) })
}

// SetStagingLimit sets the most pinned memory that the library keeps for its copies.
func (r *Resources) SetStagingLimit(bytes uint64) error {
	return r.life.call(func() C.outcome { return C.go_set_staging(r.handle, C.size_t(bytes)) })
}

// Trim frees the scratch and staging memory that no call is using.
func (r *Resources) Trim() error {
	return r.life.call(func() C.outcome { return C.go_resources_trim(r.handle) })
}

// Usage is the memory held now, and the most that ever was.
type Usage struct {
	LiveBytes, PeakBytes uint64
}

// MemoryStatistics cover one kind of Memory, in total and by purpose.
type MemoryStatistics struct {
	BudgetBytes                                   uint64
	Total                                         Usage
	Rows, IDs, Filters, Scratch, Staging, Buffers Usage
}

// Statistics cover the life of the resources, and all indexes that use them.
type Statistics struct {
	Device, Pinned, Host MemoryStatistics

	Queries         uint64        // Queries answered.
	Batches         uint64        // Searches that were run; calls that were merged make one.
	MergedCalls     uint64        // Calls that shared their batch with another.
	LargestBatch    uint64        // The most calls in one batch.
	Queued          time.Duration // The time that calls waited for their batch, summed.
	RefusedCalls    uint64        // Calls that found their queue full.
	Survivors       uint64        // Vectors that passed the screen and were scored in float32.
	SlowPathQueries uint64        // Queries that the screen could not narrow.
	StackOverflows  uint64        // Scratch blocks that did not fit their stack.
}

// Statistics waits for no search. While calls run, the fields are not of one instant.
func (r *Resources) Statistics() (Statistics, error) {
	s := C.nearside_statistics{size: C.sizeof_nearside_statistics}
	if err := r.life.call(func() C.outcome { return C.go_statistics(r.handle, &s) }); err != nil {
		return Statistics{}, err
	}
	return Statistics{
		Device:          memoryStatistics(&s.device),
		Pinned:          memoryStatistics(&s.pinned),
		Host:            memoryStatistics(&s.host),
		Queries:         uint64(s.queries),
		Batches:         uint64(s.batches),
		MergedCalls:     uint64(s.merged_calls),
		LargestBatch:    uint64(s.largest_batch),
		Queued:          time.Duration(s.queued_ns),
		RefusedCalls:    uint64(s.refused_calls),
		Survivors:       uint64(s.survivors),
		SlowPathQueries: uint64(s.slow_path_queries),
		StackOverflows:  uint64(s.stack_overflows),
	}, nil
}

func memoryStatistics(m *C.nearside_memory_statistics) MemoryStatistics {
	usage := func(u C.nearside_usage) Usage { return Usage{uint64(u.live_bytes), uint64(u.peak_bytes)} }
	return MemoryStatistics{
		BudgetBytes: uint64(m.budget_bytes),
		Total:       usage(m.total),
		Rows:        usage(m.by_purpose[C.NEARSIDE_PURPOSE_ROWS]),
		IDs:         usage(m.by_purpose[C.NEARSIDE_PURPOSE_IDS]),
		Filters:     usage(m.by_purpose[C.NEARSIDE_PURPOSE_FILTERS]),
		Scratch:     usage(m.by_purpose[C.NEARSIDE_PURPOSE_SCRATCH]),
		Staging:     usage(m.by_purpose[C.NEARSIDE_PURPOSE_STAGING]),
		Buffers:     usage(m.by_purpose[C.NEARSIDE_PURPOSE_BUFFERS]),
	}
}
