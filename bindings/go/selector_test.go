package nearside_test

import (
	"testing"

	"nearside"
	. "nearside/internal/sample"
)

func TestSelectorsAndTheirFiltersSelectTheSameIDs(t *testing.T) {
	low, odd := nearside.SelectRange(0, 3), nearside.SelectBitmap([]byte{0b10101010, 0b10})
	cases := []struct {
		selector *nearside.Selector
		want     []int64
	}{
		{nearside.SelectIDs(9, 7), []int64{7, 9, -1}},
		{nearside.SelectIDs(), []int64{-1}},
		{nearside.SelectBitmap(nil), []int64{-1}},
		{odd, []int64{1, 3, 5, 7, 9, -1}},
		{low.Not(), []int64{3, 4}},
		{low.And(odd), []int64{1, -1}},
		{low.Or(odd), []int64{0, 1, 2, 3, 5}},
		{low.Xor(odd), []int64{0, 2, 3, 5}},
		{low.And(low.Not()), []int64{-1}},
	}
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 10, "Flat", on(device))
		for _, c := range cases {
			finds(t, index, 0, &nearside.SearchOptions{Selector: c.selector}, c.want...)
			filter, err := index.NewFilter(c.selector)
			OK(t, err)
			finds(t, index, 0, &nearside.SearchOptions{Filters: []*nearside.Filter{filter}}, c.want...)
			OK(t, filter.Close())
		}
	})
}

func TestEachQueryMayHaveItsOwnFilter(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 10, "Flat", on(device))
		high, err := index.NewFilter(nearside.SelectRange(5, 10))
		OK(t, err)
		options := &nearside.SearchOptions{Filters: []*nearside.Filter{nil, high}}
		found, err := index.Search(ctx, at(0, 0), 1, options)
		OK(t, err)
		Equal(t, found.IDs, []int64{0, 5})
		OK(t, high.Close())
		fails(t, second(index.Search(ctx, at(0, 0), 1, options)), nearside.ErrClosed, "")
	})
}

func TestASelectorPastItsLimitsIsRefused(t *testing.T) {
	index := lineIndex(t, 10, "Flat", nearside.Placement{})
	deep, doubling := nearside.SelectIDs(1), nearside.SelectIDs(1)
	for i := 0; i < 2000; i++ {
		deep = deep.Not()
	}
	for i := 0; i < 100; i++ {
		doubling = doubling.Or(doubling)
	}
	fails(t, second(index.Remove(ctx, deep)), nearside.ErrInvalidArgument, "1024")
	fails(t, second(index.Remove(ctx, doubling)), nearside.ErrInvalidArgument, "65536")
	Equal(t, index.Len(), 10)
}
