// Command soak runs several processes that exchange verified data over loopback,
// and kills some of them at random. They use connected and connectionless endpoints,
// lanes, files and package rpc, with TLS and without. It fails if a byte is wrong, an
// operation hangs, one of those kinds of work stops, or the memory, descriptors or
// goroutines of the processes that it spares grow.
//
//	go run ./test/soak -duration 10m
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// settings are the command's flags.
type settings struct {
	duration, killEvery time.Duration
	workers             int
}

func main() {
	becomeWorkerIfAsked()
	var s settings
	flag.DurationVar(&s.duration, "duration", time.Minute, "how long to run")
	flag.DurationVar(&s.killEvery, "kill-every", time.Second, "the mean time between kills")
	flag.IntVar(&s.workers, "workers", 4, "how many processes to run, of which two are never killed")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := soak(ctx, s, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}
