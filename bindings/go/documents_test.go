package nearside_test

import (
	"testing"

	"nearside"
	. "nearside/internal/sample"
)

func TestDocuments(t *testing.T) {
	index := newIndex(t, 4, "IVF1,Flat", on(nearside.CPU))
	OK(t, index.Train(ctx, Line(50)))
	OK(t, index.Add(ctx, at(0, 4, 10, 5), []int64{1, 2, 1, 2}))
	queries := []nearside.DocumentQuery{{Vectors: at(1, 9)}, {}, {Vectors: at(4), Weights: []float32{2}}}
	found, matches, err := index.MatchDocuments(ctx, queries, 2, nil)
	OK(t, err)
	Equal(t, found.IDs, []int64{1, 2, -1, -1, 2, 1})
	Equal(t, found.Distances[:2], []float32{2, 25})
	Equal(t, found.Distances[4:], []float32{0, 32})
	Equal(t, matches, [][]int64{{0, 0, 1, 1}, {}, {0, 0}})

	tuning, err := index.TuneDocuments(ctx, queries, 2, 1, nil)
	OK(t, err)
	Equal(t, tuning.NProbe, 1)

	OK(t, index.UpsertDocuments(ctx, at(1, 8, 20), []int64{2, 2, 2}))
	queries[0].Candidates = []int64{2, 7}
	found, err = index.SearchDocuments(ctx, queries[:1], 2, nil)
	OK(t, err)
	Equal(t, found.IDs, []int64{2, -1})
	Equal(t, found.Distances[0], float32(1))

	fails(t, second(index.SearchDocuments(ctx, queries, 2, nil)), nearside.ErrInvalidArgument, "only one has candidates")
	queries[2].Weights = []float32{1, 1}
	fails(t, second(index.SearchDocuments(ctx, queries[2:], 2, nil)), nearside.ErrInvalidArgument, "2 weights")
}
