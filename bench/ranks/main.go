// Command ranks times collective operations among more processes than there are
// cores, over an RDM and over a plain TCP mesh in turns. It shows what waiting
// costs when a spinner is in the way of the rank that it waits for.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math/bits"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

var (
	size   = flag.Int("n", 8, "the number of ranks, a power of two")
	rounds = flag.Int("rounds", 15, "turns for each side")
	iters  = flag.Int("iters", 200, "operations in a turn")
	rank   = flag.Int("rank", -1, "set by the program for its own processes")
)

const (
	maxRanks = 256
	patience = 10 * time.Minute
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *size < 2 || *size > maxRanks || bits.OnesCount(uint(*size)) != 1 || *rounds < 1 || *iters < 1 {
		log.Fatalf("ranks: -n must be a power of two from 2 to %d, and -rounds and -iters positive", maxRanks)
	}
	if err := run(); err != nil {
		log.Fatal("ranks: ", err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if *rank >= 0 {
		return takePart(ctx)
	}
	return launch(ctx)
}

// launch starts the ranks, and tells each the addresses that all have printed.
func launch(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx) // one failure ends them all
	var inputs []io.Writer
	var addresses strings.Builder
	for i := range *size {
		child := exec.CommandContext(ctx, self, append([]string{"-rank", strconv.Itoa(i)}, os.Args[1:]...)...)
		child.Stderr = os.Stderr
		in, err := child.StdinPipe()
		if err != nil {
			return err
		}
		pipe, err := child.StdoutPipe()
		if err != nil {
			return err
		}
		if err := child.Start(); err != nil {
			return err
		}
		out := bufio.NewReader(pipe)
		line, err := out.ReadString('\n')
		if err != nil {
			return fmt.Errorf("rank %d did not start: %w", i, err)
		}
		addresses.WriteString(line)
		inputs = append(inputs, in)
		group.Go(func() error {
			_, _ = io.Copy(os.Stdout, out) // Wait says what went wrong
			return child.Wait()
		})
	}
	if _, err := io.WriteString(io.MultiWriter(inputs...), addresses.String()); err != nil {
		return err
	}
	return group.Wait()
}
