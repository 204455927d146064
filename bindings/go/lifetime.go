package nearside

import (
	"context"
	"sync"
	"sync/atomic"
)

const (
	closedBit = 1 << 62
	// A goroutine that waits in C holds a thread, and Go ends a process that has 10,000. So only this many calls of
	// one object are in C at once, and the others wait in Go.
	mostThreads = 256
)

// A lifetime counts the calls that are using a handle, so that Close can wait for them.
type lifetime struct {
	state   atomic.Int64  // The number of calls, plus closedBit once no more may start.
	drained chan struct{} // Made before closedBit is set, and closed by the last call to leave after that.
	closing sync.Once
	opening sync.Once
	threads chan struct{} // Has an entry for each call in C. The first of them makes it.
}

// enter starts a call, which leave must end.
func (l *lifetime) enter() error {
	for {
		state := l.state.Load()
		if state >= closedBit {
			return ErrClosed
		}
		if l.state.CompareAndSwap(state, state+1) {
			return nil
		}
	}
}

// extend, from within a call, starts another, even if Close is waiting.
func (l *lifetime) extend() { l.state.Add(1) }

func (l *lifetime) leave() {
	if l.state.Add(-1) == closedBit {
		close(l.drained)
	}
}

func (l *lifetime) during(call func() error) error {
	if err := l.enter(); err != nil {
		return err
	}
	defer l.leave()
	return call()
}

// onThread runs a part of a call that may wait in C.
func (l *lifetime) onThread(ctx context.Context, call func() error) error {
	l.opening.Do(func() { l.threads = make(chan struct{}, mostThreads) })
	select {
	case l.threads <- struct{}{}:
	case <-ctx.Done():
		return ended(ctx)
	}
	defer func() { <-l.threads }()
	return call()
}

func (l *lifetime) calls() int64 { return l.state.Load() &^ closedBit }

// end refuses new calls, waits for the others, and calls free once. Every caller returns after that.
func (l *lifetime) end(free func()) error {
	l.closing.Do(func() {
		l.drained = make(chan struct{})
		if l.state.Add(closedBit) != closedBit {
			<-l.drained
		}
		free()
	})
	return nil
}
