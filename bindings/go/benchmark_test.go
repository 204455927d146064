package nearside_test

import (
	"testing"

	"nearside"
	. "nearside/internal/sample"
)

// Each goroutine sends one query a call for its 10 nearest, and its next as soon as that returns.
func BenchmarkSingleQueries(b *testing.B) {
	const queryCount = 10_000
	resources := newResources(b)
	index := newIndex(b, Dim, "Flat", nearside.Placement{Device: nearside.Device(*Device), Resources: resources})
	OK(b, index.Add(ctx, Clustered(*Rows, 1), nil))
	OK(b, index.WarmUp(256, 10))
	queries := Clustered(queryCount, 2)
	EachCrowd(b, func(b *testing.B, callers int) {
		before := statistics(b, resources).Batches
		Drive(b, callers, func(_, number int) error {
			return second(index.Search(ctx, queries[number%queryCount*Dim:][:Dim], 10, nil))
		})
		b.ReportMetric(float64(b.N)/float64(statistics(b, resources).Batches-before), "queries/batch")
	})
}
