package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/pingpong"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/result"
	"github.com/ringfab/ringfab/bench/internal/session"
)

type pingpongFlags struct {
	options                                  pingpong.Options
	listenPort, serverPort                   uint16
	listen, size, engine, provider, endpoint string
}

func newPingpongCommand() *cobra.Command {
	var f pingpongFlags
	cmd := &cobra.Command{
		Use:   "pingpong [HOST]",
		Short: "Be the client or the server of libfabric's fi_pingpong",
		Long: `Be the client or the server of "fi_pingpong -p tcp -e msg". With no HOST, wait for
one client. Both sides need the same -S, -I and -c.`,
		Example: `  fi_pingpong -p tcp -e msg -S all -c &
  ringbench pingpong -S all -c 127.0.0.1`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.play,
	}
	flags := cmd.Flags()
	flags.Uint16VarP(&f.listenPort, "listen-port", "B", pingpong.DefaultPort, "the control `PORT` to listen on")
	flags.Uint16VarP(&f.serverPort, "port", "P", pingpong.DefaultPort, "the server's control `PORT`")
	flags.IntVarP(&f.options.Iters, "iters", "I", 10, "round trips at each size")
	flags.StringVarP(&f.size, "size", "S", "", "one `SIZE`, or all (default six sizes, from 64 B to 1 MiB)")
	flags.BoolVarP(&f.options.Check, "verify", "c", false, "check every byte")
	flags.StringVarP(&f.provider, "provider", "p", "tcp", "accepted as in fi_pingpong; only tcp")
	flags.StringVarP(&f.endpoint, "endpoint", "e", plan.Connected, "accepted as in fi_pingpong; only msg")
	flags.StringVar(&f.listen, "listen", "", "`ADDR` to listen on (default every interface, as fi_pingpong does)")
	fabricEngineFlag(cmd, &f.engine)
	return cmd
}

func (f *pingpongFlags) play(cmd *cobra.Command, args []string) (err error) {
	if err := f.parse(); err != nil {
		return err
	}
	domain, err := session.OpenDomain(f.engine, plan.Spin)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, domain.Close()) }()
	if why := domain.Info().Fallback; why != nil && f.engine == plan.AnyEngine {
		fallbackNotice(cmd.ErrOrStderr())(why)
	}
	var conn net.Conn
	if len(args) > 0 {
		conn, err = f.dial(cmd.Context(), args[0])
	} else {
		conn, err = f.accept(cmd.Context(), cmd.ErrOrStderr())
	}
	if err != nil {
		return cmp.Or(context.Cause(cmd.Context()), err)
	}
	f.options.Report = pingpongTable(cmd.OutOrStdout(), f.options.Iters)
	return pingpong.Play(cmd.Context(), domain, conn, len(args) > 0, f.options)
}

func (f *pingpongFlags) parse() error {
	const mostIters = 999_999_999 // the control protocol has nine digits
	if f.provider != "tcp" || f.endpoint != plan.Connected {
		return fmt.Errorf("-p %q -e %q: only -p tcp -e msg is spoken", f.provider, f.endpoint)
	}
	switch {
	case f.size == "":
		f.options.Sizes = pingpong.DefaultSizes()
	case strings.EqualFold(f.size, "all"):
		f.options.Sizes = pingpong.AllSizes()
	default:
		size, err := parse.Size(f.size)
		if err != nil {
			return fmt.Errorf("-S %w", err)
		}
		if size > session.HostLimits().Memory/2 {
			return fmt.Errorf("-S %q needs more memory than this machine can spare", f.size)
		}
		f.options.Sizes = []int64{size}
	}
	return plan.CheckRange("iters", int64(f.options.Iters), 1, mostIters)
}

func (f *pingpongFlags) dial(ctx context.Context, server string) (net.Conn, error) {
	address, err := parse.Address(server, f.serverPort)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: 30 * time.Second}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("server %q: %w", address, withoutAddress(err))
	}
	return conn, nil
}

func (f *pingpongFlags) accept(ctx context.Context, stderr io.Writer) (net.Conn, error) {
	address, err := parse.Address(cmp.Or(f.listen, fmt.Sprint(":", f.listenPort)), f.listenPort)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w", address, withoutAddress(err))
	}
	stop := func() { _ = listener.Close() }
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	fmt.Fprintf(stderr, "listening on %v for one client\n", listener.Addr())
	return listener.Accept()
}

// withoutAddress is for a message that quotes the address itself.
func withoutAddress(err error) error {
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return opErr.Err
	}
	return err
}

func pingpongTable(w io.Writer, iters int) func(int64, time.Duration) error {
	const row = "%9s %12s %12s %28s\n"
	header := fmt.Sprintf(row, "size", "round trips", "bandwidth", "mean µs, half round trip")
	return func(size int64, elapsed time.Duration) error {
		seconds := elapsed.Seconds() / float64(2*iters)
		_, err := fmt.Fprintf(w, "%s"+row, header,
			parse.FormatSize(size), fmt.Sprint(iters), result.Bandwidth(float64(size)/seconds), result.Round(seconds*1e6))
		header = ""
		return err
	}
}
