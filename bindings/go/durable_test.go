package nearside_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"nearside"
	. "nearside/internal/sample"
)

func TestADurableIndexHasEachChangeOnTheDisk(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		ctx, path, place := context.Background(), filepath.Join(t.TempDir(), "index"), nearside.Placement{Device: device}
		index, err := nearside.Open(ctx, path, 2, "IDMap2,L2norm,Flat", nearside.InnerProduct, place)
		OK(t, err)
		OK(t, index.SetLogLimit(200))
		Together(8, func(i int) { Equal(t, index.Upsert(ctx, []float32{1, float32(i)}, []int64{int64(i)}), nil) })
		loaded, err := nearside.Load(ctx, path, place)
		OK(t, err)
		defer loaded.Close()
		Equal(t, loaded.Len(), 8)
		Equal(t, errors.Is(loaded.Checkpoint(ctx), nearside.ErrInvalidArgument), true)
		_, err = nearside.Open(ctx, path, 0, "", nearside.L2, place)
		Equal(t, errors.Is(err, nearside.ErrBusy), true)
		OK(t, index.Checkpoint(ctx))
		OK(t, index.Close())

		index, err = nearside.Open(ctx, path, 0, "", nearside.L2, place)
		OK(t, err)
		defer index.Close()
		Equal(t, []any{index.Len(), index.Metric(), index.Normalizes()}, []any{8, nearside.InnerProduct, true})
	})
}
