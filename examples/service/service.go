package main

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"nearside"
)

// A service calls its index straight from each request's goroutine. The library merges the searches that overlap, and
// orders them with the changes.
type service struct {
	settings
	place     nearside.Placement
	index     atomic.Pointer[nearside.Index]
	readOnly  bool       // Whether the file cannot be written.
	filing    sync.Mutex // Held by a snapshot or a reload.
	memory    pool
	answers   answerCounts
	latencies map[string]*histogram // By path.
}

func openService(ctx context.Context, settings settings) (_ *service, err error) {
	resources, err := nearside.NewResources()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			resources.Close()
		}
	}()
	for memory, bytes := range map[nearside.Memory]uint64{
		nearside.DeviceMemory: settings.deviceBudget, nearside.HostMemory: settings.hostBudget,
	} {
		if bytes == 0 {
			continue
		}
		if err := resources.SetBudget(memory, bytes); err != nil {
			return nil, err
		}
	}
	s := &service{settings: settings, readOnly: settings.file != "" && isReadOnly(settings.file), latencies: map[string]*histogram{}}
	s.memory.limit = settings.mostMemory
	for path := range routes {
		s.latencies[path] = new(histogram)
	}
	s.place = nearside.Placement{Device: nearside.Device(settings.device), Resources: resources}
	index, err := s.firstIndex(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.prepare(index, settings.dim); err != nil {
		index.Close()
		return nil, err
	}
	s.index.Store(index)
	return s, nil
}

// close waits for a snapshot or reload that the shutdown has dropped. The index then writes its last checkpoint.
func (s *service) close() {
	s.filing.Lock()
	defer s.filing.Unlock()
	s.index.Load().Close()
	s.place.Resources.Close()
}

// withIndex calls use again if a reload closed the index before use reached it.
func (s *service) withIndex(use func(*nearside.Index) error) error {
	for {
		index := s.index.Load()
		if err := use(index); !errors.Is(err, nearside.ErrClosed) || index == s.index.Load() {
			return err
		}
	}
}

func (s *service) change(apply func(*nearside.Index) error) error {
	if s.readOnly {
		return refuse(http.StatusConflict, "the index is read-only, since -file or its folder cannot be written")
	}
	return s.withIndex(apply)
}

// connectionKey finds a request's connection in its context.
type connectionKey struct{}

// serve answers requests until ctx is done, and lets those under way finish.
func (s *service) serve(ctx context.Context, listener net.Listener) error {
	const patience = 30 * time.Second
	server := &http.Server{
		Handler: s, ReadTimeout: s.clientTimeout, WriteTimeout: s.clientTimeout, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ConnContext: func(ctx context.Context, connection net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, connection)
		},
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if server.Shutdown(grace) != nil {
		log.Printf("dropping the requests that did not finish in %v", patience)
		server.Close()
	}
	return err
}
