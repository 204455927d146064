// Service answers similarity searches over HTTP. docs/service.md describes its flags and requests.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"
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
