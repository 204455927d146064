package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"

	"nearside"
)

// firstIndex loads the file if there is one, and otherwise makes an empty index.
func firstIndex(ctx context.Context, s settings, place nearside.Placement) (*nearside.Index, error) {
	if _, err := os.Stat(s.file); !errors.Is(err, fs.ErrNotExist) {
		return nearside.Load(ctx, s.file, place)
	}
	if s.dim == 0 {
		return nil, fmt.Errorf("there is no index file %q; give -file one that exists, or -dim for a new index", s.file)
	}
	metric, known := map[string]nearside.Metric{"l2": nearside.L2, "ip": nearside.InnerProduct}[s.metric]
	if !known {
		return nil, fmt.Errorf("-metric is %q; it must be l2 or ip", s.metric)
	}
	index, err := nearside.NewIndex(s.dim, s.description, metric, place)
	if err == nil && s.file != "" && index.Trained() {
		// A path that cannot be written must fail now, and not at the shutdown with all the vectors at stake.
		if err = index.Save(ctx, s.file); err != nil {
			index.Close()
		}
	}
	return index, err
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

// withFile runs one snapshot or reload at a time, so that there are never more than two indexes.
func (s *service) withFile(use func() error) (any, error) {
	if s.file == "" {
		return nil, refuse(http.StatusConflict, "the service was started with no -file")
	}
	if !s.filing.TryLock() {
		return nil, refuse(http.StatusConflict, "another snapshot or reload is under way")
	}
	defer s.filing.Unlock()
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
