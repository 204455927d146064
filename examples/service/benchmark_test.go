package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	. "nearside/internal/sample"
)

// Each client searches for the 10 nearest over a loopback connection, one request after another, while one more
// replaces 16 vectors every 10 ms. The clients share the process, and its cores, with the service.
func BenchmarkSearchesWithUpserts(b *testing.B) {
	const bodyCount, upsertCount, upsertSize = 1024, 64, 16
	r := start(b, "-dim", fmt.Sprint(Dim), "-device", *Device)
	OK(b, r.index.Load().Add(context.Background(), Clustered(*Rows, 1), Sequence(*Rows)))
	OK(b, r.index.Load().WarmUp(256, defaultK))

	fresh := Clustered(bodyCount+upsertCount*upsertSize, 2)
	next := func() (v vector) {
		v, fresh = fresh[:Dim], fresh[Dim:]
		return v
	}
	encode := func(request any) string {
		text, err := json.Marshal(request)
		OK(b, err)
		return string(text)
	}
	var searches, upserts []string
	for i := 0; i < bodyCount; i++ {
		searches = append(searches, encode(map[string]vector{"vector": next()}))
	}
	for i := 0; i < upsertCount; i++ {
		var request upsertRequest
		for j := 0; j < upsertSize; j++ {
			request.IDs = append(request.IDs, int64((*Rows/upsertSize)*j+i))
			request.Vectors = append(request.Vectors, next())
		}
		upserts = append(upserts, encode(request))
	}
	post := func(path, body string) error {
		if code, text := r.post(path, body); code != http.StatusOK {
			return fmt.Errorf("%s gave %d %s", path, code, text)
		}
		return nil
	}

	EachCrowd(b, func(b *testing.B, callers int) {
		finished, rate := make(chan struct{}), make(chan float64)
		go func() {
			ticker := time.NewTicker(10 * time.Millisecond)
			defer ticker.Stop()
			for sent, began := 0, time.Now(); ; sent++ {
				select {
				case <-ticker.C:
					Equal(b, post("/upsert", upserts[sent%upsertCount]), nil)
				case <-finished:
					rate <- float64(sent) / time.Since(began).Seconds()
					return
				}
			}
		}()
		Drive(b, callers, func(_, number int) error { return post("/search", searches[number%bodyCount]) })
		close(finished)
		b.ReportMetric(<-rate, "upserts/s")
	})
}
