package main

import (
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"

	"nearside"
)

const (
	defaultK   = 10
	mostK      = 10_000
	mostValues = 1_000_000 // The results of a batch, or the elements of the vectors that one request gets.
	// No distance between two vectors of this length overflows float32.
	mostLength = 1e18
)

type searchRequest struct {
	Vector    vector   `json:"vector"`
	Vectors   []vector `json:"vectors"`
	K         int      `json:"k"`
	NProbe    int      `json:"nprobe"`
	EfSearch  int      `json:"ef_search"`
	Filter    filter   `json:"filter"`
	StringIDs bool     `json:"string_ids"`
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

// options also checks k.
func (r searchRequest) options() (*nearside.SearchOptions, error) {
	if r.K < 1 || r.K > mostK {
		return nil, badRequest("k is %d; it must be from 1 to %d", r.K, mostK)
	}
	selector, err := r.Filter.selector()
	return &nearside.SearchOptions{Selector: selector, NProbe: r.NProbe, EfSearch: r.EfSearch}, err
}

type searchAnswer struct {
	IDs       any       `json:"ids"`
	Distances []float32 `json:"distances"`
}

func (v vector) tooLong() bool {
	var sum float64
	for _, element := range v {
		sum += float64(element) * float64(element)
	}
	return sum > mostLength*mostLength
}

// joined checks the vectors' sizes, and puts them end to end.
func (s *service) joined(vectors []vector) (elements []float32, err error) {
	dim := s.index.Load().Dim()
	for i, vector := range vectors {
		if len(vector) != dim {
			return nil, badRequest("vectors[%d] has %d elements; it must have %d", i, len(vector), dim)
		}
		elements = append(elements, vector...)
	}
	return elements, nil
}

func (s *service) search(ctx context.Context, body []byte) (any, error) {
	request := searchRequest{K: defaultK}
	if err := decode(body, &request); err != nil {
		return nil, err
	}
	options, err := request.options()
	if err != nil {
		return nil, err
	}
	queries := request.Vectors
	if dim := s.index.Load().Dim(); queries == nil && len(request.Vector) != dim {
		return nil, badRequest("vector has %d elements; it must have %d", len(request.Vector), dim)
	} else if queries == nil {
		queries = []vector{request.Vector}
	} else if request.Vector != nil {
		return nil, badRequest("give vector or vectors, not both")
	}
	if len(queries)*request.K > mostValues {
		return nil, badRequest("%d vectors with k = %d ask for more than %d results", len(queries), request.K, mostValues)
	}
	elements, err := s.joined(queries)
	if err != nil {
		return nil, err
	}
	var found nearside.Results
	if err := s.withIndex(func(index *nearside.Index) (err error) {
		found, err = index.Search(ctx, elements, request.K, options)
		return err
	}); err != nil {
		return nil, err
	}
	answers := make([]searchAnswer, len(queries))
	for i, query := range queries {
		ids, distances := found.Row(i)
		if answers[i], err = answerOf(query, ids, distances, request.StringIDs); err != nil {
			return nil, err
		}
	}
	if request.Vectors == nil {
		return answers[0], nil
	}
	return map[string][]searchAnswer{"results": answers}, nil
}

// answerOf drops the padding. JSON has no infinity or NaN, so it also drops a stored vector whose distance overflows.
func answerOf(query vector, ids []int64, distances []float32, stringIDs bool) (searchAnswer, error) {
	count := 0
	for i, id := range ids {
		size := math.Abs(float64(distances[i]))
		if !(size <= math.MaxFloat32) && query.tooLong() {
			return searchAnswer{}, badRequest("the distance to id %d is too large for float32", id)
		}
		// An index from an older file can hold the id -1, which only the distance tells from padding.
		if size < math.MaxFloat32 || (size == math.MaxFloat32 && id != -1) {
			ids[count], distances[count] = id, distances[i]
			count++
		}
	}
	if !stringIDs {
		return searchAnswer{ids[:count], distances[:count]}, nil
	}
	words := make([]string, count)
	for i := range words {
		words[i] = strconv.FormatInt(ids[i], 10)
	}
	return searchAnswer{words, distances[:count]}, nil
}

func decodeIDs(body []byte) (idList, error) {
	var request struct {
		IDs idList `json:"ids"`
	}
	err := decode(body, &request)
	if err == nil && request.IDs == nil {
		err = badRequest("ids is missing")
	}
	return request.IDs, err
}

// get gives null for an id that is not there.
func (s *service) get(ctx context.Context, body []byte) (any, error) {
	ids, err := decodeIDs(body)
	if err != nil {
		return nil, err
	}
	if dim := s.index.Load().Dim(); len(ids)*dim > mostValues {
		return nil, badRequest("%d vectors of %d elements are more than %d values", len(ids), dim, mostValues)
	}
	vectors := make([][]float32, len(ids))
	err = s.withIndex(func(index *nearside.Index) (err error) {
		for i, id := range ids {
			if ctx.Err() != nil {
				return refuse(http.StatusServiceUnavailable, "the request ended: %v", ctx.Err())
			}
			if vectors[i], err = index.Reconstruct(id); err != nil && !errors.Is(err, nearside.ErrInvalidArgument) {
				return err
			}
		}
		return nil
	})
	return map[string][][]float32{"vectors": vectors}, err
}

type upsertRequest struct {
	IDs     idList   `json:"ids"`
	Vectors []vector `json:"vectors"`
}

func (s *service) upsert(ctx context.Context, body []byte) (any, error) {
	return s.store(ctx, body, (*nearside.Index).Upsert)
}

func (s *service) store(
	ctx context.Context, body []byte, upsert func(*nearside.Index, context.Context, []float32, []int64) error,
) (any, error) {
	var request upsertRequest
	if err := decode(body, &request); err != nil {
		return nil, err
	}
	if request.IDs == nil || len(request.IDs) != len(request.Vectors) {
		return nil, badRequest("there are %d ids and %d vectors; give both lists, with an id for each vector",
			len(request.IDs), len(request.Vectors))
	}
	vectors, err := s.joined(request.Vectors)
	if err != nil {
		return nil, err
	}
	for i, vector := range request.Vectors {
		if vector.tooLong() {
			return nil, badRequest("vectors[%d] is longer than %g, so distances to it could overflow", i, mostLength)
		}
	}
	err = s.change(func(index *nearside.Index) error { return upsert(index, ctx, vectors, request.IDs) })
	return map[string]int{"upserted": len(request.IDs)}, err
}

func (s *service) remove(ctx context.Context, body []byte) (any, error) {
	ids, err := decodeIDs(body)
	if err != nil {
		return nil, err
	}
	var removed int
	err = s.change(func(index *nearside.Index) (err error) {
		// An index that a reload has closed is not trained. Remove reports that, and the request moves on.
		if !index.KeepsIDs() && index.Trained() {
			return badRequest("a delete would change the ids of this index's other vectors; serve an IDMap or IVF index")
		}
		removed, err = index.Remove(ctx, nearside.SelectIDs(ids...))
		return err
	})
	return map[string]int{"deleted": removed}, err
}
