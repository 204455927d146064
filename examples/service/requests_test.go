package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "nearside/internal/sample"
)

func TestABatchAnswersEachQuery(t *testing.T) {
	r := startWithPoints(t)
	r.gives("/search", `{"vectors": [[0, 0], [9, 0]], "k": 2, "filter": {"ids": [1, 4]}}`,
		`{"results":[{"ids":[1,4],"distances":[1,16]},{"ids":[4,1],"distances":[25,64]}]}`)
	r.gives("/search", `{"vectors": []}`, `{"results":[]}`)
	r.refuses("/search", `{"vectors": [[0, 0], [9]]}`, http.StatusBadRequest, "vectors[1] has 1")
	r.refuses("/search", `{"vectors": [[0, 0]], "vector": [0, 0]}`, http.StatusBadRequest, "not both")
	r.refuses("/search", `{"k": 10000, "vectors": [[0, 0]`+strings.Repeat(",[0, 0]", 100)+"]}", http.StatusBadRequest, "results")
}

func TestIDsMayBeStringsOrHaveAFraction(t *testing.T) {
	r := start(t, "-dim", "1")
	r.gives("/upsert", `{"ids": ["9007199254740993", 10.0, 1e3], "vectors": [[1], [2], [3]]}`, `{"upserted":3}`)
	r.gives("/search", `{"vector": [0], "string_ids": true, "filter": {"exclude": ["10"]}}`,
		`{"ids":["9007199254740993","1000"],"distances":[1,9]}`)
	r.gives("/get", `{"ids": [9007199254740993.0, 5, "1000"]}`, `{"vectors":[[1],null,[3]]}`)
	for _, id := range []string{`"ten"`, `""`, `"1,2"`, `1e18`, `"9223372036854775808"`} {
		r.refuses("/delete", `{"ids": [`+id+`]}`, http.StatusBadRequest, "whole number")
	}
}

func TestCosineAndEfSearch(t *testing.T) {
	file := filepath.Join(t.TempDir(), "index")
	r := start(t, "-dim", "2", "-metric", "cosine", "-index", "IDMap2,HNSW8", "-file", file)
	r.gives("/upsert", `{"ids": [1, 2], "vectors": [[8, 0], [0, 2]]}`, `{"upserted":2}`)
	r.stop()
	r = start(t, "-file", file, "-index", "IDMap2,HNSW8")
	r.gives("/search", `{"vector": [0, 4], "ef_search": 50}`, `{"ids":[2,1],"distances":[1,0]}`)
	r.refuses("/search", `{"vector": [0, 4], "ef_search": -1}`, http.StatusBadRequest, "is -1")
}

func TestNoStoredVectorMakesASearchFail(t *testing.T) {
	r := startWithPoints(t)
	r.refuses("/upsert", `{"ids": [9], "vectors": [[3e38, 0]]}`, http.StatusBadRequest, "vectors[0] is longer")
	OK(t, r.index.Load().Add(context.Background(), []float32{3e38, 0}, []int64{9})) // As a file can hold it.
	r.gives("/search", origin, allPoints)
}

func TestHealthAndLatencies(t *testing.T) {
	r := startWithPoints(t)
	code, text := r.send(r.request(http.MethodGet, "/healthz", nil))
	Equal(t, []any{code, text}, []any{http.StatusOK, `{"durable":false,"status":"ok"}`})
	_, page := r.send(r.request(http.MethodGet, "/metrics", nil))
	for _, line := range []string{
		"# TYPE nearside_request_duration_seconds histogram",
		`nearside_request_duration_seconds_bucket{path="/upsert",le="+Inf"} 1`,
		`nearside_request_duration_seconds_count{path="/search"} 0`,
	} {
		Equal(t, strings.Contains(page, line), true)
	}
}

// dial sends the text on a connection that never reads.
func (r *running) dial(text string) net.Conn {
	connection, err := net.Dial("tcp", r.address)
	OK(r.t, err)
	r.t.Cleanup(func() { connection.Close() })
	_, err = io.WriteString(connection, text)
	OK(r.t, err)
	return connection
}

func (r *running) await(holds func(bytes int64) bool) {
	for !holds(r.memory.used.Load()) {
		time.Sleep(time.Millisecond)
	}
}

func TestUnfinishedBodiesShareALimitAndLeaveRoomForSearches(t *testing.T) {
	r := startWithPoints(t, "-max-body", "200000", "-max-memory", "400000")
	slow := r.dial("POST /upsert HTTP/1.1\r\nHost: test\r\nContent-Length: 200000\r\n\r\n" + strings.Repeat(" ", 199_999))
	r.await(func(bytes int64) bool { return bytes >= 200_000 })
	long := fmt.Sprintf("%-150000s", origin)
	r.refuses("/search", long, http.StatusServiceUnavailable, "-max-memory")
	r.gives("/search", origin, allPoints)
	slow.Close()
	r.await(func(bytes int64) bool { return bytes == 0 })
	r.gives("/search", long, allPoints)
}

func TestAClientThatDoesNotReadIsDropped(t *testing.T) {
	const dim = 1 << 14
	r := start(t, "-dim", fmt.Sprint(dim), "-client-timeout", "300ms", "-device", "cpu")
	long := make([]float32, dim)
	for i := range long {
		long[i] = -1.2345678e-6
	}
	OK(t, r.index.Load().Add(context.Background(), long, []int64{1}))
	body := `{"ids": [1` + strings.Repeat(",1", 31) + "]}" // The answer has 8 MiB, which the sockets cannot hold.
	r.dial(fmt.Sprintf("POST /get HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
	r.await(func(bytes int64) bool { return r.answers[http.StatusOK].Load() == 1 && bytes == 0 })
}
