// Halo spreads heat over a plate, in the manner of an MPI program. Each process
// has a strip of rows. At every step it swaps its edge rows with its neighbours,
// and all agree on how much has changed. Each prints the result, which is the
// same for any number of ranks.
//
//	halo -ranks 8 -rank 0 -listen 127.0.0.1:7000 &
//	for r in 1 2 3 4 5 6 7; do halo -ranks 8 -rank $r -root 127.0.0.1:7000 & done
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"net/netip"
	"os"
	"time"

	"github.com/ringfab/ringfab/fabric"
)

const maxSize = 16 << 10

type options struct {
	rank, ranks int
	listen      string
	root        netip.AddrPort
	size, steps int
	tolerance   float64
	timeout     time.Duration
}

func main() {
	var o options
	flag.IntVar(&o.rank, "rank", 0, "this process's number, from 0")
	flag.IntVar(&o.ranks, "ranks", 1, "how many processes there are")
	flag.StringVar(&o.listen, "listen", "127.0.0.1:0", "an address at which the others can reach this process")
	flag.TextVar(&o.root, "root", netip.AddrPort{}, "the address of rank 0")
	flag.IntVar(&o.size, "size", 256, "the plate's rows and columns")
	flag.IntVar(&o.steps, "steps", 1000, "the most steps to take")
	flag.Float64Var(&o.tolerance, "tolerance", 1e-3, "stop once no cell changes by this much")
	flag.DurationVar(&o.timeout, "timeout", 10*time.Minute, "the time allowed for the whole run")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintf(os.Stderr, "halo: rank %d: %v\n", o.rank, err)
		os.Exit(1)
	}
}

func (o options) check() error {
	switch {
	case o.rank < 0 || o.rank >= o.ranks:
		return fmt.Errorf("-rank must be at least 0 and below -ranks, which is %d", o.ranks)
	case o.size < o.ranks || o.size > maxSize:
		return fmt.Errorf("-size must be from -ranks to %d", maxSize)
	case o.rank > 0 && !o.root.IsValid():
		return errors.New("-root must give the address of rank 0")
	}
	return nil
}

func run(o options) error {
	if err := o.check(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), o.timeout)
	defer cancel()
	domain, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer domain.Close()
	t, err := join(ctx, domain, o)
	if err != nil {
		return fmt.Errorf("join the others: %w", err)
	}

	s := newStrip(o.size, o.rank, o.ranks)
	steps, change := 0, math.Inf(1)
	for ; steps < o.steps && change >= o.tolerance; steps++ {
		if err := t.exchange(ctx, s); err != nil {
			return fmt.Errorf("exchange rows at step %d: %w", steps, err)
		}
		// Floats that are not negative have the same order as their bits.
		largest, err := t.allReduce(ctx, math.Float64bits(s.relax()), func(a, b uint64) uint64 { return max(a, b) })
		if err != nil {
			return fmt.Errorf("agree on the change at step %d: %w", steps, err)
		}
		change = math.Float64frombits(largest)
	}
	checksum, err := t.allReduce(ctx, s.checksum(), func(a, b uint64) uint64 { return a + b })
	if err != nil {
		return fmt.Errorf("add the checksums: %w", err)
	}
	fmt.Printf("rank %d: %d steps, last change %g, checksum %x\n", o.rank, steps, change, checksum)
	return t.endpoint.Shutdown(ctx) // a send that has completed may not have left yet
}
