// Service answers similarity searches over HTTP. docs/service.md describes its flags and requests.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type settings struct {
	listen, file, description, metric, device string
	dim                                       int
	deviceBudget, hostBudget, logLimit        uint64
	mostBodyBytes, mostMemory                 int64
	timeout, clientTimeout                    time.Duration
	given                                     map[string]bool // The flags on the command line, by name.
}

func parseSettings(arguments []string, onError flag.ErrorHandling) (s settings, err error) {
	flags := flag.NewFlagSet("service", onError)
	flags.StringVar(&s.listen, "listen", "127.0.0.1:8080", "the address to serve on")
	flags.StringVar(&s.file, "file", "", "the file of a durable index, which is created if it does not exist")
	flags.IntVar(&s.dim, "dim", 0, "the elements of a vector, for a new index")
	flags.StringVar(&s.description, "index", "IDMap2,Flat", "the description of the index")
	flags.StringVar(&s.metric, "metric", "l2", "l2, ip or cosine")
	flags.StringVar(&s.device, "device", "auto", "auto, cpu, gpu or gpu:N")
	flags.Uint64Var(&s.deviceBudget, "device-budget", 0, "the most bytes of GPU memory; 0 is no limit")
	flags.Uint64Var(&s.hostBudget, "host-budget", 0, "the most bytes of host memory for the index; 0 is no limit")
	flags.Int64Var(&s.mostBodyBytes, "max-body", 16<<20, "the most bytes in a request's body")
	flags.DurationVar(&s.timeout, "timeout", 10*time.Second, "the deadline of a search, upsert or delete")
	flags.Int64Var(&s.mostMemory, "max-memory", 0, "the most bytes in all bodies and answers; 0 is 256 MiB or 4 x -max-body")
	flags.DurationVar(&s.clientTimeout, "client-timeout", 30*time.Second, "the time to send a request, or read an answer")
	flags.Uint64Var(&s.logLimit, "log-limit", 0, "the bytes of log that start a checkpoint; 0 follows the index's size")
	if err := flags.Parse(arguments); err != nil {
		return s, err
	}
	if flags.NArg() > 0 {
		return s, fmt.Errorf("%q is not a flag", flags.Arg(0))
	}
	if s.mostBodyBytes <= 0 || s.timeout <= 0 {
		return s, fmt.Errorf("-max-body is %d and -timeout is %v; both must be positive", s.mostBodyBytes, s.timeout)
	}
	if s.clientTimeout <= 0 {
		return s, fmt.Errorf("-client-timeout is %v; it must be positive", s.clientTimeout)
	}
	if s.mostMemory == 0 {
		s.mostMemory = 4 * int64(math.Min(math.Max(float64(s.mostBodyBytes), 64<<20), 1<<60))
	} else if s.mostMemory/2 < s.mostBodyBytes {
		return s, fmt.Errorf("-max-memory is %d; it must be at least twice -max-body, %d", s.mostMemory, s.mostBodyBytes)
	}
	if _, known := metrics[s.metric]; !known {
		return s, fmt.Errorf("-metric is %q; it must be l2, ip or cosine", s.metric)
	}
	s.given = map[string]bool{}
	flags.Visit(func(given *flag.Flag) { s.given[given.Name] = true })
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
	endings := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // As it is under nohup.
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), endings...)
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
	if s.file == "" {
		log.Print("there is no -file, so the vectors are in memory only, and are lost when the service ends")
	} else if s.readOnly {
		log.Printf("%s or its folder cannot be written, so changes are refused", s.file)
	}
	index := s.index.Load()
	log.Printf("serving %d vectors of %d elements from %s at http://%s",
		index.Len(), index.Dim(), index.Device(), listener.Addr())
	return s.serve(ctx, listener)
}
