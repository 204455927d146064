package nearside_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"nearside"
	. "nearside/internal/sample"
)

var ctx = context.Background()

// at returns a vector for each position on Line.
func at(positions ...float32) (vectors []float32) {
	for _, position := range positions {
		vectors = append(vectors, position, 0, 0, 0)
	}
	return vectors
}

func on(device nearside.Device) nearside.Placement { return nearside.Placement{Device: device} }

func newIndex(t testing.TB, dim int, description string, place nearside.Placement) *nearside.Index {
	t.Helper()
	index, err := nearside.NewIndex(dim, description, nearside.L2, place)
	OK(t, err)
	t.Cleanup(func() { index.Close() })
	return index
}

// lineIndex returns an index of Line(n), with ids from 0.
func lineIndex(t *testing.T, n int, description string, place nearside.Placement) *nearside.Index {
	t.Helper()
	index := newIndex(t, 4, description, place)
	if !index.Trained() {
		OK(t, index.Train(ctx, Line(n)))
	}
	var ids []int64
	if strings.HasPrefix(description, "IDMap") {
		ids = Sequence(n)
	}
	OK(t, index.Add(ctx, Line(n), ids))
	return index
}

func newResources(t testing.TB) *nearside.Resources {
	t.Helper()
	resources, err := nearside.NewResources()
	OK(t, err)
	t.Cleanup(func() { resources.Close() })
	return resources
}

func statistics(t testing.TB, resources *nearside.Resources) nearside.Statistics {
	t.Helper()
	statistics, err := resources.Statistics()
	OK(t, err)
	return statistics
}

// finds checks that a search for len(want) results gives those ids. Any goroutine may call it.
func finds(t *testing.T, index *nearside.Index, position float32, options *nearside.SearchOptions, want ...int64) {
	t.Helper()
	found, err := index.Search(ctx, at(position), len(want), options)
	Equal(t, err, nil)
	Equal(t, found.IDs, want)
}

// fails checks that err is kind, and has the words. Any goroutine may call it.
func fails(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got the error %q; want %q with %q", err, kind, words)
	}
}

func second[T any](_ T, err error) error { return err }

type writerFunc func([]byte) (int, error)

func (write writerFunc) Write(bytes []byte) (int, error) { return write(bytes) }
