package nearside

// #include "bridge.h"
import "C"

import (
	"context"
	"io"
	"runtime"
	"unsafe"
)

// A BufferKind says what memory a Buffer is.
type BufferKind int32

const (
	DeviceBuffer  BufferKind = C.NEARSIDE_BUFFER_DEVICE
	PinnedBuffer  BufferKind = C.NEARSIDE_BUFFER_PINNED  // Host memory that every GPU can reach.
	ManagedBuffer BufferKind = C.NEARSIDE_BUFFER_MANAGED // Moves on demand, and counts as DeviceMemory.
	HostBuffer    BufferKind = C.NEARSIDE_BUFFER_HOST    // Ordinary memory, which needs no GPU.
)

// A Buffer is a run of bytes outside Go's heap, within the budgets of its resources. It is an io.ReaderAt and an
// io.WriterAt. Every operation is complete on return.
type Buffer struct {
	life   lifetime
	handle *C.nearside_buffer
	data   unsafe.Pointer
	size   int
	kind   BufferKind
}

// NewBuffer allocates size bytes, which are not cleared. A HostBuffer ignores the GPU's number.
func (r *Resources) NewBuffer(kind BufferKind, gpu, size int) (*Buffer, error) {
	device, err := narrow("gpu", gpu)
	if err != nil {
		return nil, err
	}
	if size < 0 {
		return nil, invalid("size is %d; it must not be negative", size)
	}
	options := C.nearside_buffer_options{size: C.sizeof_nearside_buffer_options, kind: C.int32_t(kind), device: device}
	return makeBuffer(func(out **C.nearside_buffer) error {
		return r.life.call(func() C.outcome { return C.go_buffer_new(out, r.handle, C.size_t(size), options) })
	})
}

// Slice returns a buffer of size bytes from offset, with no copy. The memory lives until both are closed.
func (b *Buffer) Slice(offset, size int) (*Buffer, error) {
	if offset < 0 || size < 0 {
		return nil, invalid("offset is %d and size is %d; neither may be negative", offset, size)
	}
	return makeBuffer(func(out **C.nearside_buffer) error {
		return b.life.call(func() C.outcome { return C.go_buffer_slice(out, b.handle, C.size_t(offset), C.size_t(size)) })
	})
}

func makeBuffer(build func(**C.nearside_buffer) error) (*Buffer, error) {
	var handle *C.nearside_buffer
	if err := build(&handle); err != nil {
		return nil, err
	}
	facts := C.nearside_buffer_facts{size: C.sizeof_nearside_buffer_facts}
	if err := check(C.go_buffer_describe(handle, &facts)); err != nil {
		C.nearside_buffer_free(handle)
		return nil, err
	}
	b := &Buffer{handle: handle, data: facts.data, size: int(facts.bytes), kind: BufferKind(facts.kind)}
	runtime.SetFinalizer(b, (*Buffer).Close)
	return b, nil
}

// Close waits for the calls that use the buffer, and frees it. It may be repeated, and returns nil.
func (b *Buffer) Close() error { return b.life.end(func() { C.nearside_buffer_free(b.handle) }) }

// Len returns the buffer's size in bytes.
func (b *Buffer) Len() int { return b.size }

// Kind returns what memory the buffer is.
func (b *Buffer) Kind() BufferKind { return b.kind }

// Pointer returns the buffer's address, for other CUDA libraries. It does not keep the buffer from the garbage
// collector, so keep the buffer, and close it once their work has finished.
func (b *Buffer) Pointer() unsafe.Pointer { return b.data }

// ReadAt copies bytes from offset to p. With fewer than len(p) left, it copies those and returns io.EOF.
func (b *Buffer) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, invalid("offset is %d; it must not be negative", offset)
	}
	if offset > int64(b.size) {
		offset = int64(b.size)
	}
	var end error
	if left := b.size - int(offset); len(p) > left {
		p, end = p[:left], io.EOF
	}
	err := b.life.call(func() C.outcome {
		return C.go_buffer_read(b.handle, C.size_t(offset), bytesOf(p), C.size_t(len(p)))
	})
	if err != nil {
		return 0, err
	}
	return len(p), end
}

// WriteAt copies p to offset. A write past the end is refused whole.
func (b *Buffer) WriteAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, invalid("offset is %d; it must not be negative", offset)
	}
	err := b.life.call(func() C.outcome {
		return C.go_buffer_write(b.handle, C.size_t(offset), bytesOf(p), C.size_t(len(p)))
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// WriteFloats is WriteAt for float32 values. The offset is in bytes.
func (b *Buffer) WriteFloats(values []float32, offset int64) error {
	_, err := b.WriteAt(unsafe.Slice((*byte)(start(values)), len(values)*C.sizeof_float), offset)
	return err
}

// CopyFrom copies all of source, of any kind and device, to the start of b. Buffers that overlap are refused.
func (b *Buffer) CopyFrom(source *Buffer) error {
	return source.life.during(func() error {
		return b.life.call(func() C.outcome { return C.go_buffer_copy(b.handle, source.handle, C.size_t(source.size)) })
	})
}

// Fill repeats a pattern of 1 to 128 bytes over the buffer, whose size must be a multiple of it.
func (b *Buffer) Fill(pattern []byte) error {
	return b.life.call(func() C.outcome {
		return C.go_buffer_fill(b.handle, C.size_t(b.size), bytesOf(pattern), C.size_t(len(pattern)))
	})
}

// An Element is the type of the numbers in a buffer of vectors. Each converts to float32 exactly.
type Element int32

const (
	Float32  Element = C.NEARSIDE_ELEMENT_F32
	Float16  Element = C.NEARSIDE_ELEMENT_F16
	BFloat16 Element = C.NEARSIDE_ELEMENT_BF16
	Int8     Element = C.NEARSIDE_ELEMENT_I8
	Uint8    Element = C.NEARSIDE_ELEMENT_U8
)

var elementBytes = map[Element]int{Float32: 4, Float16: 2, BFloat16: 2, Int8: 1, Uint8: 1}

// useRows lends call the vectors in b.
func (x *Index) useRows(b *Buffer, element Element, call func(rows) error) error {
	if elementBytes[element] == 0 {
		return invalid("element is %d; it must be Float32, Float16, BFloat16, Int8 or Uint8", element)
	}
	width := x.dim * elementBytes[element]
	if width == 0 || b.size%width != 0 {
		return invalid("the buffer has %d bytes; that must be a multiple of a vector's, %d", b.size, width)
	}
	return b.life.during(func() error { return call(rows{(*C.uint8_t)(b.data), C.idx_t(b.size / width), element}) })
}

// AddBuffer is Add of the vectors that fill a buffer. Those on the index's GPU do not pass through the host, and those
// on another device are copied.
func (x *Index) AddBuffer(ctx context.Context, vectors *Buffer, element Element, ids []int64) error {
	return x.useRows(vectors, element, func(added rows) error { return x.store(ctx, added, ids, false) })
}

// UpsertBuffer is Upsert of the vectors that fill a buffer.
func (x *Index) UpsertBuffer(ctx context.Context, vectors *Buffer, element Element, ids []int64) error {
	return x.useRows(vectors, element, func(changed rows) error { return x.store(ctx, changed, ids, true) })
}

// SearchBuffer is Search for the queries that fill a buffer.
func (x *Index) SearchBuffer(
	ctx context.Context, queries *Buffer, element Element, k int, options *SearchOptions,
) (Results, error) {
	var found Results
	if err := x.useRows(queries, element, func(asked rows) (err error) {
		if found, err = newResults(asked.count, k); err != nil {
			return err
		}
		return x.blockingSearch(ctx, asked, found, options)
	}); err != nil {
		return Results{}, err
	}
	return found, nil
}
