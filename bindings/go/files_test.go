package nearside_test

import (
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"testing"
	"testing/iotest"

	"nearside"
	. "nearside/internal/sample"
)

func saved(t *testing.T, index *nearside.Index) []byte {
	t.Helper()
	var file bytes.Buffer
	OK(t, index.SaveTo(ctx, &file))
	return file.Bytes()
}

func TestSaveAndLoad(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		path := filepath.Join(t.TempDir(), "caf\u00e9 100%.index")
		fails(t, second(nearside.Load(ctx, path, on(device))), nearside.ErrIO, path)
		OK(t, lineIndex(t, 200, "IVF2,Flat", on(device)).Save(ctx, path))
		loaded, err := nearside.Load(ctx, path, on(device))
		OK(t, err)
		defer loaded.Close()
		Equal(t, []any{loaded.Dim(), loaded.Len(), loaded.Device()}, []any{4, 200, device})
		finds(t, loaded, 17, nil, 17, 16, 18)
	})
}

func TestLoadFromTakesAnyLawfulReader(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		file := saved(t, lineIndex(t, 10, "Flat", on(device)))
		for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
			loaded, err := nearside.LoadFrom(ctx, wrap(bytes.NewReader(file)), on(device))
			OK(t, err)
			finds(t, loaded, 9, nil, 9, 8)
			OK(t, loaded.Close())
		}
	})
}

func TestLoadFromLeavesWhatFollowsTheIndex(t *testing.T) {
	stream := bytes.NewBuffer(append(saved(t, lineIndex(t, 10, "Flat", nearside.Placement{})), "more"...))
	loaded, err := nearside.LoadFrom(ctx, stream, nearside.Placement{})
	OK(t, err)
	defer loaded.Close()
	Equal(t, stream.String(), "more")
}

func TestTheErrorOfAReaderOrWriterIsKept(t *testing.T) {
	index := lineIndex(t, 10, "Flat", nearside.Placement{})
	half := saved(t, index)[:100]
	load := func(r io.Reader) error { return second(nearside.LoadFrom(ctx, r, nearside.Placement{})) }
	broken := errors.New("the cable is out")
	for _, err := range []error{
		load(io.MultiReader(bytes.NewReader(half), iotest.ErrReader(broken))),
		index.SaveTo(ctx, writerFunc(func([]byte) (int, error) { return 0, broken })),
	} {
		fails(t, err, broken, "the cable is out")
		fails(t, err, nearside.ErrIO, "")
	}
	fails(t, load(bytes.NewReader(half)), nearside.ErrCorruptFile, "")
	fails(t, load(iotest.ErrReader(nil)), io.ErrNoProgress, "")
	fails(t, index.SaveTo(ctx, writerFunc(func([]byte) (int, error) { return 0, nil })), io.ErrShortWrite, "")
}

func TestAWritersPanicReachesTheCallerAndUnlocksTheIndex(t *testing.T) {
	index := lineIndex(t, 10, "Flat", nearside.Placement{})
	defer func() {
		Equal(t, recover(), any("no more paper"))
		OK(t, index.Add(ctx, at(10), nil))
	}()
	t.Error(index.SaveTo(ctx, writerFunc(func([]byte) (int, error) { panic("no more paper") })))
}
