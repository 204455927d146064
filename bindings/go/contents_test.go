package nearside_test

import (
	"testing"

	"nearside"
	. "nearside/internal/sample"
)

func TestAnIndexTellsWhatItHolds(t *testing.T) {
	index := lineIndex(t, 40, "IDMap,IVF2,SQ8", on(nearside.Auto))
	other, err := index.Copy(on(nearside.CPU))
	OK(t, err)
	defer other.Close()
	OK(t, other.Reset())
	OK(t, other.Add(ctx, at(3), []int64{77}))
	OK(t, index.Merge(other))
	fails(t, index.Merge(lineIndex(t, 3, "Flat", on(nearside.CPU))), nearside.ErrInvalidArgument, "differ")

	ids, err := index.IDs()
	OK(t, err)
	Equal(t, ids, append(Sequence(40), 77))
	for id, want := range map[int64]bool{77: true, 40: false} {
		found, err := index.Contains(id)
		OK(t, err)
		Equal(t, found, want)
	}
	description, err := index.Description()
	OK(t, err)
	Equal(t, description, "IDMap,IVF2,SQ8")
	OK(t, index.SetParameter("nprobe", 2))
	probes, err := index.Parameter("nprobe")
	OK(t, err)
	Equal(t, probes, 2.0)
	fails(t, second(index.Parameter("efSearch")), nearside.ErrUnsupported, "efSearch")
}

func TestShardsAndReplicasActAsOne(t *testing.T) {
	index := lineIndex(t, 10, "IDMap2,Flat", on(nearside.CPU))
	budgeted := nearside.Placement{Resources: newResources(t)}
	for _, spread := range []func(...nearside.Placement) (*nearside.Index, error){index.Shards, index.Replicas} {
		group, err := spread(on(nearside.CPU), budgeted)
		OK(t, err)
		finds(t, group, 4.9, nil, 5, 4, 6)
		Equal(t, group.KeepsIDs(), true)
		OK(t, group.Close())
		fails(t, second(spread()), nearside.ErrInvalidArgument, "count")
	}
}

func TestCosineIgnoresLengths(t *testing.T) {
	index, err := nearside.NewIndex(2, "IDMap,Flat", nearside.Cosine, on(nearside.Auto))
	OK(t, err)
	defer index.Close()
	OK(t, index.Add(ctx, []float32{50, 50, 2, 0}, []int64{1, 2}))
	found, err := index.Search(ctx, []float32{7, 0}, 1, nil)
	OK(t, err)
	Equal(t, found.IDs, []int64{2})
	Equal(t, found.Distances, []float32{1})
}
