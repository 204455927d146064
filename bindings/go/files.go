package nearside

// #include "bridge.h"
import "C"

import (
	"context"
	"io"
)

// Save writes the index to a file in Faiss's format, with a checksum. A failure leaves the old file whole. Searches
// and changes go on meanwhile.
func (x *Index) Save(ctx context.Context, path string) error {
	name, err := cString("path", path)
	if err != nil {
		return err
	}
	return x.save(&longCall{ctx: ctx}, name)
}

// SaveTo is Save to a writer, with no checksum. The writer's own calls on the index get ErrInvalidArgument.
func (x *Index) SaveTo(ctx context.Context, w io.Writer) error {
	return x.save(&longCall{ctx: ctx, writer: w}, nil)
}

func (x *Index) save(c *longCall, path *C.char) error {
	return c.run(&x.life, func(options C.nearside_call_options, self C.uintptr_t) C.outcome {
		return C.nearside_go_save(x.handle, path, options, self)
	})
}

// Load reads an index from a file in Faiss's format, straight to its device.
func Load(ctx context.Context, path string, place Placement) (*Index, error) {
	return loadFile(ctx, path, 0, place)
}

// LoadRerankInFile is Load, but the rows by which an RFlat or Refine index re-ranks stay in the file, which is mapped.
// The file's checksum is not checked, and it must not be cut short while the index is open.
func LoadRerankInFile(ctx context.Context, path string, place Placement) (*Index, error) {
	return loadFile(ctx, path, 1, place)
}

func loadFile(ctx context.Context, path string, rerankInFile C.int, place Placement) (*Index, error) {
	name, err := cString("path", path)
	if err != nil {
		return nil, err
	}
	return load(&longCall{ctx: ctx}, name, rerankInFile, place)
}

// LoadFrom is Load from a reader. It takes no byte past the index, so some reads are small: use a bufio.Reader where
// those are slow.
func LoadFrom(ctx context.Context, r io.Reader, place Placement) (*Index, error) {
	return load(&longCall{ctx: ctx, reader: r}, nil, 0, place)
}

func load(c *longCall, path *C.char, rerankInFile C.int, place Placement) (*Index, error) {
	return makeIndex(place, func(out **C.FaissIndex, device C.int, resources *C.FaissStandardGpuResources) error {
		var unborn lifetime // There is no index to keep open yet.
		return c.run(&unborn, func(options C.nearside_call_options, self C.uintptr_t) C.outcome {
			return C.nearside_go_load(out, path, rerankInFile, device, resources, options, self)
		})
	})
}
