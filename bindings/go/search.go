package nearside

// #include "bridge.h"
import "C"

import (
	"context"
	"unsafe"
)

const (
	mostK       = 1 << 24
	mostResults = 1 << 28 // Go ends the process when an allocation fails, so a mistaken size must not get that far.
)

// Results hold K entries for each query, best first. Of equal ones, the vector stored earlier comes first. The id -1
// pads a short row, and fills the row of a query that has NaN or infinity.
type Results struct {
	K         int
	IDs       []int64
	Distances []float32
}

// Row returns the entries of one query, with their padding.
func (r Results) Row(query int) (ids []int64, distances []float32) {
	from, to := query*r.K, (query+1)*r.K
	return r.IDs[from:to:to], r.Distances[from:to:to]
}

func resultCount(queries C.idx_t, k int) (int, error) {
	if k < 1 || k > mostK {
		return 0, nil // The library refuses this k before it looks at the outputs.
	}
	if int(queries) > mostResults/k {
		return 0, invalid("%d queries with k = %d make more than %d results; split them", queries, k, mostResults)
	}
	return int(queries) * k, nil
}

func newResults(queries C.idx_t, k int) (Results, error) {
	count, err := resultCount(queries, k)
	return Results{K: k, IDs: make([]int64, count), Distances: make([]float32, count)}, err
}

// Search finds the k best vectors for each query. k is at most 16,777,216, and all results at most 268,435,456.
func (x *Index) Search(ctx context.Context, queries []float32, k int, options *SearchOptions) (Results, error) {
	asked, err := rowsOf("queries", queries, x.dim)
	if err != nil {
		return Results{}, err
	}
	found, err := newResults(asked.count, k)
	if err == nil {
		err = x.SearchInto(ctx, queries, found, options)
	}
	if err != nil {
		return Results{}, err
	}
	return found, nil
}

// SearchInto is Search into the caller's slices, each of out.K entries for every query. After a failure they hold
// nothing of use.
func (x *Index) SearchInto(ctx context.Context, queries []float32, out Results, options *SearchOptions) error {
	asked, err := rowsOf("queries", queries, x.dim)
	if err != nil {
		return err
	}
	count, err := resultCount(asked.count, out.K)
	if err != nil {
		return err
	}
	if count == 0 {
		out.IDs, out.Distances = nil, nil
	}
	if len(out.IDs) != count || len(out.Distances) != count {
		return invalid("len(IDs) is %d and len(Distances) is %d; for %d queries with k = %d each must be %d",
			len(out.IDs), len(out.Distances), asked.count, out.K, count)
	}
	if count > 0 && x.shouldSubmit(asked, out.K, options) {
		err := options.use(func(s scope) error { return x.submitSearch(ctx, asked, out, s) })
		if err != errNotSubmitted {
			return err
		}
	}
	return x.blockingSearch(ctx, asked, out, options)
}

func (x *Index) blockingSearch(ctx context.Context, queries rows, out Results, options *SearchOptions) error {
	distances, ids := (*C.float)(start(out.Distances)), (*C.idx_t)(start(out.IDs))
	return options.use(func(s scope) error {
		return x.life.callWith(ctx, func(options C.nearside_call_options) C.outcome {
			options.element = C.int32_t(queries.element)
			return C.go_search(x.handle, queries.count, queries.data, C.idx_t(out.K), distances, ids, s.into(options))
		})
	})
}

// Hits hold any number of entries for each query, best first.
type Hits struct {
	Offsets   []int // The entries of query i are those from Offsets[i] up to, not including, Offsets[i+1].
	IDs       []int64
	Distances []float32
}

// Row returns the entries of one query.
func (h Hits) Row(query int) (ids []int64, distances []float32) {
	from, to := h.Offsets[query], h.Offsets[query+1]
	return h.IDs[from:to:to], h.Distances[from:to:to]
}

// RangeSearch finds, for each query, every vector whose distance is below radius, or whose inner product is above it.
func (x *Index) RangeSearch(
	ctx context.Context, queries []float32, radius float32, options *SearchOptions,
) (Hits, error) {
	asked, err := rowsOf("queries", queries, x.dim)
	if err != nil {
		return Hits{}, err
	}
	return collectHits(asked.count, func(out **C.FaissRangeSearchResult) error {
		return options.use(func(s scope) error {
			return x.life.callWith(ctx, func(options C.nearside_call_options) C.outcome {
				return C.go_range_search(x.handle, asked.count, asked.data, C.float(radius), out, s.into(options))
			})
		})
	})
}

func collectHits(queries C.idx_t, search func(**C.FaissRangeSearchResult) error) (Hits, error) {
	var result *C.FaissRangeSearchResult
	defer func() { C.faiss_RangeSearchResult_free(result) }()
	if err := search(&result); err != nil {
		return Hits{}, err
	}
	var offsets *C.size_t
	var ids *C.idx_t
	var distances *C.float
	C.faiss_RangeSearchResult_lims(result, &offsets)
	C.faiss_RangeSearchResult_labels(result, &ids, &distances)
	hits := Hits{Offsets: make([]int, queries+1)}
	for i, offset := range unsafe.Slice(offsets, queries+1) {
		hits.Offsets[i] = int(offset)
	}
	count := hits.Offsets[queries]
	hits.IDs = append([]int64{}, unsafe.Slice((*int64)(ids), count)...)
	hits.Distances = append([]float32{}, unsafe.Slice((*float32)(distances), count)...)
	return hits, nil
}
