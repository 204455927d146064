package nearside_test

import (
	"io"
	"testing"
	"testing/iotest"

	"nearside"
	. "nearside/internal/sample"
)

func onEachKind(t *testing.T, test func(t *testing.T, device nearside.Device, buffer func(size int) *nearside.Buffer)) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		kinds := []nearside.BufferKind{nearside.HostBuffer}
		if device != nearside.CPU {
			kinds = append(kinds, nearside.DeviceBuffer, nearside.PinnedBuffer, nearside.ManagedBuffer)
		}
		resources := newResources(t)
		for _, kind := range kinds {
			test(t, device, func(size int) *nearside.Buffer {
				buffer, err := resources.NewBuffer(kind, 0, size)
				OK(t, err)
				t.Cleanup(func() { buffer.Close() })
				Equal(t, []any{buffer.Kind(), buffer.Len()}, []any{kind, size})
				return buffer
			})
		}
	})
}

func TestABufferIsAReaderAtAndAWriterAt(t *testing.T) {
	onEachKind(t, func(t *testing.T, _ nearside.Device, buffer func(int) *nearside.Buffer) {
		whole := buffer(8)
		OK(t, whole.Fill([]byte("ab")))
		OK(t, second(whole.WriteAt([]byte("XY"), 3)))
		fails(t, second(whole.WriteAt([]byte("long"), 6)), nearside.ErrInvalidArgument, "")
		fails(t, second(whole.ReadAt(nil, -1)), nearside.ErrInvalidArgument, "offset is -1")
		OK(t, iotest.TestReader(io.NewSectionReader(whole, 0, 8), []byte("abaXYbab")))

		part, err := whole.Slice(2, 3)
		OK(t, err)
		defer part.Close()
		OK(t, whole.Close())
		fails(t, whole.Fill([]byte{0}), nearside.ErrClosed, "")
		copied, text := buffer(3), make([]byte, 5)
		OK(t, copied.CopyFrom(part))
		count, err := copied.ReadAt(text, 0)
		Equal(t, []any{string(text[:count]), err}, []any{"aXY", io.EOF})
	})
}

func TestAnIndexTakesVectorsFromBuffers(t *testing.T) {
	onEachKind(t, func(t *testing.T, device nearside.Device, buffer func(int) *nearside.Buffer) {
		index := newIndex(t, 4, "IDMap2,Flat", on(device))
		floats, bytes := buffer(3*4*4), buffer(4)
		OK(t, floats.WriteFloats(at(10, 20, 30), 0))
		onCPU := newIndex(t, 4, "Flat", on(nearside.CPU))
		OK(t, onCPU.AddBuffer(ctx, floats, nearside.Float32, nil))
		finds(t, onCPU, 21, nil, 1, 2, 0)
		OK(t, second(bytes.WriteAt([]byte{200, 0, 0, 0}, 0)))
		OK(t, index.AddBuffer(ctx, floats, nearside.Float32, []int64{1, 2, 3}))
		OK(t, index.UpsertBuffer(ctx, bytes, nearside.Uint8, []int64{1}))
		finds(t, index, 200, nil, 1, 3, 2)

		found, err := index.SearchBuffer(ctx, bytes, nearside.Int8, 1, nil) // As an int8, 200 is -56.
		OK(t, err)
		Equal(t, found, nearside.Results{K: 1, IDs: []int64{2}, Distances: []float32{76 * 76}})
		fails(t, index.AddBuffer(ctx, bytes, nearside.Float16, nil), nearside.ErrInvalidArgument, "has 4 bytes")
		fails(t, index.AddBuffer(ctx, bytes, 99, nil), nearside.ErrInvalidArgument, "element is 99")
	})
}
