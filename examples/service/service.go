package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"nearside"
)

// A service calls its index straight from each request's goroutine. The library merges the searches that overlap, and
// orders them with the changes.
type service struct {
	settings
	place   nearside.Placement
	index   atomic.Pointer[nearside.Index]
	changed atomic.Bool // Since the file was last written or read.
	filing  atomic.Bool // A snapshot or a reload is under way.
	answers answerCounts
}

func openService(ctx context.Context, settings settings) (_ *service, err error) {
	resources, err := nearside.NewResources()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			resources.Close()
		}
	}()
	for memory, bytes := range map[nearside.Memory]uint64{
		nearside.DeviceMemory: settings.deviceBudget, nearside.HostMemory: settings.hostBudget,
	} {
		if bytes == 0 {
			continue
		}
		if err := resources.SetBudget(memory, bytes); err != nil {
			return nil, err
		}
	}
	s := &service{settings: settings}
	s.place = nearside.Placement{Device: nearside.Device(settings.device), Resources: resources}
	index, err := firstIndex(ctx, settings, s.place)
	if err != nil {
		return nil, err
	}
	if err := prepare(index, settings.dim); err != nil {
		index.Close()
		return nil, err
	}
	s.index.Store(index)
	return s, nil
}

// prepare checks that an index can serve vectors of dim elements, or with 0 of any number, and warms it up.
func prepare(index *nearside.Index, dim int) error {
	if dim != 0 && index.Dim() != dim {
		return refuse(http.StatusConflict, "the file's vectors have %d elements; the service's have %d", index.Dim(), dim)
	}
	if !index.Trained() {
		return refuse(http.StatusConflict, "the index needs training; give -file one that has been trained")
	}
	return index.WarmUp(64, defaultK)
}

func (s *service) close() {
	s.index.Load().Close()
	s.place.Resources.Close()
}

// withIndex calls use again if a reload closed the index before use reached it.
func (s *service) withIndex(use func(*nearside.Index) error) error {
	for {
		index := s.index.Load()
		if err := use(index); !errors.Is(err, nearside.ErrClosed) || index == s.index.Load() {
			return err
		}
	}
}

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
	for count > 0 && found.IDs[count-1] == -1 {
		count--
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
		if request.IDs[i] == -1 {
			return nil, badRequest("ids[%d] is -1, which a search gives for no result", i)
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
		removed, err = index.Remove(ctx, nearside.SelectIDs(request.IDs...))
		return err
	})
	return map[string]int{"deleted": removed}, err
}

func (s *service) change(apply func(*nearside.Index) error) error {
	err := s.withIndex(apply)
	if err == nil {
		s.changed.Store(true)
	}
	return err
}

// withFile runs one snapshot or reload at a time, so that there are never more than two indexes.
func (s *service) withFile(use func() error) (any, error) {
	if s.file == "" {
		return nil, refuse(http.StatusConflict, "the service was started with no -file")
	}
	if s.filing.Swap(true) {
		return nil, refuse(http.StatusConflict, "another snapshot or reload is under way")
	}
	defer s.filing.Store(false)
	err := use()
	return map[string]int{"vectors": s.index.Load().Len()}, err
}

func (s *service) snapshot(ctx context.Context, _ []byte) (any, error) {
	return s.withFile(func() error { return s.save(ctx) })
}

func (s *service) save(ctx context.Context) error {
	changed := s.changed.Swap(false) // First, so that a change which the file misses sets it again.
	err := s.withIndex(func(index *nearside.Index) error { return index.Save(ctx, s.file) })
	if err != nil && changed {
		s.changed.Store(true)
	}
	return err
}

func (s *service) reload(ctx context.Context, _ []byte) (any, error) {
	return s.withFile(func() error {
		fresh, err := nearside.Load(ctx, s.file, s.place)
		if err != nil {
			return fmt.Errorf("the old index stays: %w", err)
		}
		if err := prepare(fresh, s.index.Load().Dim()); err != nil {
			fresh.Close()
			return fmt.Errorf("the old index stays: %w", err)
		}
		s.changed.Store(false)
		return s.index.Swap(fresh).Close() // Close waits for the requests that are using it.
	})
}
