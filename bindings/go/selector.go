package nearside

// #include "bridge.h"
import "C"

import (
	"runtime"
	"unsafe"
)

// A Selector is a set of ids. It never changes, and needs no Close. An expression may be 1,024 levels deep and,
// written out, have 65,536 terms.
type Selector struct {
	kind     selectorKind
	from, to int64
	ids      []int64
	bits     []byte
	operands []*Selector
}

type selectorKind int

const (
	selectRange selectorKind = iota
	selectIDs
	selectBitmap
	selectNot
	selectAnd
	selectOr
	selectXor
)

const mostSelectorLevels = 1024

// SelectRange selects the ids from from up to, not including, to.
func SelectRange(from, to int64) *Selector { return &Selector{kind: selectRange, from: from, to: to} }

// SelectIDs selects the given ids, which it copies.
func SelectIDs(ids ...int64) *Selector {
	return &Selector{kind: selectIDs, ids: append([]int64(nil), ids...)}
}

// SelectBitmap selects id i if bit i%8 of bits[i/8] is set, where bit 0 is the lowest. It copies bits.
func SelectBitmap(bits []byte) *Selector {
	return &Selector{kind: selectBitmap, bits: append([]byte(nil), bits...)}
}

func combine(kind selectorKind, operands ...*Selector) *Selector {
	return &Selector{kind: kind, operands: operands}
}

// Not selects the ids that s does not.
func (s *Selector) Not() *Selector { return combine(selectNot, s) }

// And selects the ids that both do.
func (s *Selector) And(other *Selector) *Selector { return combine(selectAnd, s, other) }

// Or selects the ids that either does.
func (s *Selector) Or(other *Selector) *Selector { return combine(selectOr, s, other) }

// Xor selects the ids that exactly one does.
func (s *Selector) Xor(other *Selector) *Selector { return combine(selectXor, s, other) }

// use lends call the library's form of s.
func (s *Selector) use(call func(*C.FaissIDSelector) error) error {
	b := selectorBuilder{built: map[*Selector]*C.FaissIDSelector{}}
	defer b.free()
	root, err := b.build(s, 1)
	if err != nil {
		return err
	}
	return call(root)
}

// A selectorBuilder owns the library's objects for one expression. A part that occurs twice is built once.
type selectorBuilder struct {
	built   map[*Selector]*C.FaissIDSelector
	bitmaps []unsafe.Pointer // The library borrows these, so they cannot be Go's memory.
}

func (b *selectorBuilder) build(s *Selector, level int) (*C.FaissIDSelector, error) {
	if s == nil {
		return nil, invalid("a selector is nil")
	}
	if level > mostSelectorLevels {
		return nil, invalid("a selector is more than %d levels deep", mostSelectorLevels)
	}
	if known := b.built[s]; known != nil {
		return known, nil
	}
	var operands [2]*C.FaissIDSelector
	for i, operand := range s.operands {
		var err error
		if operands[i], err = b.build(operand, level+1); err != nil {
			return nil, err
		}
	}
	var out *C.FaissIDSelector
	var result C.outcome
	switch s.kind {
	case selectRange:
		result = C.go_select_range(&out, C.idx_t(s.from), C.idx_t(s.to))
	case selectIDs:
		result = C.go_select_ids(&out, C.size_t(len(s.ids)), (*C.idx_t)(start(s.ids)))
	case selectBitmap:
		bits := C.CBytes(s.bits)
		b.bitmaps = append(b.bitmaps, bits)
		result = C.go_select_bitmap(&out, C.size_t(len(s.bits)), (*C.uint8_t)(bits))
	case selectNot:
		result = C.go_select_not(&out, operands[0])
	case selectAnd:
		result = C.go_select_and(&out, operands[0], operands[1])
	case selectOr:
		result = C.go_select_or(&out, operands[0], operands[1])
	case selectXor:
		result = C.go_select_xor(&out, operands[0], operands[1])
	}
	b.built[s] = out
	return out, check(result)
}

func (b *selectorBuilder) free() {
	for _, selector := range b.built {
		C.faiss_IDSelector_free(selector)
	}
	for _, bits := range b.bitmaps {
		C.free(bits)
	}
}

// A Filter is a selector that was worked out for one index and is kept on its device, at one bit a vector. It goes on
// selecting the same ids when the index changes.
type Filter struct {
	life   lifetime
	handle *C.nearside_filter
}

// NewFilter prepares a selector that many searches of the index will use.
func (x *Index) NewFilter(selector *Selector) (*Filter, error) {
	var handle *C.nearside_filter
	if err := selector.use(func(built *C.FaissIDSelector) error {
		return x.life.call(func() C.outcome { return C.go_filter_new(&handle, x.handle, built) })
	}); err != nil {
		return nil, err
	}
	f := &Filter{handle: handle}
	runtime.SetFinalizer(f, (*Filter).Close)
	return f, nil
}

// Close waits for the searches that use the filter, and frees it. It may be repeated, and returns nil.
func (f *Filter) Close() error { return f.life.end(func() { C.nearside_filter_free(f.handle) }) }
