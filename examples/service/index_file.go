package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"nearside"
)

var metrics = map[string]nearside.Metric{"l2": nearside.L2, "ip": nearside.InnerProduct, "cosine": nearside.InnerProduct}

// describe returns the library's description for -index. Cosine is the inner product of vectors of unit length.
func (s settings) describe(metric string) string {
	if metric != "cosine" || strings.Contains(s.description, "L2norm") {
		return s.description
	}
	if first, rest, _ := strings.Cut(s.description, ","); strings.HasPrefix(first, "IDMap") {
		return first + ",L2norm," + rest
	}
	return "L2norm," + s.description
}

func metricOf(index *nearside.Index) string {
	switch {
	case index.Metric() == nearside.L2:
		return "l2"
	case index.Metric() != nearside.InnerProduct:
		return fmt.Sprint("Faiss's metric ", index.Metric())
	case index.Normalizes():
		return "cosine"
	}
	return "ip"
}

// isReadOnly reports whether the file is there, but could not be replaced, as on a read-only volume.
func isReadOnly(file string) bool {
	const mayWrite = 2
	target, err := filepath.EvalSymlinks(file)
	return err == nil && (syscall.Access(target, mayWrite) != nil || syscall.Access(filepath.Dir(target), mayWrite) != nil)
}

// firstIndex opens the file if there is one, and otherwise makes an empty index.
func (s *service) firstIndex(ctx context.Context) (*nearside.Index, error) {
	if _, err := os.Stat(s.file); !errors.Is(err, fs.ErrNotExist) {
		return s.openFile(ctx)
	}
	if s.dim == 0 {
		return nil, fmt.Errorf("there is no index file %q; give -file one that exists, or -dim for a new index", s.file)
	}
	index, err := nearside.NewIndex(s.dim, s.describe(s.metric), metrics[s.metric], s.place)
	if err != nil || s.file == "" || !index.Trained() { // An index that cannot serve leaves no file.
		return index, err
	}
	index.Close()
	return nearside.Open(ctx, s.file, s.dim, s.describe(s.metric), metrics[s.metric], s.place)
}

// openFile opens the file as it is. With -index, the library checks that it is of that kind.
func (s *service) openFile(ctx context.Context) (*nearside.Index, error) {
	if s.readOnly {
		return nearside.Load(ctx, s.file, s.place)
	}
	if s.given["index"] && s.dim != 0 {
		index, err := nearside.Open(ctx, s.file, s.dim, s.describe(s.metric), metrics[s.metric], s.place)
		if !errors.Is(err, nearside.ErrInvalidArgument) {
			return index, err
		}
	}
	index, err := nearside.Open(ctx, s.file, 0, "", nearside.L2, s.place)
	if err != nil || !s.given["index"] {
		return index, err
	}
	// The flags that are missing come from the file.
	dim, description, metric := index.Dim(), s.describe(metricOf(index)), index.Metric()
	index.Close()
	if index, err = nearside.Open(ctx, s.file, dim, description, metric, s.place); errors.Is(err, nearside.ErrInvalidArgument) {
		return nil, refuse(http.StatusConflict, "-index is %q, which contradicts the file: %v", s.description, err)
	}
	return index, err
}

// prepare checks that an index can serve vectors of dim elements, or with 0 of any number, and warms it up.
func (s *service) prepare(index *nearside.Index, dim int) error {
	if dim != 0 && index.Dim() != dim {
		return refuse(http.StatusConflict, "the file's vectors have %d elements; the service's have %d", index.Dim(), dim)
	}
	if found := metricOf(index); s.given["metric"] && found != s.metric && (found != "cosine" || s.metric != "ip") {
		return refuse(http.StatusConflict, "-metric is %s, but the index ranks by %s", s.metric, found)
	}
	if !index.Trained() {
		return refuse(http.StatusConflict, "the index needs training; give -file one that has been trained")
	}
	if s.file != "" && !s.readOnly {
		if err := index.SetLogLimit(s.logLimit); err != nil {
			return err
		}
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

// snapshot is a checkpoint that also takes the file back, if another program has replaced it.
func (s *service) snapshot(ctx context.Context, _ []byte) (any, error) {
	return s.withFile(func() error {
		return s.change(func(index *nearside.Index) error { return index.Save(ctx, s.file) })
	})
}

// reload switches to a file that another program has put in place. The service's own file has nothing new.
func (s *service) reload(ctx context.Context, _ []byte) (any, error) {
	return s.withFile(func() error {
		var unsaved error
		if !s.readOnly {
			// It fails if the file has been replaced, and then the index gives up its lock.
			if unsaved = s.index.Load().Checkpoint(ctx); !errors.Is(unsaved, nearside.ErrIO) {
				return unsaved
			}
		}
		fresh, err := s.openPrepared(ctx)
		if log := s.logPath(); errors.Is(err, nearside.ErrCorruptFile) && os.Rename(log, log+".old") == nil {
			// The library does not drop the log of the old index by itself.
			if fresh, err = s.openPrepared(ctx); err == nil {
				_ = os.Remove(log + ".old") // One that stays does no harm.
			} else if undone := os.Rename(log+".old", log); undone != nil {
				err = fmt.Errorf("%w; %v", err, undone)
			}
		}
		if errors.Is(err, nearside.ErrBusy) && unsaved != nil {
			err = unsaved
		}
		if err != nil {
			return fmt.Errorf("the old index stays: %w", err)
		}
		return s.index.Swap(fresh).Close() // Close waits for the requests that are using it.
	})
}

func (s *service) openPrepared(ctx context.Context) (*nearside.Index, error) {
	index, err := s.openFile(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.prepare(index, s.index.Load().Dim()); err != nil {
		index.Close()
		return nil, err
	}
	return index, nil
}

// logPath is empty if the service keeps no log.
func (s *service) logPath() string {
	target, err := filepath.EvalSymlinks(s.file)
	if err != nil || s.readOnly {
		return ""
	}
	return target + "-wal"
}
