package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

const (
	// workerVariable holds the assignment of a process that is a worker.
	workerVariable = "RINGFAB_SOAK_WORKER"
	// patience turns a hang into a failure.
	patience         = time.Minute
	clientsPerWorker = 3
	pauseAfterLoss   = 20 * time.Millisecond
)

// peer is where a worker, and each of its successors, listens.
type peer [modes]struct{ Listener, RDM, Calls netip.AddrPort }

type assignment struct {
	Index    int
	Peers    []peer
	Identity identity
	Dir      string // for files
}

// worker is a server and a client of every worker, itself included.
type worker struct {
	assignment
	domain      *fabric.Domain
	options     [modes]cm.Options
	corpusFiles []*os.File
	failed      chan error

	done                [kinds]atomic.Int64
	sessions, peersLost atomic.Int64
}

// becomeWorkerIfAsked does not return in a worker, which runs until it fails or is killed.
func becomeWorkerIfAsked() {
	encoded, asked := os.LookupEnv(workerVariable)
	if !asked {
		return
	}
	w := &worker{failed: make(chan error)}
	err := json.Unmarshal([]byte(encoded), &w.assignment)
	if err == nil {
		err = w.run()
	}
	fmt.Fprintf(os.Stderr, "soak: worker %d: %v\n", w.Index, err)
	os.Exit(1)
}

func (w *worker) run() (err error) {
	// The survivors have one engine each. The others take either.
	choice := w.Index
	if choice >= survivors {
		choice = rand.IntN(2)
	}
	if w.domain, err = fabric.Open(fabric.Config{Engine: []fabric.Engine{fabric.AnyEngine, fabric.Epoll}[choice]}); err != nil {
		return err
	}
	if w.options[secure], err = w.Identity.options(); err != nil {
		return err
	}
	if err := w.openCorpus(); err != nil {
		return err
	}
	if err := errors.Join(w.startConnected(), w.startConnectionless(), w.startCalls()); err != nil {
		return err
	}
	// Once the supervisor has gone, the next report ends this process.
	reports := json.NewEncoder(os.Stdout)
	for ticks := time.Tick(sampleEvery); ; {
		select {
		case err := <-w.failed:
			return err
		case <-ticks:
		}
		s := sample{Engine: w.domain.Info().Engine.String(), Sessions: w.sessions.Load(), PeersLost: w.peersLost.Load()}
		for k := range kinds {
			s.Done[k] = w.done[k].Load()
		}
		if err := errors.Join(s.measure(), reports.Encode(&s)); err != nil {
			return err
		}
	}
}

// repeat runs step on a goroutine, until it fails the worker.
func (w *worker) repeat(step func() error) {
	go func() {
		for {
			if err := step(); err != nil {
				w.failed <- err
			}
		}
	}()
}

// visit does some work with a random peer, whose errors only a kill excuses.
func (w *worker) visit(work func(context.Context, peer) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	index := rand.IntN(len(w.Peers))
	switch err := work(ctx, w.Peers[index]); {
	case err == nil:
		return nil
	case errors.Is(err, op.ErrNoListener): // it has not started yet
	case index >= survivors && isDeath(err):
		w.peersLost.Add(1)
	default:
		return fmt.Errorf("with worker %d: %w", index, err)
	}
	time.Sleep(pauseAfterLoss)
	return nil
}

// isDeath includes a shutdown, which is how a stock connection's FIN looks.
func isDeath(err error) bool {
	return !errors.Is(err, errCorrupt) &&
		slices.ContainsFunc([]error{op.ErrReset, op.ErrShutdown}, func(cause error) bool { return errors.Is(err, cause) })
}
