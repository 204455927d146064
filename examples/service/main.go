// Service answers similarity searches over HTTP. docs/service.md describes its flags and requests.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"nearside"
)

type settings struct {
	listen, file, description, metric, device string
	dim                                       int
	deviceBudget, hostBudget                  uint64
	mostBodyBytes                             int64
	timeout                                   time.Duration
}

func parseSettings(arguments []string, onError flag.ErrorHandling) (s settings, err error) {
	flags := flag.NewFlagSet("service", onError)
	flags.StringVar(&s.listen, "listen", "127.0.0.1:8080", "the address to serve on")
	flags.StringVar(&s.file, "file", "", "the index file, for the start, snapshots, reloads and the shutdown")
	flags.IntVar(&s.dim, "dim", 0, "the elements of a vector, for a new index")
	flags.StringVar(&s.description, "index", "IDMap2,Flat", "the description of a new index")
	flags.StringVar(&s.metric, "metric", "l2", "the metric of a new index: l2 or ip")
	flags.StringVar(&s.device, "device", "auto", "auto, cpu, gpu or gpu:N")
	flags.Uint64Var(&s.deviceBudget, "device-budget", 0, "the most bytes of GPU memory; 0 is no limit")
	flags.Uint64Var(&s.hostBudget, "host-budget", 0, "the most bytes of host memory for the index; 0 is no limit")
	flags.Int64Var(&s.mostBodyBytes, "max-body", 16<<20, "the most bytes in a request's body")
	flags.DurationVar(&s.timeout, "timeout", 10*time.Second, "the deadline of a search, upsert or delete")
	if err := flags.Parse(arguments); err != nil {
		return s, err
	}
	if flags.NArg() > 0 {
		return s, fmt.Errorf("%q is not a flag", flags.Arg(0))
	}
	if s.mostBodyBytes <= 0 || s.timeout <= 0 {
		return s, fmt.Errorf("-max-body is %d and -timeout is %v; both must be positive", s.mostBodyBytes, s.timeout)
	}
	return s, nil
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	settings, err := parseSettings(os.Args[1:], flag.ExitOnError)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-ctx.Done()
		stop() // A second signal ends the process at once.
	}()
	s, err := openService(ctx, settings)
	if err != nil {
		return err
	}
	defer s.close()
	listener, err := net.Listen("tcp", settings.listen)
	if err != nil {
		return err
	}
	index := s.index.Load()
	log.Printf("serving %d vectors of %d elements from %s at http://%s",
		index.Len(), index.Dim(), index.Device(), listener.Addr())
	return s.serve(ctx, listener)
}

// firstIndex loads the file if there is one, and otherwise makes an empty index.
func firstIndex(ctx context.Context, s settings, place nearside.Placement) (*nearside.Index, error) {
	if _, err := os.Stat(s.file); !errors.Is(err, fs.ErrNotExist) {
		return nearside.Load(ctx, s.file, place)
	}
	if s.dim == 0 {
		return nil, fmt.Errorf("there is no index file %q; give -file one that exists, or -dim for a new index", s.file)
	}
	metric, known := map[string]nearside.Metric{"l2": nearside.L2, "ip": nearside.InnerProduct}[s.metric]
	if !known {
		return nil, fmt.Errorf("-metric is %q; it must be l2 or ip", s.metric)
	}
	index, err := nearside.NewIndex(s.dim, s.description, metric, place)
	if err == nil && s.file != "" && index.Trained() {
		// A path that cannot be written must fail now, and not at the shutdown with all the vectors at stake.
		if err = index.Save(ctx, s.file); err != nil {
			index.Close()
		}
	}
	return index, err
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
	if s.file != "" && s.changed.Load() {
		if err := s.save(context.Background()); err != nil {
			return fmt.Errorf("saving at the shutdown: %w", err)
		}
	}
	return err
}
