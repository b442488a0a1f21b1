// Halo spreads heat over a plate, in the manner of an MPI program. Each process
// has a strip of rows. At every step it swaps its edge rows with its neighbours,
// and all agree on how much has changed. Each prints the result, which is the
// same for any number of ranks.
//
//	mpiexec -n 8 halo
package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/job"
)

const maxSize = 16 << 10

type options struct {
	job         job.Config
	size, steps int
	tolerance   float64
	timeout     time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.job.Interface, "interface", "", "the network to use: an interface's name, or a subnet")
	flag.IntVar(&o.size, "size", 256, "the plate's rows and columns")
	flag.IntVar(&o.steps, "steps", 1000, "the most steps to take")
	flag.Float64Var(&o.tolerance, "tolerance", 1e-3, "stop once no cell changes by this much")
	flag.DurationVar(&o.timeout, "timeout", 10*time.Minute, "the time allowed for the whole run")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "halo:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	ctx, cancel := context.WithTimeout(context.Background(), o.timeout)
	defer cancel()
	domain, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer domain.Close()
	if o.job.RDM.CQ, err = domain.NewCQ(fabric.CQConfig{}); err != nil {
		return err
	}
	j, err := job.Join(ctx, domain, o.job)
	if err != nil {
		return err
	}
	defer j.Close()
	if err := solve(ctx, &team{Job: j, cq: o.job.RDM.CQ}, o); err != nil {
		return fmt.Errorf("rank %d: %w", j.Rank(), err)
	}
	return j.Shutdown(ctx)
}

func solve(ctx context.Context, t *team, o options) error {
	if o.size < t.Size() || o.size > maxSize {
		return fmt.Errorf("-size must be from the number of ranks, which is %d, to %d", t.Size(), maxSize)
	}
	s := newStrip(o.size, t.Rank(), t.Size())
	steps, change := 0, math.Inf(1)
	for ; steps < o.steps && change >= o.tolerance; steps++ {
		if err := t.swapRows(ctx, s); err != nil {
			return fmt.Errorf("swap rows at step %d: %w", steps, err)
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
	fmt.Printf("rank %d: %d steps, last change %g, checksum %x\n", t.Rank(), steps, change, checksum)
	return nil
}
