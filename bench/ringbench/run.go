package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/bench/internal/session"
)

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
  ringbench run send-bw node2 -s 64 -n 1000000 --domains 4 --label "rack 7"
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

func (f *runFlags) run(cmd *cobra.Command, args []string) (err error) {
	address, config, err := f.remoteServer(cmd, args[1:])
	if err != nil {
		return err
	}
	runs, err := f.runs(cmd, args[0])
	if err != nil {
		return err
	}
	write, err := f.writer(cmd.OutOrStdout(), result.NewTable)
	if err != nil {
		return err
	}
	if address == "" {
		server, startErr := f.startServer(cmd, runs[0])
		if startErr != nil {
			return startErr
		}
		defer func() { err = server.stop(err) }()
		address, config = server.address, server.tls
	}
	finish, err := prepareProcess(runs[0].ClientCPU, runs[0].Plan.Domains, f.clientProfile)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, finish()) }()
	for _, run := range runs {
		run.Address, run.TLS = address, config
		if err := measure(cmd.Context(), run, write); err != nil {
			return err
		}
	}
	return nil
}

// remoteServer returns the server that the arguments name, if any, and checks the flags that depend on that.
func (f *runFlags) remoteServer(cmd *cobra.Command, args []string) (address string, config *tls.Config, err error) {
	if len(args) > 0 {
		if f.serverProfile != "" {
			return "", nil, errors.New("--server-cpuprofile is for the local server; give ringbench serve its own --cpuprofile")
		}
		if address, err = parse.Address(args[0], session.DefaultPort); err != nil {
			return "", nil, err
		}
	}
	if config, err = f.tls.forClient(cmd, address); err != nil {
		return "", nil, err
	}
	return address, config, f.file.checkServer(cmd, f.plan, address != "")
}

func (f *runFlags) startServer(cmd *cobra.Command, run session.Run) (*localServer, error) {
	if err := checkLocalRails(run.Rails); err != nil {
		return nil, err
	}
	if err := prepareFile(cmd, f.file.path); err != nil {
		return nil, err
	}
	return startLocalServer(cmd.Context(), run, f.serverProfile, f.file.path)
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
