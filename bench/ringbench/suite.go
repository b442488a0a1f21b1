package main

import (
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
)

type suiteFlags struct {
	formatFlags
	engine, duration string
	tls              bool
}

func newSuiteCommand() *cobra.Command {
	var f suiteFlags
	cmd := &cobra.Command{
		Use:   "ringbench",
		Short: "Measure ringfab's latency, message rate and bandwidth",
		Long: `Measure ringfab's latency, message rate and bandwidth between two processes.

With no command, run a short suite on loopback, beside the same work over Go's net.`,
		Example: `  ringbench                                   the suite
  ringbench run send-lat --size 64..64k       one test, over a range of sizes
  ringbench serve --listen 0.0.0.0            on one host, and on another:
  ringbench run write-bw node1 --size 1M`,
		Args: cobra.NoArgs,
		RunE: f.run,
	}
	f.add(cmd)
	fabricEngineFlag(cmd, &f.engine)
	cmd.Flags().StringVar(&f.duration, "duration", "400ms", "`TIME` to measure each figure")
	cmd.Flags().BoolVar(&f.tls, "tls", false, "use mutual TLS 1.3, for Go's net too, with a throwaway certificate")
	return cmd
}

func suitePlans() ([]plan.Plan, error) {
	wait := plan.Spin
	if runtime.GOMAXPROCS(0) == 1 {
		wait = plan.Sleep // two spinners on one CPU would measure the scheduler
	}
	var plans []plan.Plan
	for _, row := range []struct {
		test   string
		size   int64
		window int
	}{
		{"send-lat", 64, 0}, {"write-lat", 64, 0}, {"read-lat", 4 << 10, 0},
		{"send-bw", 64, 0}, {"send-bw", 4 << 10, 0}, {"write-bw", 4 << 10, 0}, {"read-bw", 4 << 10, 0},
		{"send-bw", 64 << 10, 0}, {"write-bw", 1 << 20, 0}, {"read-bw", 1 << 20, 0},
		{"rpc", 4 << 10, 1}, {"rpc", 4 << 10, 64},
	} {
		test, err := plan.Find(row.test)
		if err != nil {
			return nil, err
		}
		plans = append(plans, plan.Plan{Test: test, Size: row.size, Window: row.window, Wait: wait}.WithDefaults())
	}
	return plans, nil
}

func (f *suiteFlags) run(cmd *cobra.Command, _ []string) (err error) {
	run := newRun(cmd.ErrOrStderr())
	run.Plan = plan.Plan{Engine: f.engine, TLS: f.tls}
	if run.Duration, err = parseDuration(f.duration); err != nil {
		return err
	}
	write, err := f.writer(cmd.OutOrStdout(), newSuiteTable)
	if err != nil {
		return err
	}
	plans, err := suitePlans()
	if err != nil {
		return err
	}
	server, err := startLocalServer(cmd.Context(), run, "", "")
	if err != nil {
		return err
	}
	defer func() { err = server.stop(err) }()
	run.Address, run.TLS = server.address, server.tls
	for _, run.Plan = range plans {
		run.Plan.TLS = f.tls
		for _, run.Plan.Engine = range []string{f.engine, plan.Net} {
			if err := measure(cmd.Context(), run, write); err != nil {
				return err
			}
		}
	}
	return nil
}

const (
	suiteCaption = `Two processes on loopback, one %s. ringfab runs on %s with --wait %s.
Go's net sleeps when it waits, and buffers and batches its writes.

`
	suiteRow = "%-10s %7s %7s %12s %12s %8s  %s\n"
)

// newSuiteTable prints a row once it has ringfab's result and then the baseline's.
func newSuiteTable(w io.Writer) result.Writer {
	var ours *result.Result
	return func(r *result.Result) (err error) {
		if ours == nil {
			connection := "connection"
			if r.TLS {
				connection = "TLS connection"
			}
			_, err = fmt.Fprintf(w, suiteCaption+suiteRow, connection, r.Engine, r.Wait, "test", "size", "window", "ringfab", "Go net", "lead", "figure")
		}
		if r.Engine != plan.Net {
			ours = r
		}
		if err != nil || (r == ours && !r.Partial) {
			return err
		}
		ourText, ourSpeed, meaning := headline(ours)
		theirText, lead := "-", "-"
		if r != ours {
			text, speed, _ := headline(r)
			theirText, lead = text, result.Round(ourSpeed/speed)+"x"
		}
		if r.Partial {
			meaning += " (partial)"
		}
		_, err = fmt.Fprintf(w, suiteRow, r.Test, parse.FormatSize(r.Size), fmt.Sprint(r.Window), ourText, theirText, lead, meaning)
		return err
	}
}

// headline picks the figure that matters most for a result. More speed is better.
func headline(r *result.Result) (text string, speed float64, meaning string) {
	switch {
	case r.P50US != nil && r.Window == 1:
		return result.Round(*r.P50US) + " µs", 1 / *r.P50US, "median, " + r.RoundTrip + " round trip"
	case r.Size <= 4<<10:
		return result.Rate(*r.MsgsPerS), *r.MsgsPerS, "operations"
	}
	return result.Bandwidth(*r.BytesPerS), *r.BytesPerS, "payload"
}
