package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/session"
	"github.com/ringfab/ringfab/fabric"
)

const maxLabelLength = 200

// runFlags say what to measure and how to print it, for any command that runs a test.
type runFlags struct {
	formatFlags
	plan                         plan.Plan
	tls                          tlsFlags
	file                         fileFlags
	iters                        int64
	sizes, duration, cpus        string
	beside, rails, label         string
	clientProfile, serverProfile string
}

func (f *runFlags) add(cmd *cobra.Command) {
	flags, choices := cmd.Flags(), plan.Choices()
	flags.SortFlags = false
	flags.StringVarP(&f.sizes, "size", "s", "", "`SIZES`: 4k, a list 64,4k, a doubling range 64..1M, or all (default by test)")
	flags.Int64VarP(&f.iters, "iters", "n", 0, "operations to measure at each size, over all domains and connections")
	flags.StringVar(&f.duration, "duration", "1s", "`TIME` to measure at each size, unless --iters is given")
	flags.IntVar(&f.plan.Window, "window", 0, "operations in flight, or callers, per connection (default by size)")
	flags.IntVar(&f.plan.Domains, "domains", 1, "drive the test from `N` cores on each side, each with a domain of its own")
	flags.IntVar(&f.plan.Conns, "conns", 1, "connections that carry traffic, per domain")
	flags.IntVar(&f.plan.Idle, "idle", 0, "idle connections to hold open beside them")
	flags.BoolVar(&f.plan.Both, "both", false, "stream in both directions at once, and report the sum")
	flags.StringVar(&f.beside, "beside", "", "keep 8 writes of `SIZE` in flight during a latency test, and report their rate too; with a file, reads of it, or with --level durable writes that DESTROY it")
	flags.StringVar(&f.rails, "rails", "", "stripe over `RAILS`: a number of flows, or a list of addresses [LOCAL=]REMOTE[:PORT]")
	f.file.add(cmd, &f.plan)
	choiceFlag(cmd, &f.plan.Level, "level", "when a send or a write completes; a write to a file is at least delivered", choices["level"])
	choiceFlag(cmd, &f.plan.Wait, "wait", "how both sides wait", choices["wait"])
	choiceFlag(cmd, &f.plan.Endpoint, "endpoint", "connected or connectionless", choices["endpoint"])
	choiceFlag(cmd, &f.plan.Engine, "engine", "the library's engine, or Go's net as a baseline", choices["engine"])
	f.tls.add(cmd, "use mutual TLS 1.3: locally with a throwaway certificate, else with --cert, --key and --ca")
	flags.StringVar(&f.tls.serverName, "server-name", "", "the `NAME` in the server's certificate (default HOST)")
	flags.StringVar(&f.cpus, "cpus", "", "pin the two sides to the CPUs `SERVER,CLIENT`; further domains take the next CPUs")
	flags.BoolVar(&f.plan.Pin, "pin", false, "register the buffers with the kernel")
	flags.BoolVar(&f.plan.Verify, "verify", false, "check every byte, which slows the run")
	flags.StringVar(&f.label, "label", "", "a `TEXT` to put into each result, such as the name of the network")
	f.formatFlags.add(cmd)
	flags.StringVar(&f.clientProfile, "cpuprofile", "", "write the client's CPU profile to `FILE`")
	flags.StringVar(&f.serverProfile, "server-cpuprofile", "", "write the local server's CPU profile to `FILE`")
}

// runs checks the flags, and returns a run of the test for each size. The caller gives
// each its Address and TLS.
func (f *runFlags) runs(cmd *cobra.Command, testName string) (runs []session.Run, err error) {
	run := newRun(cmd.ErrOrStderr())
	run.Label = f.label
	if !utf8.ValidString(f.label) || utf8.RuneCountInString(f.label) > maxLabelLength {
		return nil, fmt.Errorf("--label %.40q is not UTF-8 text of at most %d characters", f.label, maxLabelLength)
	}
	if run.Rails, err = f.parseBulk(cmd); err != nil {
		return nil, err
	}
	if err := cmp.Or(f.parseLength(cmd, &run), f.parseCPUs(cmd, &run), f.file.apply(cmd, &f.plan)); err != nil {
		return nil, err
	}
	_, impliesTLS := implyingFlag(cmd)
	f.plan.TLS = f.tls.on || impliesTLS
	plans, err := f.plans(cmd, testName)
	for _, run.Plan = range plans {
		runs = append(runs, run)
	}
	return runs, err
}

// parseBulk puts --beside and --rails into the plan, and returns the rails.
func (f *runFlags) parseBulk(cmd *cobra.Command) (rails []fabric.Rail, err error) {
	if cmd.Flags().Changed("beside") {
		if f.plan.Beside, err = parse.Size(f.beside); err != nil {
			return nil, fmt.Errorf("--beside %w", err)
		} else if f.plan.Beside == 0 {
			return nil, fmt.Errorf("--beside %q is less than 1 byte", f.beside)
		}
	}
	if cmd.Flags().Changed("rails") {
		if rails, err = parse.Rails(f.rails); err != nil {
			return nil, fmt.Errorf("--rails %w", err)
		}
	}
	f.plan.Rails = len(rails)
	return rails, nil
}

// plans returns a plan for each size, all checked before the first one runs.
func (f *runFlags) plans(cmd *cobra.Command, testName string) (plans []plan.Plan, err error) {
	if f.plan.Test, err = plan.Find(testName); err != nil {
		return nil, err
	}
	// Zero would otherwise stand for the default.
	for name, value := range map[string]int64{"window": int64(f.plan.Window), "conns": int64(f.plan.Conns), "domains": int64(f.plan.Domains), "iters": f.iters} {
		if cmd.Flags().Changed(name) && value < 1 {
			return nil, fmt.Errorf(`--%s "%d" is less than 1`, name, value)
		}
	}
	sizes := []int64{f.plan.DefaultSize()}
	if f.plan.Test.Verb == plan.Atomic && strings.EqualFold(f.sizes, "all") {
		sizes = []int64{4, 8}
	} else if cmd.Flags().Changed("size") {
		if sizes, err = parse.Sizes(f.sizes); err != nil {
			return nil, fmt.Errorf("--size: %w", err)
		}
	}
	limits := session.HostLimits()
	for _, f.plan.Size = range sizes {
		p := f.plan.WithDefaults()
		if err := limits.Admit(p); err != nil {
			if badSize, ok := errors.AsType[*plan.SizeError](err); ok {
				badSize.Size = cmp.Or(f.sizes, badSize.Size)
			}
			return nil, err
		}
		plans = append(plans, p)
	}
	return plans, nil
}

// parseLength fills in for how long to run.
func (f *runFlags) parseLength(cmd *cobra.Command, run *session.Run) (err error) {
	switch {
	case f.iters > 0 && cmd.Flags().Changed("duration"):
		return errors.New("give --iters or --duration, not both")
	case f.iters > 0 && f.iters < int64(f.plan.Domains):
		return fmt.Errorf(`--iters "%d" is less than one for each of %d --domains`, f.iters, f.plan.Domains)
	case f.iters > 0:
		run.Iters = f.iters
	default:
		run.Duration, err = parseDuration(f.duration)
	}
	return err
}

func (f *runFlags) parseCPUs(cmd *cobra.Command, run *session.Run) error {
	if !cmd.Flags().Changed("cpus") {
		return nil
	}
	first, second, _ := strings.Cut(f.cpus, ",")
	server, serverErr := strconv.ParseUint(strings.TrimSpace(first), 10, 64)
	client, clientErr := strconv.ParseUint(strings.TrimSpace(second), 10, 64)
	if serverErr != nil || clientErr != nil || max(server, client) > math.MaxInt32 {
		return fmt.Errorf("--cpus %q is not SERVER,CLIENT, such as 0,1", f.cpus)
	}
	run.ServerCPU, run.ClientCPU = new(int(server)), new(int(client))
	return nil
}
