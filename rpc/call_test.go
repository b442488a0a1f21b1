package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/ringfab/ringfab/cm"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rpc"
)

// sized replies with as many bytes as the request says.
func sized(_ context.Context, r *rpc.Request) ([]byte, error) {
	n, err := strconv.Atoi(string(r.Body))
	return pattern(7, n), err
}

func TestEverySizeWithEveryReplyBuffer(t *testing.T) {
	testenv.CheckLeaks(t)
	_, c := pair(t, rpc.ServerConfig{Handlers: handlers{"echo": echo}})
	const inlineLimit = 16<<10 - 29 - len("echo")
	var callers sync.WaitGroup
	for i, size := range []int{0, 1, 4096, 8193, inlineLimit, inlineLimit + 1, 16<<10 + 1, 200 << 10, 3 << 20} {
		callers.Go(func() {
			request := pattern(byte(i), size)
			for _, room := range []int{0, max(size-1, 0), size, size + 1} {
				memory := make([]byte, room+1)
				reply, err := c.Call(t.Context(), "echo", request, memory[:room])
				switch {
				case err != nil || !bytes.Equal(reply, request):
					t.Errorf("%d bytes, with room for %d, came back as %d: %v", size, room, len(reply), err)
				case size > 0 && (&reply[0] == &memory[0]) != (size <= room), memory[room] != 0:
					t.Errorf("%d bytes, with room for %d, are in the wrong place", size, room)
				}
			}
		})
	}
	callers.Wait()
}

func TestSizeLimits(t *testing.T) {
	const limit = 100 << 10
	s := serve(t, rpc.ServerConfig{MaxRequest: 2 * limit, Handlers: handlers{"sized": sized, "echo": echo, "drop": nothing}})
	ctx, c := t.Context(), dial(t, s.addr, rpc.ClientConfig{MaxReply: limit})
	check(t, c.try(ctx, "drop", make([]byte, 2*limit)))
	check(t, c.try(ctx, "sized", fmt.Append(nil, limit)))

	err := c.try(ctx, "drop", make([]byte, 2*limit+1))
	if wantFailure(t, err, rpc.ErrTooLarge, op.ErrNotSent); !strings.Contains(err.Error(), "MaxRequest is 204800") {
		t.Errorf("the limit is not named: %v", err)
	}
	_, err = c.Call(ctx, "sized", fmt.Append(nil, limit+1), make([]byte, 2*limit))
	if wantFailure(t, err, rpc.ErrTooLarge, op.ErrOutcomeUnknown); !strings.Contains(err.Error(), "MaxReply is 102400") {
		t.Errorf("the limit is not named: %v", err)
	}
	c.mustEcho(t)
}

func nothing(context.Context, *rpc.Request) ([]byte, error) { return nil, nil }

func failing(err error) rpc.Handler {
	return func(context.Context, *rpc.Request) ([]byte, error) { return []byte("ignored"), err }
}

func TestHandlersErrors(t *testing.T) {
	errFull := rpc.Errorf(28, "the disk is full")
	for name, tc := range map[string]struct {
		returned error
		code     uint32
		text     string
	}{
		"its own":    {errFull, 28, "the disk is full"},
		"wrapped":    {fmt.Errorf("secret: %w", errFull), 28, "the disk is full"},
		"plain":      {errors.New("no"), 0, "no"},
		"empty":      {errors.New(""), 0, ""},
		"an outcome": {op.ErrNotSent, 0, "not sent"},
		"long":       {errors.New(strings.Repeat("€", 2000)), 0, strings.Repeat("€", 4096/3)},
	} {
		_, c := pair(t, rpc.ServerConfig{Handlers: handlers{"fail": failing(tc.returned)}})
		err := c.try(t.Context(), "fail", nil)
		wantFailure(t, err)
		got, _ := errors.AsType[*rpc.Error](err)
		if got == nil || got.Code != tc.code || got.Text != tc.text || !utf8.ValidString(got.Text) || errors.Is(err, errFull) != (tc.code == 28) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	g := newGate(t)
	methods := g.handlers()
	methods["panic"] = func(context.Context, *rpc.Request) ([]byte, error) { panic("a secret") }
	methods["exit"] = func(context.Context, *rpc.Request) ([]byte, error) { runtime.Goexit(); return nil, nil }
	methods["nil error"] = failing((*rpc.Error)(nil))
	s, c := pair(t, rpc.ServerConfig{Handlers: methods})
	bystander := c.start(t.Context(), "gate", nil)
	<-g.entered
	for _, method := range []string{"panic", "exit", "nil error"} {
		err := c.try(t.Context(), method, nil)
		if wantFailure(t, err, rpc.ErrPanic, op.ErrOutcomeUnknown); strings.Contains(err.Error(), "secret") {
			t.Errorf("the client has learnt too much: %v", err)
		}
		c.mustEcho(t)
	}
	g.open()
	check(t, <-bystander)
	if log := s.log.String(); !strings.Contains(log, "a secret") || !strings.Contains(log, "call_test.go") {
		t.Errorf("the log lacks the panic or its place: %s", log)
	}
}

func TestBadCallsAreNotSent(t *testing.T) {
	_, c := pair(t, rpc.ServerConfig{Handlers: handlers{"echo": echo}})
	ctx := t.Context()
	ended, cancel := context.WithCancel(ctx)
	cancel()
	wantFailure(t, c.try(ctx, "ecco", make([]byte, 1<<20)), rpc.ErrUnknownMethod, op.ErrNotSent)
	wantFailure(t, c.try(ctx, "", nil), op.ErrInvalid, op.ErrNotSent)
	wantFailure(t, c.try(ctx, strings.Repeat("x", 256), nil), op.ErrInvalid, op.ErrNotSent)
	wantFailure(t, c.try(ctx, "echo", nil, rpc.Loan{}), op.ErrInvalid, op.ErrNotSent)
	wantFailure(t, c.try(ctx, "echo", nil, make([]rpc.Loan, 17)...), op.ErrInvalid, op.ErrNotSent)
	wantFailure(t, c.try(ended, "echo", nil), context.Canceled, op.ErrNotSent)
	c.mustEcho(t)
	check(t, c.Close())
	wantFailure(t, c.try(ctx, "echo", nil), op.ErrClosed, op.ErrNotSent)
}

func TestBadConfigurations(t *testing.T) {
	for name, config := range map[string]rpc.ServerConfig{
		"a nil handler":       {Handlers: handlers{"x": nil}},
		"an empty name":       {Handlers: handlers{"": echo}},
		"nil middleware":      {Handlers: handlers{"x": echo}, Middleware: make([]func(rpc.Handler) rpc.Handler, 1)},
		"a nil domain":        {Domains: make([]*fabric.Domain, 1)},
		"a negative limit":    {MaxCalls: -1},
		"too many calls":      {MaxCalls: 4, MaxCallsPerClient: 5},
		"too wide a window":   {MaxCallsPerClient: 1<<16 + 1},
		"too large a request": {MaxRequest: 2 << 20, MaxBytesPerClient: 1 << 20},
		"too large a share":   {MaxBytes: 1 << 20, MaxBytesPerClient: 2 << 20},
	} {
		if _, err := rpc.NewServer(config); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, alone := range []int{1, 1 << 16, 2 << 30} {
		for i, config := range []rpc.ServerConfig{
			{MaxRequest: alone}, {MaxCalls: alone}, {MaxCallsPerClient: min(alone, 1<<16)}, {MaxBytes: alone}, {MaxBytesPerClient: alone},
		} {
			if _, err := rpc.NewServer(config); err != nil {
				t.Errorf("the defaults do not suit limit %d at %d: %v", i, alone, err)
			}
		}
	}
	d := openDomain(t)
	_, noPort := rpc.NewClient(d, "localhost", rpc.ClientConfig{})
	_, noDomain := rpc.NewClient(nil, "localhost:1", rpc.ClientConfig{})
	_, negative := rpc.NewClient(d, "localhost:1", rpc.ClientConfig{MaxReply: -1})
	for i, err := range []error{noPort, noDomain, negative} {
		if !errors.Is(err, op.ErrInvalid) {
			t.Errorf("client %d: %v", i, err)
		}
	}
}

func TestHandlersSeeWhoCalls(t *testing.T) {
	s := serveAt(t, "127.0.0.1:0", authority.Config("server"), rpc.ServerConfig{Handlers: handlers{
		"who": func(_ context.Context, r *rpc.Request) ([]byte, error) {
			return fmt.Append(nil, r.TLS.PeerCertificates[0].Subject.CommonName, " at ", r.PeerAddr), nil
		},
	}})
	for _, name := range []string{"first", "second"} {
		c := dial(t, s.addr, rpc.ClientConfig{Conn: cm.Options{TLS: authority.Config(name)}})
		got := string(must(c.Call(t.Context(), "who", nil, nil)))
		if want := fmt.Sprint(name, " at ", c.domain.Endpoints()[0].LocalAddr()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestClientsSpreadOverDomains(t *testing.T) {
	domains := []*fabric.Domain{openDomain(t), openDomain(t), openDomain(t)}
	s, own := serve(t, rpc.ServerConfig{Handlers: handlers{"echo": echo}, Domains: domains}), openDomain(t)
	connect := func(n int) (clients []client) {
		for range n {
			clients = append(clients, dialOn(t, own, s.addr, rpc.ClientConfig{}))
			clients[len(clients)-1].mustEcho(t)
		}
		return clients
	}
	first := connect(6)
	check(t, errors.Join(first[1].Close(), first[4].Close())) // both of the second domain's
	until(t, "they have gone", func() bool { return s.Stats().Clients == 4 })
	connect(2)
	for i, d := range domains {
		if n := d.Stats().Connections; n != 2 {
			t.Errorf("domain %d has %d clients", i, n)
		}
	}
}

func TestADomainThatHasEndedGetsNoClients(t *testing.T) {
	domains := []*fabric.Domain{openDomain(t), openDomain(t)}
	s, own := serve(t, rpc.ServerConfig{Handlers: handlers{"echo": echo}, Domains: domains}), openDomain(t)
	check(t, domains[0].Close())
	for range 3 {
		dialOn(t, own, s.addr, rpc.ClientConfig{}).mustEcho(t)
	}
	check(t, domains[1].Close())
	wantFailure(t, dialOn(t, own, s.addr, rpc.ClientConfig{}).try(t.Context(), "echo", nil), op.ErrRejected, op.ErrNotSent)
	if n := strings.Count(s.log.String(), "takes no more clients"); n != 2 {
		t.Errorf("the log has %d of them", n)
	}
}

func TestMiddlewareWrapsInOrderAndCarriesMeta(t *testing.T) {
	calling := func(mark string) func(rpc.Caller) rpc.Caller {
		return func(next rpc.Caller) rpc.Caller {
			return func(ctx context.Context, call rpc.Call) ([]byte, error) {
				call.Meta = append(call.Meta, bytes.Repeat([]byte(mark), len(call.Method))...)
				reply, err := next(ctx, call)
				return append(reply, mark...), err
			}
		}
	}
	handling := func(mark string) func(rpc.Handler) rpc.Handler {
		return func(next rpc.Handler) rpc.Handler {
			return func(ctx context.Context, r *rpc.Request) ([]byte, error) {
				reply, err := next(ctx, r)
				return append(reply, mark...), err
			}
		}
	}
	s := serve(t, rpc.ServerConfig{
		Middleware: []func(rpc.Handler) rpc.Handler{handling("1"), handling("2")},
		Handlers: handlers{"m": func(_ context.Context, r *rpc.Request) ([]byte, error) {
			return slices.Concat([]byte(r.Method), r.Meta, r.Body[:1]), nil
		}},
	})
	c := dial(t, s.addr, rpc.ClientConfig{Middleware: []func(rpc.Caller) rpc.Caller{calling("a"), calling("b")}})
	for _, size := range []int{1, 1 << 20} {
		if got := must(c.Call(t.Context(), "m", bytes.Repeat([]byte("-"), size), nil)); string(got) != "mab-21ba" {
			t.Errorf("got %q", got)
		}
	}
	c = dial(t, s.addr, rpc.ClientConfig{Middleware: []func(rpc.Caller) rpc.Caller{calling(strings.Repeat("x", 4097))}})
	wantFailure(t, c.try(t.Context(), "m", nil), op.ErrInvalid, op.ErrNotSent)
}

func TestTypedCalls(t *testing.T) {
	repeat := rpc.Method[int, string]{Name: "repeat"}
	_, c := pair(t, rpc.ServerConfig{Handlers: handlers{
		repeat.Name: repeat.Handler(func(_ context.Context, _ *rpc.Request, n *int) (*string, error) {
			if *n < 0 {
				return nil, rpc.Errorf(22, "negative")
			}
			return new(strings.Repeat("x", *n)), nil
		}),
	}})
	ctx := t.Context()
	for _, n := range []int{0, 5, 100_000} {
		if got := must(repeat.Call(ctx, c.Client, &n)); *got != strings.Repeat("x", n) {
			t.Errorf("got %d bytes, want %d", len(*got), n)
		}
	}
	_, err := repeat.Call(ctx, c.Client, new(-1))
	wantFailure(t, err, &rpc.Error{Code: 22})
	_, err = rpc.Method[string, string]{Name: "repeat"}.Call(ctx, c.Client, new("five"))
	if wantFailure(t, err); !strings.Contains(err.Error(), "decode the request") {
		t.Errorf("a request of the wrong type gave %v", err)
	}
	_, err = rpc.Method[int, int]{Name: "repeat"}.Call(ctx, c.Client, new(1))
	wantFailure(t, err, op.ErrOutcomeUnknown)
	_, err = rpc.Method[chan int, int]{Name: "repeat"}.Call(ctx, c.Client, new(chan int))
	wantFailure(t, err, op.ErrInvalid, op.ErrNotSent)
}
