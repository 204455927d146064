package nearside_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"nearside"
	. "nearside/internal/sample"
)

func TestSearchPadsShortRowsAndThoseOfNaN(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 2, "Flat", on(device))
		Equal(t, []any{index.Dim(), index.Len(), index.Metric(), index.Device()}, []any{4, 2, nearside.L2, device})
		found, err := index.Search(ctx, at(float32(math.NaN()), 3), 3, nil)
		OK(t, err)
		Equal(t, found.IDs, []int64{-1, -1, -1, 1, 0, -1})
		_, distances := found.Row(1)
		Equal(t, distances, []float32{4, 9, math.MaxFloat32})
	})
}

func TestNoVectorsAreNoWork(t *testing.T) {
	index := lineIndex(t, 2, "IDMap2,Flat", nearside.Placement{})
	OK(t, index.Add(ctx, nil, nil))
	OK(t, index.Upsert(ctx, nil, nil))
	found, err := index.Search(ctx, nil, 3, nil)
	OK(t, err)
	hits, err := index.RangeSearch(ctx, nil, 1, nil)
	OK(t, err)
	Equal(t, []int{index.Len(), len(found.IDs), len(hits.IDs)}, []int{2, 0, 0})
}

func TestInnerProductRanksTheLargestFirst(t *testing.T) {
	index, err := nearside.NewIndex(4, "Flat", nearside.InnerProduct, nearside.Placement{})
	OK(t, err)
	defer index.Close()
	OK(t, index.Add(ctx, Line(5), nil))
	finds(t, index, 1, nil, 4, 3)
}

func TestEachFamilyFindsAStoredVector(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		for _, description := range []string{"SQ8", "IDMap,SQfp16", "IVF2,Flat", "IVF2,PQ2x4,RFlat", "Pad8,Flat"} {
			t.Run(description, func(t *testing.T) {
				index := lineIndex(t, 100, description, on(device))
				if description == "IVF2,PQ2x4,RFlat" {
					finds(t, index, 17, &nearside.SearchOptions{NProbe: 2, RerankFactor: 100}, 17)
					OK(t, index.SetParameter("k_factor_rf", 100))
					OK(t, index.SetRerankOnHost(true))
					OK(t, index.SetRerankInFile(t.TempDir()))
					path := t.TempDir() + "/index"
					OK(t, index.Save(ctx, path))
					mapped, err := nearside.LoadRerankInFile(ctx, path, on(device))
					OK(t, err)
					defer mapped.Close()
					finds(t, mapped, 17, nil, 17)
				}
				finds(t, index, 17, nil, 17)
			})
		}
	})
	graph := lineIndex(t, 100, "HNSW8", nearside.Placement{})
	finds(t, graph, 17, &nearside.SearchOptions{EfSearch: 100}, 17, 16, 18)
}

func TestNProbeWidensOneSearchAndSetParameterAll(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 200, "IVF2,Flat", on(device))
		last := func(options *nearside.SearchOptions) int64 {
			found, err := index.Search(ctx, at(0), 200, options)
			OK(t, err)
			return found.IDs[199]
		}
		Equal(t, last(&nearside.SearchOptions{NProbe: 2}), 199)
		Equal(t, last(nil), -1)
		finds(t, index, 0, &nearside.SearchOptions{Selector: nearside.SelectIDs(199)}, 199) // A filter probes on.
		OK(t, index.SetParameter("nprobe", 2))
		Equal(t, last(nil), 199)
	})
}

func TestUpsertRemoveAndReset(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 10, "IDMap2,Flat", on(device))
		OK(t, index.Upsert(ctx, at(50, 51), []int64{3, 1 << 40}))
		finds(t, index, 60, nil, 1<<40, 3, 9)
		vector, err := index.Reconstruct(3)
		OK(t, err)
		Equal(t, vector, at(50))

		removed, err := index.Remove(ctx, nearside.SelectIDs(3, 999))
		OK(t, err)
		Equal(t, removed, 1)
		finds(t, index, 60, nil, 1<<40, 9)

		OK(t, index.Reset())
		finds(t, index, 60, nil, -1)
	})
}

func TestOnlyIDMapsAndListsKeepIDs(t *testing.T) {
	for description, want := range map[string]bool{
		"Flat": false, "SQ8": false, "L2norm,Flat": false, "IVF2,Flat,RFlat": false, "HNSW8": false,
		"IDMap,Flat": true, "IDMap2,L2norm,Flat": true, "IVF2,Flat": true, "L2norm,IVF2,SQ8": true,
	} {
		Equal(t, []any{description, newIndex(t, 4, description, on(nearside.CPU)).KeepsIDs()}, []any{description, want})
	}
}

func TestAnIDIsNeverPaddingAndHasOneVectorAfterAnUpsert(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := newIndex(t, 4, "IDMap2,Flat", on(device))
		fails(t, index.Add(ctx, at(1, 2), []int64{7, -1}), nearside.ErrInvalidArgument, "ids[1] is -1")
		OK(t, index.Add(ctx, at(1, 2), []int64{7, 7}))
		OK(t, index.Upsert(ctx, at(3), []int64{7}))
		finds(t, index, 0, nil, 7, -1)
	})
}

func TestReRankingAfterL2normGoesByCosine(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index, err := nearside.NewIndex(2, "L2norm,Flat,RFlat", nearside.InnerProduct, on(device))
		OK(t, err)
		defer index.Close()
		OK(t, index.Add(ctx, []float32{30, 40, 0.5, 0}, nil))
		found, err := index.Search(ctx, []float32{2, 0}, 2, nil)
		OK(t, err)
		Equal(t, found, nearside.Results{K: 2, IDs: []int64{1, 0}, Distances: []float32{1, 0.6}})
	})
}

func TestRangeSearch(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 10, "Flat", on(device))
		hits, err := index.RangeSearch(ctx, at(0, 100, 11), 9, nil)
		OK(t, err)
		Equal(t, hits, nearside.Hits{
			Offsets: []int{0, 3, 3, 4}, IDs: []int64{0, 1, 2, 9}, Distances: []float32{0, 1, 4, 4},
		})
		hits, err = index.RangeSearch(ctx, at(0), 9, &nearside.SearchOptions{Selector: nearside.SelectIDs(2, 5)})
		OK(t, err)
		ids, _ := hits.Row(0)
		Equal(t, ids, []int64{2})
	})
}

func TestACopyIsIndependent(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		source := lineIndex(t, 10, "Flat", on(nearside.CPU))
		copied, err := source.Copy(on(device))
		OK(t, err)
		defer copied.Close()
		OK(t, source.Reset())
		Equal(t, copied.Device(), device)
		finds(t, copied, 9, nil, 9, 8)
	})
}

func TestTuneReachesItsGoal(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 200, "IVF2,Flat", on(device))
		tuning, err := index.Tune(ctx, at(0), 200, 1, lineIndex(t, 200, "Flat", on(device)))
		OK(t, err)
		Equal(t, []float64{float64(tuning.NProbe), tuning.Recall}, []float64{2, 1})
	})
}

func TestCancelledTrainingLeavesTheIndexUntrained(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := newIndex(t, 4, "IVF2,Flat", on(device))
		cancellable, cancel := context.WithCancel(ctx)
		defer cancel()
		var stages []string
		err := index.Train(nearside.WithProgress(cancellable, func(stage string, _, _ int64) {
			stages = append(stages, stage)
			cancel()
		}), Line(200))
		fails(t, err, context.Canceled, "")
		fails(t, err, nearside.ErrCancelled, "")
		Equal(t, stages, []string{"centroids"})
		Equal(t, index.Trained(), false)
	})
}

func TestAnAddInStepsReportsAndKeepsWhatIsDone(t *testing.T) {
	const step, total = 65_536, 70_000
	index := newIndex(t, 4, "IDMap2,Flat", nearside.Placement{})
	var reports []int64
	added, err := index.AddInSteps(nearside.WithProgress(ctx, func(stage string, done, all int64) {
		Equal(t, stage, "adding")
		reports = append(reports, done, all)
	}), Line(total), Sequence(total))
	OK(t, err)
	Equal(t, append(reports, int64(added)), []int64{step, total, total, total, total})
	last, err := index.Reconstruct(total - 1)
	OK(t, err)
	Equal(t, last, at(total-1))

	OK(t, index.Reset())
	fails(t, second(index.AddInSteps(ctx, Line(total), Sequence(step))), nearside.ErrInvalidArgument, "len(ids)")
	cancellable, cancel := context.WithCancel(ctx)
	defer cancel()
	stopping := nearside.WithProgress(cancellable, func(string, int64, int64) { cancel() })
	added, err = index.AddInSteps(stopping, Line(total), Sequence(total))
	fails(t, err, context.Canceled, "")
	Equal(t, []int{added, index.Len()}, []int{step, step})
}

func TestASliceMayLieInAnObjectThatHasPointers(t *testing.T) {
	request := &struct {
		owner   *testing.T
		vectors [8]float32
		bytes   [4]byte
	}{owner: t, vectors: [8]float32{4: 7}, bytes: [4]byte{1, 2, 3, 4}}
	vectors, bytes := request.vectors[:], request.bytes[:]

	index := newIndex(t, 4, "IVF1,Flat", nearside.Placement{})
	OK(t, index.Train(ctx, vectors))
	OK(t, index.Add(ctx, vectors, nil))
	OK(t, index.Upsert(ctx, vectors, []int64{1, 0}))
	OK(t, second(index.Tune(ctx, vectors, 1, 1, nil)))
	found, err := index.Search(ctx, vectors, 1, nil)
	OK(t, err)
	hits, err := index.RangeSearch(ctx, vectors, 1, nil)
	OK(t, err)
	Equal(t, [][]int64{found.IDs, hits.IDs}, [][]int64{{1, 0}, {1, 0}})

	buffer, err := newResources(t).NewBuffer(nearside.HostBuffer, 0, 32)
	OK(t, err)
	defer buffer.Close()
	OK(t, buffer.WriteFloats(vectors, 0))
	OK(t, buffer.Fill(bytes))
	OK(t, second(buffer.WriteAt(bytes, 1)))
	OK(t, second(buffer.ReadAt(bytes, 3)))
	Equal(t, bytes, []byte{3, 4, 2, 3})
}

func TestBadArgumentsAreNamedAndChangeNothing(t *testing.T) {
	anywhere := nearside.Placement{}
	index := lineIndex(t, 10, "IDMap2,Flat", anywhere)
	search := func(options nearside.SearchOptions) error { return second(index.Search(ctx, at(0), 1, &options)) }
	short := nearside.Results{K: 2, IDs: make([]int64, 2), Distances: make([]float32, 1)}
	for words, err := range map[string]error{
		"len(vectors) is 5":          index.Add(ctx, make([]float32, 5), []int64{20}),
		"len(vectors) is 7":          index.Train(ctx, make([]float32, 7)),
		"len(ids) is 1":              index.Add(ctx, at(1, 2), []int64{20}),
		"len(ids) is 0":              index.Upsert(ctx, at(1), nil),
		"row 1":                      index.Add(ctx, at(1, float32(math.Inf(1))), []int64{20, 21}),
		"len(queries) is 3":          second(index.Search(ctx, make([]float32, 3), 1, nil)),
		"len(queries) is 6":          second(index.RangeSearch(ctx, make([]float32, 6), 1, nil)),
		"len(Distances) is 1":        index.SearchInto(ctx, at(0), short, nil),
		"k is 0":                     second(index.Search(ctx, at(0), 0, nil)),
		"k is 4294967297":            second(index.Search(ctx, at(0), 1<<32+1, nil)),
		"100 queries with k = 16777": second(index.Search(ctx, Line(100), 1<<24, nil)),
		"NProbe is -1":               search(nearside.SearchOptions{NProbe: -1}),
		"filter_count is 2":          search(nearside.SearchOptions{Filters: make([]*nearside.Filter, 2)}),
		"selector is nil":            second(index.Remove(ctx, nil)),
		"calls is -1":                index.SetQueueLimit(-1),
		"dim is 4294967300":          second(nearside.NewIndex(1<<32+4, "Flat", nearside.L2, anywhere)),
		"NUL":                        second(nearside.NewIndex(4, "Flat\x00x", nearside.L2, anywhere)),
		`device is "gpu:-1"`:         second(nearside.NewIndex(4, "Flat", nearside.L2, on(nearside.GPU(-1)))),
	} {
		fails(t, err, nearside.ErrInvalidArgument, words)
	}
	fails(t, second(nearside.NewIndex(4, "Flot", nearside.L2, anywhere)), nearside.ErrUnsupported, "Flot")
	Equal(t, index.Len(), 10)
}

func TestAnErrorIsOnlyItsOwnKind(t *testing.T) {
	_, err := nearside.NewIndex(4, "Flat", nearside.L2, on(nearside.GPU(999)))
	var details *nearside.Error
	if !errors.As(err, &details) {
		t.Fatalf("got %v; want a *nearside.Error", err)
	}
	Equal(t, details.Status, nearside.ErrNoDevice)
	Equal(t, errors.Is(err, nearside.ErrInvalidArgument), false)
	fails(t, second(nearside.DescribeGPU(999)), nearside.ErrNoDevice, "nearside: no device: ")
}
