package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"nearside"
	. "nearside/internal/sample"
)

// A running service listens on a loopback port of its own.
type running struct {
	*service
	t       testing.TB
	address string
	client  *http.Client
	closed  chan struct{} // Closed with the listener, as the shutdown begins.
	stop    func()        // Returns once it has shut down.
}

type watchedListener struct {
	net.Listener
	closed chan struct{}
}

func (l watchedListener) Close() error {
	defer close(l.closed)
	return l.Listener.Close()
}

func open(arguments ...string) (*service, error) {
	settings, err := parseSettings(arguments, flag.ContinueOnError)
	if err != nil {
		return nil, err
	}
	return openService(context.Background(), settings)
}

func start(t testing.TB, arguments ...string) *running {
	s, err := open(arguments...)
	OK(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	OK(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	closed := make(chan struct{})
	go func() { served <- s.serve(ctx, watchedListener{listener, closed}) }()
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}
	var once sync.Once
	stop := func() {
		once.Do(func() {
			client.CloseIdleConnections()
			cancel()
			Equal(t, <-served, nil)
			s.close()
		})
	}
	t.Cleanup(stop)
	return &running{s, t, listener.Addr().String(), client, closed, stop}
}

// startWithPoints stores ids 1 to 4 at (1, 0) to (4, 0).
func startWithPoints(t *testing.T, arguments ...string) *running {
	r := start(t, append([]string{"-dim", "2"}, arguments...)...)
	r.gives("/upsert", `{"ids": [1, 2, 3, 4], "vectors": [[1, 0], [2, 0], [3, 0], [4, 0]]}`, `{"upserted":4}`)
	return r
}

func (r *running) request(method, path string, body io.Reader) *http.Request {
	request, err := http.NewRequest(method, "http://"+r.address+path, body)
	Equal(r.t, err, nil)
	return request
}

// send gives the code 0 with the client's own error.
func (r *running) send(request *http.Request) (code int, text string) {
	response, err := r.client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, strings.TrimSuffix(string(body), "\n")
}

func (r *running) post(path, body string) (code int, text string) {
	return r.send(r.request(http.MethodPost, path, strings.NewReader(body)))
}

func (r *running) gives(path, body, want string) {
	r.t.Helper()
	code, text := r.post(path, body)
	Equal(r.t, []any{code, text}, []any{http.StatusOK, want})
}

func (r *running) refusesRequest(request *http.Request, want int, words string) {
	r.t.Helper()
	if code, text := r.send(request); code != want || !strings.Contains(text, words) {
		r.t.Errorf("got %d %s; want %d with %q", code, text, want, words)
	}
}

func (r *running) refuses(path, body string, want int, words string) {
	r.t.Helper()
	r.refusesRequest(r.request(http.MethodPost, path, strings.NewReader(body)), want, words)
}

const (
	origin    = `{"vector": [0, 0]}`
	allPoints = `{"ids":[1,2,3,4],"distances":[1,4,9,16]}`
)

func TestSearchUpsertAndDelete(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		r := startWithPoints(t, "-device", string(device))
		r.gives("/search", origin, allPoints)
		r.gives("/search", "\uFEFF{\r\n\t\"vector\": [\r\n\t0.0 ,\r\n\t-0e0\r\n]}\r\n", allPoints)
		r.gives("/upsert", `{"ids": [1, 9007199254740993], "vectors": [[9, 0], [0.5, 0]]}`, `{"upserted":2}`)
		r.gives("/delete", `{"ids": [2, 77]}`, `{"deleted":1}`)
		r.gives("/search", `{"vector": [0, 0], "k": 2}`, `{"ids":[9007199254740993,3],"distances":[0.25,9]}`)
	})
}

func TestADeleteThatWouldChangeOtherIDsIsRefused(t *testing.T) {
	r := start(t, "-dim", "2", "-index", "Flat")
	r.gives("/upsert", `{"ids": [0, 1], "vectors": [[1, 0], [2, 0]]}`, `{"upserted":2}`)
	r.refuses("/delete", `{"ids": [0]}`, http.StatusBadRequest, "would change the ids")
	r.gives("/search", origin, `{"ids":[0,1],"distances":[1,4]}`)
}

func TestEachPartOfAFilterNarrowsTheSearch(t *testing.T) {
	r := startWithPoints(t)
	for filter, want := range map[string]string{
		`{}`:                  allPoints,
		`{"ids": [4, 2]}`:     `{"ids":[2,4],"distances":[4,16]}`,
		`{"ids": [ ]}`:        `{"ids":[],"distances":[]}`,
		`{"range": [2, 4]}`:   `{"ids":[2,3],"distances":[4,9]}`,
		`{"exclude": [1, 2]}`: `{"ids":[3,4],"distances":[9,16]}`,
		`{"ids": [1, 2, 3], "range": [2, 9], "exclude": [2]}`: `{"ids":[3],"distances":[9]}`,
	} {
		r.gives("/search", `{"vector": [0, 0], "filter": `+filter+`}`, want)
	}
}

func TestABadRequestIsExplainedAndChangesNothing(t *testing.T) {
	r := startWithPoints(t)
	for _, c := range [][3]string{
		{"/search", ``, "JSON object"},
		{"/search", origin + origin, "goes on after"},
		{"/search", `{"vector": [0, 0, 0, 0]}`, "has 4 elements; it must have 2"},
		{"/search", `{"vector": [0, null]}`, "element 1 of a list is null"},
		{"/search", `{"vector": [1e39, 0]}`, "is 1e39"},
		{"/search", `{"vector": [[0, 0]]}`, "is [0"},
		{"/search", `{"vector": [1e30, 0]}`, "distance to id 1 is too large"},
		{"/search", `{"vector": 7}`, "found 7"},
		{"/search", `{"vector": [0, 0], "k": 10001}`, "k is 10001"},
		{"/search", `{"vector": [0, 0], "nprobe": -1}`, "is -1"},
		{"/search", `{"vector": [0, 0], "filter": {"id": [1]}}`, "unknown field"},
		{"/search", `{"vector": [0, 0], "filter": {"range": [1]}}`, "range has 1"},
		{"/upsert", `{}`, "give both lists"},
		{"/upsert", `{"ids": [1], "vectors": [[5, 5], [6, 6]]}`, "1 ids and 2 vectors"},
		{"/upsert", `{"ids": [1, 2], "vectors": [[5], [6, 6, 6]]}`, "vectors[0] has 1"},
		{"/upsert", `{"ids": [1, -1], "vectors": [[5, 5], [6, 6]]}`, "ids[1] is -1"},
		{"/upsert", `{"ids": [1, 1], "vectors": [[5, 5], [6, 6]]}`, "invalid argument"},
		{"/delete", `{}`, "ids is missing"},
		{"/delete", `{"ids": [1, 2.5]}`, "is 2.5"},
	} {
		r.refuses(c[0], c[1], http.StatusBadRequest, c[2])
	}
	r.refuses("/find", origin, http.StatusNotFound, "/search")
	r.refuses("/snapshot", "", http.StatusConflict, "-file")
	r.refusesRequest(r.request(http.MethodGet, "/delete", nil), http.StatusMethodNotAllowed, "must be POST")
	fromPage := r.request(http.MethodPost, "/delete", strings.NewReader(`{"ids": [1]}`))
	fromPage.Header.Set("Origin", "null")
	r.refusesRequest(fromPage, http.StatusForbidden, "web pages")
	r.gives("/search", origin, allPoints)
}

func TestABodyPastTheLimitIsRefusedWithOrWithoutALength(t *testing.T) {
	r := startWithPoints(t, "-max-body", "100")
	full := fmt.Sprintf("%-100s", origin)
	r.gives("/search", full, allPoints)
	r.refuses("/search", full+" ", http.StatusRequestEntityTooLarge, "100 bytes")
	chunked := r.request(http.MethodPost, "/search", io.MultiReader(strings.NewReader(full+" ")))
	r.refusesRequest(chunked, http.StatusRequestEntityTooLarge, "100 bytes")
}

func TestDeadlinesAndBudgetsHaveTheirOwnCodes(t *testing.T) {
	start(t, "-dim", "2", "-timeout", "1ns").refuses("/search", origin, http.StatusServiceUnavailable, "deadline")
	r := start(t, "-dim", "2", "-device", "cpu")
	OK(t, r.place.Resources.SetBudget(nearside.HostMemory, 1))
	r.refuses("/upsert", `{"ids": [1], "vectors": [[1, 0]]}`, http.StatusInsufficientStorage, "over budget")
}

func TestTheDefaultAddressIsLoopback(t *testing.T) {
	settings, err := parseSettings(nil, flag.ContinueOnError)
	OK(t, err)
	Equal(t, settings.listen, "127.0.0.1:8080")
}

func TestAStartThatCouldNotServeIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "index")
	startWithPoints(t, "-file", file).stop()
	for words, arguments := range map[string][]string{
		"no index file":    {"-file", file + ".typo"},
		"have 2 elements":  {"-file", file, "-dim", "3"},
		"absent":           {"-file", filepath.Join(filepath.Dir(file), "absent", "index"), "-dim", "2"},
		"needs training":   {"-dim", "2", "-index", "IVF2,Flat"},
		"l2, ip or cosine": {"-dim", "2", "-metric", "l1"},
		"ranks by l2":      {"-file", file, "-metric", "ip"},
		"contradicts":      {"-file", file, "-dim", "2", "-index", "Flat"},
		"twice -max-body":  {"-dim", "2", "-max-memory", "1000"},
		"not a flag":       {"-dim", "2", file},
	} {
		if _, err := open(arguments...); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q gave the error %v; want %q", arguments, err, words)
		}
	}
}

func TestMetricsComeFromTheLibrary(t *testing.T) {
	r := startWithPoints(t, "-device", "cpu", "-host-budget", "100000000")
	before, err := r.place.Resources.Statistics()
	OK(t, err)
	r.gives("/search", origin, allPoints)
	r.refuses("/search", `{}`, http.StatusBadRequest, "")
	code, page := r.send(r.request(http.MethodGet, "/metrics", nil))
	Equal(t, code, http.StatusOK)
	for _, line := range []string{
		"nearside_vectors 4",
		"nearside_dead_rows 0",
		"nearside_segments 1",
		"nearside_changes_total 1",
		"# TYPE nearside_queries_total counter",
		fmt.Sprint("nearside_queries_total ", before.Queries+1),
		fmt.Sprint(`nearside_memory_bytes{memory="host",purpose="rows"} `, before.Host.Rows.LiveBytes),
		`nearside_memory_budget_bytes{memory="host"} 100000000`,
		`nearside_http_responses_total{code="200"} 2`,
		`nearside_http_responses_total{code="400"} 1`,
	} {
		if !strings.Contains(page+"\n", "\n"+line+"\n") {
			t.Errorf("%q is not in\n%s", line, page)
		}
	}
}

func TestNoRequestFailsDuringSnapshotsAndReloads(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		r := startWithPoints(t, "-device", string(device), "-file", filepath.Join(t.TempDir(), "index"))
		var finished atomic.Bool
		Together(10, func(i int) {
			for round := 0; !finished.Load(); round++ {
				switch i {
				case 0:
					r.gives("/snapshot", "", `{"vectors":4}`)
					r.gives("/reload", "", `{"vectors":4}`)
					finished.Store(round == 10)
				case 1:
					r.gives("/upsert", `{"ids": [3], "vectors": [[3, 0]]}`, `{"upserted":1}`)
				default:
					r.gives("/search", origin, allPoints)
				}
			}
		})
	})
}

func TestARequestThatMeetsAClosedIndexMovesToTheNewOne(t *testing.T) {
	file := filepath.Join(t.TempDir(), "index")
	r := startWithPoints(t, "-file", file)
	replace(t, file, 2)
	tries := 0
	OK(t, r.withIndex(func(index *nearside.Index) error {
		if tries++; tries == 1 {
			r.gives("/reload", "", `{"vectors":1}`)
		}
		_, err := index.Reconstruct(7)
		return err
	}))
	Equal(t, tries, 2)
}

func TestAShutdownFinishesARequestAndSavesIt(t *testing.T) {
	file := filepath.Join(t.TempDir(), "index")
	r := startWithPoints(t, "-file", file)
	body, sender := io.Pipe()
	reading := make(chan struct{})
	trace := &httptrace.ClientTrace{Got100Continue: func() { close(reading) }}
	request := r.request(http.MethodPost, "/delete", body)
	request = request.WithContext(httptrace.WithClientTrace(request.Context(), trace))
	request.Header.Set("Expect", "100-continue")
	Together(3, func(i int) {
		switch i {
		case 0:
			code, text := r.send(request)
			Equal(t, []any{code, text}, []any{http.StatusOK, `{"deleted":2}`})
		case 1:
			<-reading
			r.stop()
		case 2:
			<-r.closed
			_, err := io.WriteString(sender, `{"ids": [1, 2]}`)
			Equal(t, err, nil)
			sender.Close()
		}
	})
	start(t, "-file", file).gives("/search", origin, `{"ids":[3,4],"distances":[9,16]}`)
}

func TestAShutdownSavesWhatADroppedSnapshotDidNot(t *testing.T) {
	file := filepath.Join(t.TempDir(), "index")
	r := startWithPoints(t, "-file", file)
	dropped, drop := context.WithCancel(context.Background())
	defer drop()
	stopped := make(chan struct{})
	_, err := r.snapshot(nearside.WithProgress(dropped, func(string, int64, int64) {
		go func() {
			defer close(stopped)
			r.stop()
		}()
		<-r.closed
		time.Sleep(20 * time.Millisecond) // For a shutdown that would not wait.
		drop()
	}), nil)
	Equal(t, errors.Is(err, context.Canceled), true)
	<-stopped
	start(t, "-file", file).gives("/search", origin, allPoints)
}
