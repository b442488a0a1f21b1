package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/fabric"
)

const (
	// blocksPerClient is how many blocks a client works on, each in its own goroutine.
	blocksPerClient = 2
	maxClients      = 10_000
)

// load is a workload that checks what it is told.
type load struct {
	rounds   int
	timeout  time.Duration
	timeouts atomic.Int64
}

func loadCommand(ctx context.Context, args []string) error {
	var l load
	flags := flag.NewFlagSet("load", flag.ExitOnError)
	addr := flags.String("server", "127.0.0.1:7000", "the server's address")
	clients := flags.Uint64("clients", 20, "how many connections to make; each overwrites 2 blocks")
	first := flags.Uint64("first", 0, "the first block to overwrite")
	flags.IntVar(&l.rounds, "rounds", 10, "how often to write and read each block")
	flags.DurationVar(&l.timeout, "timeout", time.Minute, "the time allowed to a request that must succeed")
	_ = flags.Parse(args) // it exits on an error
	if *clients < 1 || *clients > maxClients || l.rounds < 1 || l.timeout <= 0 {
		return fmt.Errorf("load needs -clients from 1 to %d, and positive -rounds and -timeout", maxClients)
	}
	domain, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer domain.Close()

	group, ctx := errgroup.WithContext(ctx)
	for i := range *clients {
		group.Go(func() error { return l.runClient(ctx, domain, *addr, *first+i*blocksPerClient) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	fmt.Println("timed out", l.timeouts.Load())
	return nil
}

func (l *load) runClient(ctx context.Context, domain *fabric.Domain, addr string, first uint64) error {
	c, err := dial(ctx, domain, addr)
	if err != nil {
		return err
	}
	var group errgroup.Group
	for block := first; block < first+blocksPerClient; block++ {
		group.Go(func() error { return l.exercise(ctx, c, block) })
	}
	return cmp.Or(group.Wait(), c.close(ctx))
}

// exercise has one buffer for all its requests, so that a late access to it by
// the server would show.
func (l *load) exercise(ctx context.Context, c *client, block uint64) error {
	buffer := make([]byte, blockSize)
	var took time.Duration // by the last write
	attempt := func(call func(context.Context, uint64, []byte) error, timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return call(ctx, block, buffer)
	}
	// hastily allows about as long as a request takes, to cut it off in any phase.
	hastily := func(call func(context.Context, uint64, []byte) error) error {
		err := attempt(call, rand.N(took+1))
		if errors.Is(err, context.DeadlineExceeded) {
			l.timeouts.Add(1)
			return nil
		}
		return err
	}
	for round := range uint64(l.rounds) {
		hasty, version := 2*round+1, 2*round+2
		fill(buffer, block, hasty)
		if err := cmp.Or(hastily(c.write), hastily(c.read)); err != nil {
			return fmt.Errorf("block %d: %w", block, err)
		}
		fill(buffer, block, version)
		start := time.Now()
		if err := attempt(c.write, l.timeout); err != nil {
			return fmt.Errorf("write block %d: %w", block, err)
		}
		took = time.Since(start)
		fmt.Println("wrote block", block, "version", version)

		clear(buffer)
		if err := attempt(c.read, l.timeout); err != nil {
			return fmt.Errorf("read block %d: %w", block, err)
		}
		if got, whole := versionOf(buffer, block); !whole || got != version {
			return fmt.Errorf("block %d reads back as version %d (whole: %t), want %d", block, got, whole, version)
		}
	}
	return nil
}

// fill makes a version of a block: its number, then bytes that no other has.
func fill(p []byte, block, version uint64) {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], block)
	binary.BigEndian.PutUint64(seed[8:], version)
	_, _ = rand.NewChaCha8(seed).Read(p) // it never fails
	binary.BigEndian.PutUint64(p, version)
}

// versionOf says which version p claims to be, and whether all of it agrees.
func versionOf(p []byte, block uint64) (version uint64, whole bool) {
	version = binary.BigEndian.Uint64(p)
	want := make([]byte, blockSize)
	fill(want, block, version)
	return version, bytes.Equal(p, want)
}
