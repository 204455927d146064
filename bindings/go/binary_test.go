package nearside_test

import (
	"math"
	"path/filepath"
	"testing"

	"nearside"
	. "nearside/internal/sample"
)

func TestABinaryIndexRanksByDifferingBits(t *testing.T) {
	vectors, query := []byte{0xff, 0xff, 0x07, 0, 0x01, 0}, []byte{0, 0}
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		built, err := nearside.NewBinaryIndex(16, "BIVF2", on(device))
		OK(t, err)
		OK(t, built.Train(vectors))
		OK(t, built.Add(vectors, []int64{10, 20, 30}))
		fails(t, built.Add(vectors[:3], nil), nearside.ErrInvalidArgument, "len(vectors) is 3")
		OK(t, built.SetParameter("nprobe", 2))
		path := filepath.Join(t.TempDir(), "bits")
		OK(t, built.Save(path))
		OK(t, built.Close())
		fails(t, second(built.Search(query, 1, nil)), nearside.ErrClosed, "")

		index, err := nearside.LoadBinary(path, on(device))
		OK(t, err)
		defer index.Close()
		found, err := index.Search(query, 4, nil)
		OK(t, err)
		Equal(t, found.IDs, []int64{30, 20, 10, -1})
		Equal(t, found.Distances, []float32{1, 3, 16, math.MaxFloat32})
		found, err = index.Search(query, 1, &nearside.SearchOptions{Selector: nearside.SelectIDs(10)})
		OK(t, err)
		Equal(t, found.IDs, []int64{10})
		hits, err := index.RangeSearch(query, 4)
		OK(t, err)
		Equal(t, hits.IDs, []int64{30, 20})
		removed, err := index.Remove(nearside.SelectRange(0, 25))
		OK(t, err)
		Equal(t, []int{removed, index.Len(), index.Bits()}, []int{2, 1, 16})
	})
}
