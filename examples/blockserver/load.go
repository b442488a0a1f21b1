package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

const (
	blocksPerClient = 2 // each with a goroutine of its own
	maxClients      = 10_000
	// pageSize is what a write changes as a whole. One that a crash cuts off can leave old pages beside new ones.
	pageSize = 4 << 10
)

func load(ctx context.Context, domain *fabric.Domain, args []string) error {
	flags := flag.NewFlagSet("load", flag.ExitOnError)
	addr := flags.String("server", "127.0.0.1:7000", "the server's address")
	clients := flags.Uint64("clients", 20, "how many connections to make; each overwrites 2 blocks")
	first := flags.Uint64("first", 0, "the first block to overwrite")
	rounds := flags.Uint64("rounds", 10, "how often to write and read each block")
	timeout := flags.Duration("timeout", time.Minute, "the time allowed to a call that must succeed")
	secure, err := parse(flags, args)
	if *clients < 1 || *clients > maxClients || *timeout <= 0 {
		return fmt.Errorf("load needs -clients from 1 to %d, and a positive -timeout", maxClients)
	} else if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for i := range *clients {
		c, err := rpc.NewClient(domain, *addr, rpc.ClientConfig{Conn: secure, DialWait: *timeout})
		if err != nil {
			return err
		}
		defer c.Close()
		for j := range uint64(blocksPerClient) {
			group.Go(func() error { return exercise(ctx, c, *first+i*blocksPerClient+j, *rounds, *timeout) })
		}
	}
	return group.Wait()
}

// exercise has one buffer for all its calls, so that a late access to it by the server would show.
func exercise(ctx context.Context, c *rpc.Client, block, rounds uint64, timeout time.Duration) error {
	buffer := make([]byte, blockSize)
	// Both methods are safe to repeat, so a call that a server's death has cut off is made again.
	insist := func(method string, access mr.Access, timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		for {
			if err := call(ctx, c, method, block, rpc.Lend(buffer, access)); !errors.Is(err, op.ErrReset) || ctx.Err() != nil {
				return err
			}
		}
	}
	var took time.Duration // by the last write
	for round := range rounds {
		hasty, version := 2*round+1, 2*round+2
		fill(buffer, block, hasty)
		if insist("write", mr.RemoteRead, rand.N(took+1)) != nil { // to cut it off in any phase
			fmt.Println("gave up on block", block)
		}
		fill(buffer, block, version)
		start := time.Now()
		if err := insist("write", mr.RemoteRead, timeout); err != nil {
			return err
		}
		took = time.Since(start)
		fmt.Println("wrote block", block, "version", version)
		clear(buffer)
		if err := insist("read", mr.RemoteWrite, timeout); err != nil {
			return err
		}
		if got := oldestVersion(buffer, block); got != version {
			return fmt.Errorf("block %d reads back as version %d, want %d", block, got, version)
		}
	}
	return nil
}

// fill makes a version of a block. Each page has its number, and then bytes that no other version has.
func fill(p []byte, block, version uint64) {
	for page := range slices.Chunk(p, pageSize) {
		seed := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 16), block), version)
		_, _ = rand.NewChaCha8([32]byte(seed)).Read(page) // it never fails
		binary.BigEndian.PutUint64(page, version)
	}
}

// oldestVersion looks at each page of a block. It returns 0 if one is of no version.
func oldestVersion(p []byte, block uint64) uint64 {
	oldest, want := ^uint64(0), make([]byte, pageSize)
	for page := range slices.Chunk(p, pageSize) {
		version := binary.BigEndian.Uint64(page)
		if fill(want, block, version); !bytes.Equal(page, want) {
			return 0
		}
		oldest = min(oldest, version)
	}
	return oldest
}
