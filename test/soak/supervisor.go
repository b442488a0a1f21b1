package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const (
	// survivors are the first workers, one on each engine. They are never killed,
	// so whatever they leak adds up.
	survivors    = 2
	summaryEvery = 30 * time.Second
)

// supervisor starts, kills and watches the workers.
type supervisor struct {
	settings
	common assignment // all but the index

	mu      sync.Mutex
	history [survivors][]sample
	kills   int
}

func soak(ctx context.Context, s settings, out io.Writer) error {
	if s.workers <= survivors || s.duration <= 0 || s.killEvery <= 0 {
		return fmt.Errorf("want more than %d workers, and positive times", survivors)
	}
	dir, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // the verdict matters more
	if err := os.WriteFile(filepath.Join(dir, corpusName), corpus, 0o600); err != nil {
		return err
	}
	peers := make([]peer, s.workers)
	for i := range peers {
		for m := range modes {
			at := &peers[i][m]
			for _, addr := range []*netip.AddrPort{&at.Listener, &at.RDM, &at.Calls} {
				fd, err := reservePort(addr)
				if err != nil {
					return fmt.Errorf("reserve a port: %w", err)
				}
				defer syscall.Close(fd)
			}
		}
	}
	sup := &supervisor{settings: s, common: assignment{Peers: peers, Identity: newIdentity(s.duration), Dir: dir}}
	ctx, stop := context.WithCancelCause(ctx)
	var slots sync.WaitGroup
	for i := range s.workers {
		slots.Go(func() {
			for ctx.Err() == nil {
				if err := sup.runWorker(ctx, i); err != nil {
					stop(fmt.Errorf("worker %d: %w", i, err))
				}
			}
		})
	}
	err = sup.watch(ctx, out)
	stop(nil)
	slots.Wait()
	return err
}

// reservePort binds a port without listening. A worker can still listen there, and
// while it is dead its peers are refused instead of reaching some other program.
func reservePort(addr *netip.AddrPort) (fd int, err error) {
	loopback := [4]byte{127, 0, 0, 1}
	if fd, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0); err != nil {
		return -1, err
	}
	err = errors.Join(
		syscall.Bind(fd, &syscall.SockaddrInet4{Addr: loopback}),
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
	)
	name, nameErr := syscall.Getsockname(fd)
	if bound, ok := name.(*syscall.SockaddrInet4); ok && err == nil {
		*addr = netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(bound.Port))
		return fd, nil
	}
	return -1, errors.Join(err, nameErr, syscall.Close(fd))
}

// runWorker sees one process through its life. It must not end by itself.
func (s *supervisor) runWorker(ctx context.Context, index int) error {
	life := ctx
	if index >= survivors {
		var cancel func()
		life, cancel = context.WithTimeout(ctx, rand.N(2*s.killEvery*time.Duration(s.workers-survivors)))
		defer cancel()
	}
	a := s.common
	a.Index = index
	cmd, reports, err := startWorker(a)
	if err != nil {
		return err
	}
	defer context.AfterFunc(life, func() { _ = cmd.Process.Kill() })() // it may have failed first
	for latest := (sample{}); reports.Decode(&latest) == nil; {
		if index < survivors {
			s.mu.Lock()
			s.history[index] = append(s.history[index], latest)
			s.mu.Unlock()
		}
	}
	// At the end of a run, the death of one survivor may well fail the other.
	if err := cmd.Wait(); ctx.Err() == nil && (life.Err() == nil || cmd.ProcessState.Exited()) {
		return fmt.Errorf("ended by itself: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kills++
	return nil
}

func startWorker(a assignment) (*exec.Cmd, *json.Decoder, error) {
	self, selfErr := os.Executable()
	encoded, encodeErr := json.Marshal(a)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), workerVariable+"="+string(encoded), "GORACE=halt_on_error=1")
	cmd.Stderr = os.Stderr
	reports, pipeErr := cmd.StdoutPipe()
	if err := errors.Join(selfErr, encodeErr, pipeErr); err != nil {
		return nil, nil, err
	}
	return cmd, json.NewDecoder(reports), cmd.Start()
}

// watch lets the workers run for the duration, and on a slow machine until there
// is enough to judge by.
func (s *supervisor) watch(ctx context.Context, out io.Writer) error {
	began, summarised := time.Now(), time.Now()
	for ticks := time.Tick(sampleEvery); ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticks:
		}
		s.mu.Lock()
		history, kills := s.history, s.kills
		s.mu.Unlock()
		elapsed, lacking := time.Since(began), errors.Join(checkProgress(history[0]), checkProgress(history[1]))
		switch over := elapsed >= s.duration; {
		case lacking != nil && elapsed > s.duration+patience:
			return lacking
		case lacking == nil && (over || time.Since(summarised) >= summaryEvery):
			summarised = time.Now()
			for i, samples := range history {
				fmt.Fprintf(out, "%v, %d kills: worker %d: %v\n", elapsed.Round(time.Second), kills, i, samples[len(samples)-1])
			}
			if over {
				return errors.Join(checkFlat(history[0]), checkFlat(history[1]))
			}
		}
	}
}
