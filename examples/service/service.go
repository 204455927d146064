package main

import (
	"context"
	"errors"
	"fmt"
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
	place   nearside.Placement
	index   atomic.Pointer[nearside.Index]
	changed atomic.Bool // Since the file was last written or read.
	filing  sync.Mutex  // Held by a snapshot or a reload.
	answers answerCounts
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
	s := &service{settings: settings}
	s.place = nearside.Placement{Device: nearside.Device(settings.device), Resources: resources}
	index, err := firstIndex(ctx, settings, s.place)
	if err != nil {
		return nil, err
	}
	if err := prepare(index, settings.dim); err != nil {
		index.Close()
		return nil, err
	}
	s.index.Store(index)
	return s, nil
}

func (s *service) close() {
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
	err := s.withIndex(apply)
	if err == nil {
		s.changed.Store(true)
	}
	return err
}

// serve answers requests until ctx is done, lets those under way finish, and saves what has changed.
func (s *service) serve(ctx context.Context, listener net.Listener) error {
	const patience = 30 * time.Second
	server := &http.Server{Handler: s, ReadTimeout: patience, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10}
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
	// A snapshot that was dropped has cleared changed, and sets it again only as it fails.
	s.filing.Lock()
	defer s.filing.Unlock()
	if s.file != "" && s.changed.Load() {
		if err := s.save(context.Background()); err != nil {
			return fmt.Errorf("saving at the shutdown: %w", err)
		}
	}
	return err
}
