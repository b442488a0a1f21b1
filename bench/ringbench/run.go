package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime/pprof"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/host"
	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/bench/internal/session"
	"github.com/ringfab/ringfab/fabric"
)

type runFlags struct {
	formatFlags
	plan                         plan.Plan
	tls                          tlsFlags
	file                         fileFlags
	iters                        int64
	sizes, duration, cpus        string
	beside, rails                string
	clientProfile, serverProfile string
}

func newRunCommand() *cobra.Command {
	var f runFlags
	var help strings.Builder
	var tests []cobra.Completion
	for _, test := range plan.Tests() {
		fmt.Fprintf(&help, "\n  %-11s %s", test.Name, test.Summary)
		tests = append(tests, cobra.CompletionWithDesc(test.Name, test.Summary))
	}
	cmd := &cobra.Command{
		Use:   "run TEST [HOST[:PORT]]",
		Short: "Run one test, at one size or many",
		Long: "Run one test against \"ringbench serve\". With no address, start a server as a\n" +
			"second process on loopback. Ctrl-C stops early and prints a partial result.\n\nTests:" + help.String(),
		Example: `  ringbench run send-lat --cpus 0,1
  ringbench run write-bw node2 --size all --csv > write.csv
  ringbench run send-lat --beside 1M
  ringbench run write-bw 192.0.2.1 --size 1M --rails 192.0.2.1,198.51.100.1
  ringbench run write-bw --size 1M --tls
  ringbench run send-lat node2 --cert node1.pem --key node1.key --ca ca.pem
  ringbench run read-bw --size 4k --window 64 --file /mnt/scratch/bench.dat --direct
  ringbench run write-bw node2 --size 4k --server-file --level durable
  ringbench run rpc --window 64 --engine net
  ringbench run send-bw --size 4k --conns 10000 --window 4 --duration 10s`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 2 {
				return fmt.Errorf("unexpected argument %q after the test and the address", args[2])
			} else if len(args) == 0 {
				return errors.New("name a test, such as send-lat; ringbench run --help lists them")
			}
			return nil
		},
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return tests, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: f.run,
	}
	f.add(cmd)
	return cmd
}

func (f *runFlags) add(cmd *cobra.Command) {
	flags, choices := cmd.Flags(), plan.Choices()
	flags.SortFlags = false
	flags.StringVar(&f.sizes, "size", "", "`SIZES`: 4k, a list 64,4k, a doubling range 64..1M, or all (default by test)")
	flags.Int64Var(&f.iters, "iters", 0, "operations to measure at each size, over all connections")
	flags.StringVar(&f.duration, "duration", "1s", "`TIME` to measure at each size, unless --iters is given")
	flags.IntVar(&f.plan.Window, "window", 0, "operations in flight, or callers, per connection (default by size)")
	flags.IntVar(&f.plan.Conns, "conns", 1, "connections that carry traffic")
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
	flags.StringVar(&f.cpus, "cpus", "", "pin the two sides to the CPUs `SERVER,CLIENT`")
	flags.BoolVar(&f.plan.Pin, "pin", false, "register the buffers with the kernel")
	flags.BoolVar(&f.plan.Verify, "verify", false, "check every byte, which slows the run")
	f.formatFlags.add(cmd)
	flags.StringVar(&f.clientProfile, "cpuprofile", "", "write the client's CPU profile to `FILE`")
	flags.StringVar(&f.serverProfile, "server-cpuprofile", "", "write the local server's CPU profile to `FILE`")
}

func (f *runFlags) run(cmd *cobra.Command, args []string) (err error) {
	run := session.Run{OnFallback: fallbackNotice(cmd.ErrOrStderr()), OnNoLane: noLaneNotice(cmd.ErrOrStderr())}
	if run.Rails, err = f.parseBulk(cmd); err != nil {
		return err
	}
	clientCPU, err := f.parseRun(cmd, args[1:], &run)
	if err != nil {
		return err
	}
	if run.TLS, err = f.tls.forClient(cmd, run.Address); err != nil {
		return err
	}
	f.plan.TLS = f.tls.on || run.TLS != nil
	if err := f.file.apply(cmd, &f.plan, run.Address != ""); err != nil {
		return err
	}
	plans, err := f.plans(cmd, args[0])
	if err != nil {
		return err
	}
	write, err := f.writer(cmd.OutOrStdout(), result.NewTable)
	if err != nil {
		return err
	}
	if run.Address == "" {
		if err := checkLocalRails(run.Rails); err != nil {
			return err
		}
		if err := prepareFile(cmd, f.file.path); err != nil {
			return err
		}
		server, startErr := startLocalServer(cmd.Context(), f.plan.Engine, f.plan.TLS, run.ServerCPU, f.serverProfile, f.file.path)
		if startErr != nil {
			return startErr
		}
		defer func() { err = server.stop(err) }()
		run.Address, run.TLS = server.address, server.tls
	}
	finish, err := prepareProcess(clientCPU, f.clientProfile)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, finish()) }()
	for _, run.Plan = range plans {
		if err := measure(cmd.Context(), run, write); err != nil {
			return err
		}
	}
	return nil
}

// measure prints one result. An interruption is an error even if it left one.
func measure(ctx context.Context, run session.Run, write result.Writer) error {
	erase := showProgress(&run, os.Stderr)
	r, err := run.Measure(ctx)
	erase()
	if err != nil {
		return err
	}
	return cmp.Or(write(r), context.Cause(ctx))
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
	for name, value := range map[string]int64{"window": int64(f.plan.Window), "conns": int64(f.plan.Conns), "iters": f.iters} {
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

// parseRun fills in where and for how long to run.
func (f *runFlags) parseRun(cmd *cobra.Command, address []string, run *session.Run) (clientCPU *int, err error) {
	switch {
	case f.iters > 0 && cmd.Flags().Changed("duration"):
		return nil, errors.New("give --iters or --duration, not both")
	case f.iters > 0:
		run.Iters = f.iters
	default:
		if run.Duration, err = parseDuration(f.duration); err != nil {
			return nil, err
		}
	}
	if len(address) > 0 {
		if f.serverProfile != "" {
			return nil, errors.New("--server-cpuprofile is for the local server; give ringbench serve its own --cpuprofile")
		}
		if run.Address, err = parse.Address(address[0], session.DefaultPort); err != nil {
			return nil, err
		}
	}
	if !cmd.Flags().Changed("cpus") {
		return nil, nil
	}
	first, second, _ := strings.Cut(f.cpus, ",")
	server, serverErr := strconv.ParseUint(strings.TrimSpace(first), 10, 64)
	client, clientErr := strconv.ParseUint(strings.TrimSpace(second), 10, 64)
	if serverErr != nil || clientErr != nil || max(server, client) > math.MaxInt32 {
		return nil, fmt.Errorf("--cpus %q is not SERVER,CLIENT, such as 0,1", f.cpus)
	}
	run.ServerCPU = new(int(server))
	return new(int(client)), nil
}

// prepareProcess pins the process and starts its profile, where asked to.
func prepareProcess(cpu *int, profilePath string) (finish func() error, err error) {
	if cpu != nil {
		if err := host.PinProcess(*cpu); err != nil {
			return nil, err
		}
	}
	if profilePath == "" {
		return func() error { return nil }, nil
	}
	file, err := os.Create(profilePath)
	if err != nil {
		return nil, fmt.Errorf("CPU profile %q: %w", profilePath, withoutPath(err))
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}

// withoutPath is for a message that quotes the path itself.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
