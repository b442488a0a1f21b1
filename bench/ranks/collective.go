package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ringfab/ringfab/fabric"
)

// blockSize is what each rank sends to each other in an all-to-all.
const blockSize = 1 << 10

// collective is one rank's part in an operation. buf has blockSize bytes.
type collective func(ctx context.Context, n network, buf []byte) error

func exchange(ctx context.Context, n network, to, from int, p []byte) error {
	if err := n.send(ctx, to, p); err != nil {
		return err
	}
	return n.recv(ctx, from, p)
}

// barrier is the dissemination barrier.
func barrier(ctx context.Context, n network, buf []byte) error {
	for step := 1; step < *size; step *= 2 {
		if err := exchange(ctx, n, (*rank+step)%*size, (*rank+*size-step)%*size, buf[:1]); err != nil {
			return err
		}
	}
	return nil
}

// allReduce sums the ranks' numbers by recursive doubling.
func allReduce(ctx context.Context, n network, buf []byte) error {
	sum := uint64(*rank)
	for step := 1; step < *size; step *= 2 {
		binary.BigEndian.PutUint64(buf, sum)
		if err := exchange(ctx, n, *rank^step, *rank^step, buf[:8]); err != nil {
			return err
		}
		sum += binary.BigEndian.Uint64(buf)
	}
	if want := uint64(*size * (*size - 1) / 2); sum != want {
		return fmt.Errorf("the ranks add up to %d, want %d", sum, want)
	}
	return nil
}

// allToAll sends every block before it receives any, since they fit a socket's buffer.
func allToAll(ctx context.Context, n network, buf []byte) error {
	for _, transfer := range [...]func(context.Context, int, []byte) error{n.send, n.recv} {
		for step := 1; step < *size; step++ {
			if err := transfer(ctx, *rank^step, buf); err != nil {
				return err
			}
		}
	}
	return nil
}

// takePart is the life of one rank. Rank 0 prints the medians.
func takePart(ctx context.Context) (err error) {
	domain, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, domain.Close()) }()
	ours, theirs, err := join(ctx, domain)
	if err != nil {
		return err
	}
	for _, c := range []struct {
		name string
		run  collective
	}{{"barrier", barrier}, {"all-reduce", allReduce}, {"all-to-all", allToAll}} {
		var overRDM, overMesh, ratios []float64
		for range *rounds {
			a, err := timeTurn(ctx, ours, c.run)
			if err != nil {
				return err
			}
			b, err := timeTurn(ctx, theirs, c.run)
			if err != nil {
				return err
			}
			overRDM, overMesh, ratios = append(overRDM, a), append(overMesh, b), append(ratios, a/b)
		}
		if *rank == 0 {
			fmt.Printf("%-10s  RDM %6.0f µs  TCP mesh %6.0f µs  %.2f times as long\n", c.name, median(overRDM), median(overMesh), median(ratios))
		}
	}
	return barrier(ctx, theirs, make([]byte, blockSize)) // nobody leaves while another still receives
}

// timeTurn returns the microseconds that an operation takes. An untimed one comes
// first, which brings the ranks together.
func timeTurn(ctx context.Context, n network, run collective) (float64, error) {
	buf := make([]byte, blockSize)
	err := run(ctx, n, buf)
	start := time.Now()
	for i := 0; i < *iters && err == nil; i++ {
		err = run(ctx, n, buf)
	}
	return time.Since(start).Seconds() * 1e6 / float64(*iters), err
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
