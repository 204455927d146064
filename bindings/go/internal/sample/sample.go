// Package sample has what the tests and benchmarks of the module and of the example service share.
package sample

import (
	"flag"
	"fmt"
	"math/rand"
	"os"
	"reflect"
	"sort"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"nearside"
)

// Dim is the number of elements in a vector of Clustered.
const Dim = 128

var (
	Device     = flag.String("device", "auto", "where a benchmark's index goes: auto, cpu, gpu or gpu:N")
	Rows       = flag.Int("rows", 1_000_000, "the vectors that a benchmark stores")
	goroutines = flag.String("goroutines", "1,64,256", "the numbers of callers that a benchmark tries")
)

// OnEachDevice runs a test on the CPU, and on the first GPU if there is one or NEARSIDE_REQUIRE_GPU is 1.
func OnEachDevice(t *testing.T, test func(t *testing.T, device nearside.Device)) {
	gpus, err := nearside.GPUCount()
	if err != nil {
		t.Fatal(err)
	}
	t.Run("cpu", func(t *testing.T) { test(t, nearside.CPU) })
	t.Run("gpu", func(t *testing.T) {
		if gpus == 0 && os.Getenv("NEARSIDE_REQUIRE_GPU") != "1" {
			t.Skip("there is no GPU")
		}
		test(t, nearside.GPU(0))
	})
}

// Line returns n vectors of 4 elements, of which number i is (i, 0, 0, 0).
func Line(n int) []float32 {
	vectors := make([]float32, 4*n)
	for i := 0; i < n; i++ {
		vectors[4*i] = float32(i)
	}
	return vectors
}

// OK ends the test if err is not nil.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test unless got and want are deeply equal. Any goroutine may call it.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v; want %v", got, want)
	}
}

// Until waits for something that another goroutine will bring about, and ends the test if it has not after a minute.
func Until(t testing.TB, happened func() bool) {
	t.Helper()
	for began := time.Now(); !happened(); time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("it did not happen")
		}
	}
}

// Together runs work(0) to work(n-1) at once, and waits for them.
func Together(n int, work func(i int)) {
	var running sync.WaitGroup
	release := make(chan struct{})
	for i := 0; i < n; i++ {
		running.Add(1)
		go func(i int) {
			defer running.Done()
			<-release
			work(i)
		}(i)
	}
	close(release)
	running.Wait()
}

// Sequence returns the ids 0 to n-1.
func Sequence(n int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = int64(i)
	}
	return ids
}

// Clustered returns n vectors around 1,000 centres, which are the same for every seed.
func Clustered(n int, seed int64) []float32 {
	const clusters, parts = 1000, 32
	centres := make([]float32, clusters*Dim)
	random := rand.New(rand.NewSource(0))
	for i := range centres {
		centres[i] = float32(random.NormFloat64())
	}
	vectors := make([]float32, n*Dim)
	Together(parts, func(part int) {
		random := rand.New(rand.NewSource(seed*parts + int64(part) + 1))
		for row := n * part / parts; row < n*(part+1)/parts; row++ {
			for i, centre := range centres[random.Intn(clusters)*Dim:][:Dim] {
				vectors[row*Dim+i] = centre + float32(random.NormFloat64())
			}
		}
	})
	return vectors
}

// EachCrowd runs a benchmark for each number of callers in -goroutines.
func EachCrowd(b *testing.B, benchmark func(b *testing.B, callers int)) {
	for _, text := range strings.Split(*goroutines, ",") {
		callers, err := strconv.Atoi(text)
		if err != nil || callers < 1 {
			b.Fatalf("-goroutines has %q; it takes positive numbers between commas", text)
		}
		b.Run(fmt.Sprint("goroutines=", callers), func(b *testing.B) { benchmark(b, callers) })
	}
}

// Drive makes b.N queries, each caller one after another, and reports their rate and latency.
func Drive(b *testing.B, callers int, query func(caller, number int) error) {
	latencies := make([]time.Duration, b.N)
	var taken atomic.Int64
	b.ResetTimer()
	began := time.Now()
	Together(callers, func(caller int) {
		for number := int(taken.Add(1)) - 1; number < b.N; number = int(taken.Add(1)) - 1 {
			sent := time.Now()
			if err := query(caller, number); err != nil {
				b.Error(err)
				return
			}
			latencies[number] = time.Since(sent)
		}
	})
	b.StopTimer()
	b.ReportMetric(float64(b.N)/time.Since(began).Seconds(), "queries/s")
	sort.Slice(latencies, func(i, j int) bool { return latencies[i] < latencies[j] })
	b.ReportMetric(latencies[b.N/2].Seconds()*1e3, "p50-ms")
	b.ReportMetric(latencies[b.N*99/100].Seconds()*1e3, "p99-ms")
}
