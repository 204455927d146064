package main

import (
	"context"
	"math"

	"nearside"
)

const (
	defaultK = 10
	mostK    = 10_000
)

type searchRequest struct {
	Vector vector `json:"vector"`
	K      int    `json:"k"`
	NProbe int    `json:"nprobe"`
	Filter filter `json:"filter"`
}

// A filter keeps the ids that pass each part that is given.
type filter struct {
	IDs     *idList `json:"ids"`
	Range   *idList `json:"range"`
	Exclude *idList `json:"exclude"`
}

func (f filter) selector() (selector *nearside.Selector, err error) {
	narrow := func(to *nearside.Selector) {
		if selector != nil {
			to = to.And(selector)
		}
		selector = to
	}
	if f.IDs != nil {
		narrow(nearside.SelectIDs(*f.IDs...))
	}
	if f.Range != nil {
		if len(*f.Range) != 2 {
			return nil, badRequest("range has %d numbers; it must be [from, to]", len(*f.Range))
		}
		narrow(nearside.SelectRange((*f.Range)[0], (*f.Range)[1]))
	}
	if f.Exclude != nil {
		narrow(nearside.SelectIDs(*f.Exclude...).Not())
	}
	return selector, nil
}

type searchAnswer struct {
	IDs       []int64   `json:"ids"`
	Distances []float32 `json:"distances"`
}

func (s *service) search(ctx context.Context, body []byte) (any, error) {
	request := searchRequest{K: defaultK}
	if err := decode(body, &request); err != nil {
		return nil, err
	}
	if request.K < 1 || request.K > mostK {
		return nil, badRequest("k is %d; it must be from 1 to %d", request.K, mostK)
	}
	if dim := s.index.Load().Dim(); len(request.Vector) != dim {
		return nil, badRequest("vector has %d elements; it must have %d", len(request.Vector), dim)
	}
	selector, err := request.Filter.selector()
	if err != nil {
		return nil, err
	}
	options := &nearside.SearchOptions{Selector: selector, NProbe: request.NProbe}
	var found nearside.Results
	if err := s.withIndex(func(index *nearside.Index) (err error) {
		found, err = index.Search(ctx, request.Vector, request.K, options)
		return err
	}); err != nil {
		return nil, err
	}
	count := len(found.IDs)
	// An index from an older file can hold the id -1, which only the distance tells from padding.
	for count > 0 && found.IDs[count-1] == -1 && math.Abs(float64(found.Distances[count-1])) == math.MaxFloat32 {
		count--
	}
	for i, distance := range found.Distances[:count] {
		if !(math.Abs(float64(distance)) <= math.MaxFloat32) { // JSON has no infinity or NaN.
			return nil, badRequest("the distance to id %d is too large for float32", found.IDs[i])
		}
	}
	return searchAnswer{found.IDs[:count], found.Distances[:count]}, nil
}

type upsertRequest struct {
	IDs     idList   `json:"ids"`
	Vectors []vector `json:"vectors"`
}

func (s *service) upsert(ctx context.Context, body []byte) (any, error) {
	var request upsertRequest
	if err := decode(body, &request); err != nil {
		return nil, err
	}
	if request.IDs == nil || len(request.IDs) != len(request.Vectors) {
		return nil, badRequest("there are %d ids and %d vectors; give both lists, with an id for each vector",
			len(request.IDs), len(request.Vectors))
	}
	dim := s.index.Load().Dim()
	var vectors []float32
	for i, vector := range request.Vectors {
		if len(vector) != dim {
			return nil, badRequest("vectors[%d] has %d elements; it must have %d", i, len(vector), dim)
		}
		vectors = append(vectors, vector...)
	}
	err := s.change(func(index *nearside.Index) error { return index.Upsert(ctx, vectors, request.IDs) })
	return map[string]int{"upserted": len(request.IDs)}, err
}

func (s *service) remove(ctx context.Context, body []byte) (any, error) {
	var request struct {
		IDs idList `json:"ids"`
	}
	if err := decode(body, &request); err != nil {
		return nil, err
	}
	if request.IDs == nil {
		return nil, badRequest("ids is missing")
	}
	var removed int
	err := s.change(func(index *nearside.Index) (err error) {
		// An index that a reload has closed is not trained. Remove reports that, and the request moves on.
		if !index.KeepsIDs() && index.Trained() {
			return badRequest("a delete would change the ids of this index's other vectors; serve an IDMap or IVF index")
		}
		removed, err = index.Remove(ctx, nearside.SelectIDs(request.IDs...))
		return err
	})
	return map[string]int{"deleted": removed}, err
}
