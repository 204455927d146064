package nearside

// #include "bridge.h"
import "C"

import (
	"math"
	"runtime"
)

// A BinaryIndex holds vectors of bits, eight to a byte, and ranks them by Hamming distance. Each method is like its
// namesake of Index. They take no context, since the library has no deadlines for these indexes.
type BinaryIndex struct {
	life   lifetime
	handle *C.FaissIndexBinary
	width  int // The bytes of a vector.
}

// NewBinaryIndex returns an empty index for vectors of a multiple of 8 bits. The description is a binary one of the
// C library's, such as "BFlat", "BIVF1024" or "BHNSW16".
func NewBinaryIndex(bits int, description string, place Placement) (*BinaryIndex, error) {
	d, err := narrow("bits", bits)
	if err != nil {
		return nil, err
	}
	text, err := cString("description", description)
	if err != nil {
		return nil, err
	}
	return makeBinaryIndex(place, func(out **C.FaissIndexBinary) C.outcome { return C.go_binary_new(out, d, text) })
}

// LoadBinary reads a binary index from a file. It holds a second copy, outside the budgets, until it returns.
func LoadBinary(path string, place Placement) (*BinaryIndex, error) {
	name, err := cString("path", path)
	if err != nil {
		return nil, err
	}
	return makeBinaryIndex(place, func(out **C.FaissIndexBinary) C.outcome { return C.go_binary_load(out, name) })
}

// makeBinaryIndex copies what build makes, since only a copy can be placed.
func makeBinaryIndex(place Placement, build func(**C.FaissIndexBinary) C.outcome) (*BinaryIndex, error) {
	var unplaced, handle *C.FaissIndexBinary
	if err := place.use(func(device C.int, resources *C.FaissStandardGpuResources) error {
		if err := check(build(&unplaced)); err != nil {
			return err
		}
		defer C.faiss_IndexBinary_free(unplaced)
		return check(C.go_binary_copy(&handle, unplaced, device, resources))
	}); err != nil {
		return nil, err
	}
	x := &BinaryIndex{handle: handle, width: int(C.faiss_IndexBinary_d(handle)) / 8}
	runtime.SetFinalizer(x, (*BinaryIndex).Close)
	return x, nil
}

// Close waits for the calls in flight and frees the index. It may be repeated, and returns nil.
func (x *BinaryIndex) Close() error { return x.life.end(func() { C.faiss_IndexBinary_free(x.handle) }) }

// Bits returns the number of bits in a vector.
func (x *BinaryIndex) Bits() int { return x.width * 8 }

// Len returns the number of vectors stored, or 0 after Close.
func (x *BinaryIndex) Len() int {
	if x.life.enter() != nil {
		return 0
	}
	defer x.life.leave()
	return int(C.faiss_IndexBinary_ntotal(x.handle))
}

// Train learns the centroids of a BIVF index.
func (x *BinaryIndex) Train(vectors []byte) error {
	sample, err := rowsOf("vectors", vectors, x.width)
	if err != nil {
		return err
	}
	return x.life.call(func() C.outcome { return C.go_binary_train(x.handle, sample.count, sample.data) })
}

// Add appends vectors. Ids other than nil need a BIVF index.
func (x *BinaryIndex) Add(vectors []byte, ids []int64) error {
	added, err := rowsOf("vectors", vectors, x.width)
	if err != nil {
		return err
	}
	labels, err := added.idsFor(ids, true)
	if err != nil {
		return err
	}
	return x.life.call(func() C.outcome { return C.go_binary_add(x.handle, added.count, added.data, labels) })
}

// Remove removes the selected vectors and returns how many.
func (x *BinaryIndex) Remove(selector *Selector) (int, error) {
	var removed C.size_t
	err := selector.use(func(built *C.FaissIDSelector) error {
		return x.life.call(func() C.outcome { return C.go_binary_remove(x.handle, built, &removed) })
	})
	return int(removed), err
}

// Search finds the k nearest vectors for each query. Of the options, Selector and NProbe apply. The distances are
// whole numbers, and math.MaxFloat32 where a row is padded.
func (x *BinaryIndex) Search(queries []byte, k int, options *SearchOptions) (Results, error) {
	if options != nil && len(options.Filters) != 0 {
		return Results{}, invalid("a binary index takes a Selector, but no Filters")
	}
	asked, err := rowsOf("queries", queries, x.width)
	if err != nil {
		return Results{}, err
	}
	found, err := newResults(asked.count, k)
	if err != nil {
		return Results{}, err
	}
	differing := make([]int32, len(found.IDs))
	if err := options.useParameters(func(parameters *C.FaissSearchParameters) error {
		return x.life.call(func() C.outcome {
			return C.go_binary_search(x.handle, asked.count, asked.data, C.idx_t(k), parameters,
				(*C.int32_t)(start(differing)), (*C.idx_t)(start(found.IDs)))
		})
	}); err != nil {
		return Results{}, err
	}
	for i, bits := range differing {
		found.Distances[i] = float32(bits)
		if bits == math.MaxInt32 {
			found.Distances[i] = math.MaxFloat32
		}
	}
	return found, nil
}

// RangeSearch finds, for each query, every vector that differs in fewer than radius bits.
func (x *BinaryIndex) RangeSearch(queries []byte, radius int) (Hits, error) {
	asked, err := rowsOf("queries", queries, x.width)
	if err != nil {
		return Hits{}, err
	}
	bound, err := narrow("radius", radius)
	if err != nil {
		return Hits{}, err
	}
	return collectHits(asked.count, func(out **C.FaissRangeSearchResult) error {
		return x.life.call(func() C.outcome {
			return C.go_binary_range_search(x.handle, asked.count, asked.data, bound, out)
		})
	})
}

// SetParameter changes a search setting, such as "nprobe".
func (x *BinaryIndex) SetParameter(name string, value float64) error {
	text, err := cString("name", name)
	if err != nil {
		return err
	}
	return x.life.call(func() C.outcome { return C.go_binary_set_parameter(x.handle, text, C.double(value)) })
}

// Save writes the index to a file in Faiss's format. A failure leaves the old file whole.
func (x *BinaryIndex) Save(path string) error {
	name, err := cString("path", path)
	if err != nil {
		return err
	}
	return x.life.call(func() C.outcome { return C.go_binary_save(x.handle, name) })
}
