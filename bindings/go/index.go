package nearside

// #include "bridge.h"
import "C"

import (
	"context"
	"runtime"
	"strings"
)

// A Metric ranks vectors. Every index takes the first two; the others are for Flat on the CPU.
type Metric int32

const (
	L2            Metric = C.METRIC_L2            // The sum of squared differences; smaller is better.
	InnerProduct  Metric = C.METRIC_INNER_PRODUCT // Larger is better.
	L1            Metric = C.METRIC_L1
	Linf          Metric = C.METRIC_Linf
	Canberra      Metric = C.METRIC_Canberra
	BrayCurtis    Metric = C.METRIC_BrayCurtis
	JensenShannon Metric = C.METRIC_JensenShannon

	// Cosine makes an index of InnerProduct that Normalizes, by adding L2norm to its description.
	Cosine Metric = -1
)

// resolve returns the description and the metric that the library takes for these.
func resolve(description string, metric Metric) (string, Metric) {
	if metric != Cosine {
		return description, metric
	}
	at := 0
	if strings.HasPrefix(description, "IDMap") {
		at = strings.IndexByte(description, ',') + 1
	}
	if strings.HasPrefix(description[at:], "L2") {
		return description, InnerProduct
	}
	return description[:at] + "L2norm," + description[at:], InnerProduct
}

// An Index holds vectors and searches them. A search sees it before or after a change, never between.
type Index struct {
	life         lifetime
	handle       *C.FaissIndex
	dim          int
	metric       Metric
	device       Device
	mostBlocking int64 // With this many calls in flight, small searches are submitted.
}

// NewIndex returns an empty index for vectors of dim elements. The description is one of the C library's, such as
// "Flat", "IDMap2,Flat" or "IVF4096,PQ32,RFlat".
func NewIndex(dim int, description string, metric Metric, place Placement) (*Index, error) {
	description, metric = resolve(description, metric)
	d, err := narrow("dim", dim)
	if err != nil {
		return nil, err
	}
	text, err := cString("description", description)
	if err != nil {
		return nil, err
	}
	return makeIndex(place, func(out **C.FaissIndex, device C.int, resources *C.FaissStandardGpuResources) error {
		return check(C.go_index_new(out, d, text, C.FaissMetricType(metric), device, resources))
	})
}

// Copy returns an independent copy of the index, on any device.
func (x *Index) Copy(place Placement) (*Index, error) {
	return makeIndex(place, func(out **C.FaissIndex, device C.int, resources *C.FaissStandardGpuResources) error {
		return x.life.call(func() C.outcome { return C.go_index_copy(out, x.handle, device, resources) })
	})
}

func makeIndex(place Placement, build func(**C.FaissIndex, C.int, *C.FaissStandardGpuResources) error) (*Index, error) {
	if err := startWaker(); err != nil {
		return nil, err
	}
	var handle *C.FaissIndex
	var placed C.int
	err := place.use(func(device C.int, resources *C.FaissStandardGpuResources) error {
		return build(&handle, device, resources)
	})
	if err == nil {
		err = check(C.go_index_device(handle, &placed))
	}
	if err != nil {
		C.faiss_Index_free(handle)
		return nil, err
	}
	x := &Index{
		handle:       handle,
		dim:          int(C.faiss_Index_d(handle)),
		metric:       Metric(C.faiss_Index_metric_type(handle)),
		device:       deviceOf(placed),
		mostBlocking: mostBlockingOn(deviceOf(placed)),
	}
	runtime.SetFinalizer(x, (*Index).Close)
	return x, nil
}

// Close waits for the calls in flight and frees the index. Later calls get ErrClosed. It may be repeated, and
// returns nil.
func (x *Index) Close() error { return x.life.end(func() { C.faiss_Index_free(x.handle) }) }

// Dim returns the number of elements in a vector.
func (x *Index) Dim() int { return x.dim }

// Metric returns the metric by which the index ranks.
func (x *Index) Metric() Metric { return x.metric }

// Device returns where the index is: CPU or a GPU, never Auto.
func (x *Index) Device() Device { return x.device }

// Len returns the number of vectors stored, or 0 after Close.
func (x *Index) Len() int {
	if x.life.enter() != nil {
		return 0
	}
	defer x.life.leave()
	return int(C.faiss_Index_ntotal(x.handle))
}

// Trained reports whether the index is open and ready for vectors.
func (x *Index) Trained() bool {
	if x.life.enter() != nil {
		return false
	}
	defer x.life.leave()
	return C.faiss_Index_is_trained(x.handle) != 0
}

// KeepsIDs reports whether the index is open and its vectors keep their ids after a removal, as in an IDMap or IVF
// index. The others number their vectors from 0 again.
func (x *Index) KeepsIDs() bool {
	if x.life.enter() != nil {
		return false
	}
	defer x.life.leave()
	return C.go_keeps_ids(x.handle) != 0
}

// Normalizes reports whether the index is open and scales vectors to unit length, so that its inner product is the
// cosine.
func (x *Index) Normalizes() bool {
	var normalizes C.int
	return x.life.call(func() C.outcome { return C.go_normalizes(x.handle, &normalizes) }) == nil && normalizes != 0
}

// rows are vectors whose length has been checked.
type rows struct {
	data    *C.uint8_t
	count   C.idx_t
	element Element
}

func rowsOf[T any](name string, elements []T, width int) (rows, error) {
	if width == 0 || len(elements)%width != 0 {
		return rows{}, invalid("len(%s) is %d; it must be a multiple of a vector's, %d", name, len(elements), width)
	}
	return rows{data: bytesOf(elements), count: C.idx_t(len(elements) / width)}, nil
}

// idsFor returns the address of one id for each row. Optional ids may be nil.
func (r rows) idsFor(ids []int64, optional bool) (*C.idx_t, error) {
	if len(ids) != int(r.count) && !(optional && ids == nil) {
		return nil, invalid("len(ids) is %d; it must be the number of vectors, %d", len(ids), r.count)
	}
	return (*C.idx_t)(start(ids)), nil
}

// Train learns the index's transforms, centroids and codes from a sample of vectors.
func (x *Index) Train(ctx context.Context, vectors []float32) error {
	sample, err := rowsOf("vectors", vectors, x.dim)
	if err != nil {
		return err
	}
	call := longCall{ctx: ctx}
	return call.run(&x.life, func(options C.nearside_call_options, self C.uintptr_t) C.outcome {
		return C.nearside_go_train(x.handle, sample.count, sample.data, options, self)
	})
}

// Add appends vectors, with one id each. With nil ids they are numbered from Len, or in an IVF index from past its
// greatest id if that is more; other ids need an IDMap or IVF index. All are refused if one has NaN or infinity, or the
// id -1.
func (x *Index) Add(ctx context.Context, vectors []float32, ids []int64) error {
	added, err := rowsOf("vectors", vectors, x.dim)
	if err != nil {
		return err
	}
	return x.store(ctx, added, ids, false)
}

// AddInSteps is Add as one change for each 65,536 vectors, and reports the stage "adding" after each to the function of
// WithProgress. It returns how many vectors it added, which stay even if it then fails or is cancelled.
func (x *Index) AddInSteps(ctx context.Context, vectors []float32, ids []int64) (int, error) {
	const step = 1 << 16
	all, err := rowsOf("vectors", vectors, x.dim)
	if err == nil {
		_, err = all.idsFor(ids, true)
	}
	if err != nil {
		return 0, err
	}
	for done, total := 0, int(all.count); ; {
		end := done + step
		if end > total {
			end = total
		}
		var some []int64
		if ids != nil {
			some = ids[done:end]
		}
		if err := x.Add(ctx, vectors[done*x.dim:end*x.dim], some); err != nil {
			return done, err
		}
		reportTo(ctx, "adding", int64(end), int64(total))
		if done = end; done == total {
			return done, nil
		}
	}
}

// Upsert replaces the vector of each of the distinct ids that the index has, and appends the others, in one change.
// Afterwards each of the ids has exactly one vector.
func (x *Index) Upsert(ctx context.Context, vectors []float32, ids []int64) error {
	changed, err := rowsOf("vectors", vectors, x.dim)
	if err != nil {
		return err
	}
	return x.store(ctx, changed, ids, true)
}

func (x *Index) store(ctx context.Context, vectors rows, ids []int64, replace bool) error {
	labels, err := vectors.idsFor(ids, !replace)
	if err != nil {
		return err
	}
	return x.life.callWith(ctx, func(options C.nearside_call_options) C.outcome {
		options.element = C.int32_t(vectors.element)
		if replace {
			return C.go_upsert(x.handle, vectors.count, vectors.data, labels, options)
		}
		return C.go_add(x.handle, vectors.count, vectors.data, labels, options)
	})
}

// Remove removes the selected vectors and returns how many. An IDMap or IVF index keeps the ids of the rest; the others
// number them from 0 again. The context is checked only at the start.
func (x *Index) Remove(ctx context.Context, selector *Selector) (int, error) {
	var removed C.size_t
	err := selector.use(func(built *C.FaissIDSelector) error {
		return x.life.callWith(ctx, func(C.nearside_call_options) C.outcome {
			return C.go_remove(x.handle, built, &removed)
		})
	})
	return int(removed), err
}

// Reset drops every vector and frees its memory.
func (x *Index) Reset() error { return x.life.call(func() C.outcome { return C.go_reset(x.handle) }) }

// Reconstruct returns the vector stored with an id, decoded. A plain IDMap refuses; IDMap2 does not.
func (x *Index) Reconstruct(id int64) ([]float32, error) {
	vector := make([]float32, x.dim)
	err := x.life.call(func() C.outcome { return C.go_reconstruct(x.handle, C.idx_t(id), (*C.float)(start(vector))) })
	if err != nil {
		return nil, err
	}
	return vector, nil
}
