package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"nearside"
)

// A refusal is an error that the service itself finds.
type refusal struct {
	code    int
	message string
}

func (r refusal) Error() string { return r.message }

func refuse(code int, format string, arguments ...any) error {
	return refusal{code, fmt.Sprintf(format, arguments...)}
}

func badRequest(format string, arguments ...any) error {
	return refuse(http.StatusBadRequest, format, arguments...)
}

func codeOf(err error) int {
	var refused refusal
	switch {
	case errors.As(err, &refused):
		return refused.code
	case errors.Is(err, nearside.ErrInvalidArgument), errors.Is(err, nearside.ErrUnsupported):
		return http.StatusBadRequest
	case errors.Is(err, nearside.ErrOverBudget), errors.Is(err, nearside.ErrOutOfMemory):
		return http.StatusInsufficientStorage
	case errors.Is(err, nearside.ErrBusy), errors.Is(err, nearside.ErrDeadlinePassed),
		errors.Is(err, nearside.ErrCancelled), errors.Is(err, nearside.ErrClosed):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// A route answers a POST. A snapshot or reload takes as long as its file needs.
type route struct {
	answer func(s *service, ctx context.Context, body []byte) (any, error)
	timed  bool
}

var routes = map[string]route{
	"/search":   {(*service).search, true},
	"/get":      {(*service).get, true},
	"/upsert":   {(*service).upsert, true},
	"/delete":   {(*service).remove, true},
	"/snapshot": {(*service).snapshot, false},
	"/reload":   {(*service).reload, false},

	"/documents/search": {(*service).searchDocuments, true},
	"/documents/upsert": {(*service).upsertDocuments, true},
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	began := time.Now()
	held := share{pool: &s.memory}
	defer held.release()
	text, err := s.answer(w, r, &held)
	code := http.StatusOK
	if err != nil {
		code = codeOf(err)
		w.Header().Set("Content-Type", "application/json")
		text, _ = json.Marshal(map[string]string{"error": err.Error()}) // Strings always can be.
		if code == http.StatusInternalServerError {
			log.Printf("%q: %q", r.URL.Path, err)
		}
	}
	s.answers.count(code)
	if latency, known := s.latencies[r.URL.Path]; known {
		latency.observe(time.Since(began))
	}
	// The client's time to read starts now, however long the answer took.
	if connection, known := r.Context().Value(connectionKey{}).(net.Conn); known {
		_ = connection.SetWriteDeadline(time.Now().Add(s.clientTimeout)) // If it is closed, the write fails too.
	}
	w.WriteHeader(code)
	_, _ = w.Write(append(text, '\n')) // It fails only if the client has gone, or is too slow.
}

func (s *service) answer(w http.ResponseWriter, r *http.Request, held *share) ([]byte, error) {
	// Any web page can make its browser post to the loopback address, but the browser then adds this header.
	if r.Header.Get("Origin") != "" {
		return nil, refuse(http.StatusForbidden, "requests from web pages are not served")
	}
	if r.URL.Path == "/metrics" {
		if err := allow(w, r, http.MethodGet); err != nil {
			return nil, err
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		return s.metrics()
	}
	if r.URL.Path == "/healthz" {
		if err := allow(w, r, http.MethodGet); err != nil {
			return nil, err
		}
		return json.Marshal(map[string]any{"status": "ok", "durable": s.file != ""})
	}
	route, known := routes[r.URL.Path]
	if !known {
		return nil, refuse(http.StatusNotFound,
			"the paths are /search, /get, /upsert, /delete, /documents/search, /documents/upsert, /snapshot, /reload, "+
				"/metrics and /healthz")
	}
	if err := allow(w, r, http.MethodPost); err != nil {
		return nil, err
	}
	body, err := s.readBody(w, r, held)
	if err != nil {
		return nil, err
	}
	ctx := r.Context()
	if route.timed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.timeout)
		defer cancel()
	}
	answer, err := route.answer(s, ctx, body)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(answer)
	if err == nil && len(text) > smallAnswer {
		held.release()
		err = held.take(int64(len(text)))
	}
	return text, err
}

func allow(w http.ResponseWriter, r *http.Request, method string) error {
	if r.Method == method {
		return nil
	}
	w.Header().Set("Allow", method)
	return refuse(http.StatusMethodNotAllowed, "the method is %s; it must be %s", r.Method, method)
}
