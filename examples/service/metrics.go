package main

import (
	"bytes"
	"fmt"
	"sort"
	"sync/atomic"
	"time"

	"nearside"
)

// answerCounts has an entry for each HTTP status code.
type answerCounts [600]atomic.Uint64

func (c *answerCounts) count(code int) { c[code].Add(1) }

// bucketSeconds are the upper bounds of a histogram's buckets.
var bucketSeconds = [...]float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10}

type histogram struct {
	counts      [len(bucketSeconds) + 1]atomic.Uint64 // The last is past every bound.
	nanoseconds atomic.Int64
}

func (h *histogram) observe(took time.Duration) {
	h.counts[sort.SearchFloat64s(bucketSeconds[:], took.Seconds())].Add(1)
	h.nanoseconds.Add(int64(took))
}

// An exposition is a page in Prometheus's text format.
type exposition struct {
	bytes.Buffer
	name string
}

func (e *exposition) family(name, kind, help string) {
	e.name = "nearside_" + name
	fmt.Fprintf(e, "# HELP %s %s\n# TYPE %s %s\n", e.name, help, e.name, kind)
}

func (e *exposition) sample(labels string, value any) {
	fmt.Fprintf(e, "%s%s %v\n", e.name, labels, value)
}

func (e *exposition) single(name, kind, help string, value any) {
	e.family(name, kind, help)
	e.sample("", value)
}

func (s *service) metrics() ([]byte, error) {
	now, err := s.place.Resources.Statistics()
	if err != nil {
		return nil, err
	}
	var stored nearside.IndexStatistics
	if err := s.withIndex(func(index *nearside.Index) (err error) {
		stored, err = index.Statistics()
		return err
	}); err != nil {
		return nil, err
	}
	var e exposition
	e.single("vectors", "gauge", "Vectors in the index.", stored.Rows)
	e.single("dead_rows", "gauge", "Rows that were removed or replaced, but are still stored.", stored.DeadRows)
	e.single("segments", "gauge", "Tiles and pages that hold rows.", stored.Segments)
	e.single("changes_total", "counter", "Changes to the index since it was loaded.", stored.Changes)
	e.single("merges_total", "counter", "Pieces of merging.", stored.Merges)
	e.single("merged_rows_total", "counter", "Live rows that merges have copied.", stored.MergedRows)
	e.single("merges_put_off_total", "counter", "Merges left to a later change.", stored.MergesPutOff)
	e.single("queries_total", "counter", "Queries answered.", now.Queries)
	e.single("batches_total", "counter", "Searches run; merged calls make one.", now.Batches)
	e.single("merged_calls_total", "counter", "Calls that shared their batch.", now.MergedCalls)
	e.single("largest_batch_calls", "gauge", "The most calls in one batch.", now.LargestBatch)
	e.single("queued_seconds_total", "counter", "Time that calls waited for their batch.", now.Queued.Seconds())
	e.single("refused_calls_total", "counter", "Calls that found their queue full.", now.RefusedCalls)
	e.single("survivors_total", "counter", "Vectors that were scored in float32.", now.Survivors)
	e.single("slow_path_queries_total", "counter", "Queries that the screen could not narrow.", now.SlowPathQueries)
	e.single("stack_overflows_total", "counter", "Scratch blocks that did not fit their stack.", now.StackOverflows)
	e.memory(now)
	e.single("request_memory_bytes", "gauge", "Bodies and answers held now.", s.memory.used.Load())
	e.latencies(s.latencies)
	e.family("http_responses_total", "counter", "Responses, by status code.")
	for code := range s.answers {
		if count := s.answers[code].Load(); count > 0 {
			e.sample(fmt.Sprintf(`{code="%d"}`, code), count)
		}
	}
	return bytes.TrimSuffix(e.Bytes(), []byte("\n")), nil // Every response gets a final newline.
}

func (e *exposition) latencies(byPath map[string]*histogram) {
	e.family("request_duration_seconds", "histogram", "Time from a request's header until its answer is ready.")
	var paths []string
	for path := range byPath {
		paths = append(paths, path)
	}
	sort.Strings(paths)
	for _, path := range paths {
		h, total := byPath[path], uint64(0)
		for i := range h.counts {
			bound := "+Inf"
			if i < len(bucketSeconds) {
				bound = fmt.Sprint(bucketSeconds[i])
			}
			total += h.counts[i].Load()
			e.sample(fmt.Sprintf("_bucket{path=%q,le=%q}", path, bound), total)
		}
		e.sample(fmt.Sprintf("_sum{path=%q}", path), time.Duration(h.nanoseconds.Load()).Seconds())
		e.sample(fmt.Sprintf("_count{path=%q}", path), total)
	}
}

func (e *exposition) memory(now nearside.Statistics) {
	names := []string{"device", "pinned", "host"}
	kinds := []nearside.MemoryStatistics{now.Device, now.Pinned, now.Host}
	purposes := []string{"rows", "ids", "filters", "scratch", "staging", "buffers"}
	e.family("memory_bytes", "gauge", "Memory held now.")
	for i, m := range kinds {
		for j, usage := range []nearside.Usage{m.Rows, m.IDs, m.Filters, m.Scratch, m.Staging, m.Buffers} {
			e.sample(fmt.Sprintf("{memory=%q,purpose=%q}", names[i], purposes[j]), usage.LiveBytes)
		}
	}
	e.family("memory_peak_bytes", "gauge", "The most memory ever held.")
	for i, m := range kinds {
		e.sample(fmt.Sprintf("{memory=%q}", names[i]), m.Total.PeakBytes)
	}
	e.family("memory_budget_bytes", "gauge", "The budgets that are set.")
	for i, m := range kinds {
		if m.BudgetBytes != nearside.Unlimited {
			e.sample(fmt.Sprintf("{memory=%q}", names[i]), m.BudgetBytes)
		}
	}
}
