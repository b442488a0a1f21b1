package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/session"
)

// These flags are for the server that a client starts for itself.
const childFlag, cpuCountFlag = "child", "cpu-count"

type serveFlags struct {
	listen, engine, maxMemory, profile, file string
	cpu, cpuCount                            int
	isChild                                  bool
	tls                                      tlsFlags
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve any number of clients",
		Long: `Serve "ringbench run" until Ctrl-C. Clients bring their own settings, within the
server's limits. Without TLS, anyone who can reach the address can use the server.`,
		Example: `  ringbench serve
  ringbench serve --listen 0.0.0.0 --cpu 0 --max-memory 16G
  ringbench serve --file /mnt/scratch/bench.dat
  ringbench serve --listen 0.0.0.0 --cert node1.pem --key node1.key --ca ca.pem`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.serve,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", fmt.Sprint("127.0.0.1:", session.DefaultPort), "`ADDR` to listen on, with or without a port")
	flags.StringVar(&f.maxMemory, "max-memory", "", "`SIZE` of the memory for all runs together (default 40% of the machine's)")
	flags.StringVar(&f.file, "file", "", "offer the file or block device at `PATH`; any client's write test DESTROYS its contents"+createdNote())
	flags.IntVar(&f.cpu, "cpu", 0, "pin the whole server to CPU `N`")
	flags.StringVar(&f.profile, "cpuprofile", "", "write a CPU profile to `FILE`")
	flags.BoolVar(&f.isChild, childFlag, false, "print the address, and exit when standard input closes")
	flags.IntVar(&f.cpuCount, cpuCountFlag, 1, "the number of CPUs from --cpu on")
	flags.Lookup(childFlag).Hidden, flags.Lookup(cpuCountFlag).Hidden = true, true
	f.tls.add(cmd, "serve only over mutual TLS 1.3; needs --cert, --key and --ca")
	fabricEngineFlag(cmd, &f.engine)
	return cmd
}

func (f *serveFlags) serve(cmd *cobra.Command, _ []string) (err error) {
	config, err := f.config(cmd)
	if err != nil {
		return err
	}
	if err := prepareFile(cmd, f.file); err != nil {
		return err
	}
	var cpu *int
	if cmd.Flags().Changed("cpu") {
		cpu = &f.cpu
	}
	finish, err := prepareProcess(cpu, f.cpuCount, f.profile)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, finish()) }()
	server, err := session.Listen(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	if f.isChild {
		fmt.Fprintln(cmd.OutOrStdout(), server.Addr())
		go func() {
			_, _ = io.Copy(io.Discard, cmd.InOrStdin()) // however it ends, the parent is done
			cancel()
		}()
		return server.Serve(ctx)
	}
	info := server.Info()
	if info.Fallback != nil && f.engine == plan.AnyEngine {
		fallbackNotice(cmd.ErrOrStderr())(info.Fallback)
	}
	with := info.Engine.String()
	if config.TLS != nil {
		with += " and TLS"
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "listening on %v with %s\n", server.Addr(), with)
	return server.Serve(ctx)
}

func (f *serveFlags) config(cmd *cobra.Command) (config session.ServerConfig, err error) {
	config = session.ServerConfig{Engine: f.engine, File: f.file, Limits: session.HostLimits(), Log: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))}
	if f.isChild {
		config.Log = slog.New(slog.DiscardHandler) // the client reports what matters
	}
	if f.maxMemory != "" {
		if config.Limits.Memory, err = parse.Size(f.maxMemory); err != nil {
			return config, fmt.Errorf("--max-memory %w", err)
		}
	}
	if config.Address, err = parse.Address(f.listen, session.DefaultPort); err != nil {
		return config, err
	}
	if f.isChild && f.tls.on {
		config.TLS, err = receiveThrowaway(cmd.InOrStdin())
	} else {
		config.TLS, err = f.tls.load(cmd)
	}
	return config, err
}
