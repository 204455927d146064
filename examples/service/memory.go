package main

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
)

// A pool bounds the bytes of the bodies and answers that all requests hold together.
type pool struct {
	limit int64
	used  atomic.Int64
}

// A share is what one request holds of the pool.
type share struct {
	pool  *pool
	bytes int64
}

// Requests that hold more than smallShare leave a quarter of the pool to the others, so that slow uploads cannot shut
// out searches.
const smallShare = 64 << 10

// An answer of at most smallAnswer bytes is never refused for lack of memory. That of every change is one.
const smallAnswer = 4 << 10

func (s *share) take(bytes int64) error {
	limit := s.pool.limit
	if s.bytes+bytes > smallShare {
		limit -= limit / 4
	}
	if s.pool.used.Add(bytes) > limit {
		s.pool.used.Add(-bytes)
		return refuse(http.StatusServiceUnavailable, "other requests hold the memory of -max-memory; try again")
	}
	s.bytes += bytes
	return nil
}

func (s *share) release() {
	s.pool.used.Add(-s.bytes)
	s.bytes = 0
}

// readBody takes memory as the bytes arrive, so a client that only claims a long body holds little.
func (s *service) readBody(w http.ResponseWriter, r *http.Request, held *share) ([]byte, error) {
	tooLarge := func() error {
		return refuse(http.StatusRequestEntityTooLarge, "the body has more than %d bytes", s.mostBodyBytes)
	}
	most := r.ContentLength
	if most > s.mostBodyBytes {
		return nil, tooLarge()
	} else if most < 0 {
		most = s.mostBodyBytes
	}
	reader := http.MaxBytesReader(w, r.Body, s.mostBodyBytes)
	var body []byte
	for {
		if len(body) == cap(body) {
			room := 2*int64(len(body)) + 4096
			if room > most {
				room = most + 1 // The last byte is for the read that finds the end.
			}
			if err := held.take(room - int64(cap(body))); err != nil {
				return nil, err
			}
			body = append(make([]byte, 0, room), body...)
		}
		count, err := reader.Read(body[len(body):cap(body)])
		body = body[:len(body)+count]
		switch {
		case err == io.EOF:
			return body, nil
		case errors.As(err, new(*http.MaxBytesError)):
			return nil, tooLarge()
		case err != nil:
			return nil, badRequest("reading the body: %v", err)
		}
	}
}
