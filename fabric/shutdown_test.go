package fabric_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/testenv"
	"github.com/ringfab/ringfab/op"
)

func TestShutdownFlushesAndEndsOnce(t *testing.T) {
	eachDialect(t, func(t *testing.T, client, server *end) {
		const count, size = 30, 100_000
		ctx := bounded(t)
		check(t, client.PostRecv(nil, 99))
		for i := range uint64(count) {
			check(t, client.PostSend(pattern(size, i), i))
		}
		check(t, client.PostShutdown())
		wantErr(t, client.PostSend(nil, 0), op.ErrShutdown)
		check(t, client.Shutdown(ctx))
		check(t, client.Shutdown(ctx))
		for i := range uint64(count) {
			expect(t, client.cq, op.Send, i)
		}
		wantErr(t, nextCompletion(t, client.cq).Err, op.ErrShutdown)
		for _, e := range []*end{client, server} {
			wantErr(t, expectEvent(t, e.eq, fabric.EventShutdown).Err, op.ErrShutdown)
			wantErr(t, context.Cause(e.Context()), op.ErrShutdown)
			expectNoEvent(t, e.eq)
		}
		got := make([]byte, size)
		for i := range uint64(count) {
			if must(server.Recv(ctx, got)); !bytes.Equal(got, pattern(size, i)) {
				t.Fatalf("message %d arrived changed", i)
			}
		}
		_, err := server.Recv(ctx, got)
		wantErr(t, err, op.ErrShutdown)
	})
}

func TestSimultaneousShutdownLosesNothing(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		config.ManualProgress = true // so that neither hears of the other's first
		client, server := newPair(t, config)
		ends := []*end{client, server}
		for _, e := range ends {
			check(t, e.PostRecv(make([]byte, 5<<20), 1))
			check(t, e.PostSend(make([]byte, 5<<20), 2))
		}
		ctx := bounded(t)
		done := background(func() error { return client.Shutdown(ctx) })
		check(t, server.Shutdown(ctx))
		check(t, done())
		for _, e := range ends {
			if a, b := nextCompletion(t, e.cq), nextCompletion(t, e.cq); a.Err != nil || b.Err != nil {
				t.Errorf("completed with %v and %v", a.Err, b.Err)
			}
			expectEvent(t, e.eq, fabric.EventShutdown)
			expectNoEvent(t, e.eq)
		}
	})
}

func TestShutdownBeforeTheHandshake(t *testing.T) {
	testenv.CheckLeaks(t)
	client := newEnd(t, fabric.Config{})
	ln := must(client.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))
	e := must(client.domain.PostDial(ln.Addr(), client.config))
	check(t, e.PostSend(nil, 1))
	check(t, e.PostShutdown())
	wantErr(t, expectEvent(t, client.eq, fabric.EventFailed).Err, op.ErrShutdown)
	wantErr(t, nextCompletion(t, client.cq).Err, op.ErrShutdown, op.ErrNotSent)
}

func TestShutdownTimesOut(t *testing.T) {
	testenv.CheckLeaks(t)
	client, _ := newPair(t, fabric.Config{}, func(c *fabric.EndpointConfig) { c.Conn.ShutdownTimeout = time.Millisecond })
	check(t, client.PostSend(make([]byte, 5<<20), 1)) // nobody receives it
	wantErr(t, client.Shutdown(bounded(t)), op.ErrTimedOut)
	wantErr(t, nextCompletion(t, client.cq).Err, op.ErrTimedOut, op.ErrNotSent)
}

func TestCloseAborts(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		var log bytes.Buffer
		client := newEnd(t, config)
		config.Logger = slog.New(slog.NewTextHandler(&log, nil))
		server := newEnd(t, config)
		connectEnds(t, client, server)
		check(t, client.PostRecv(nil, 1))
		check(t, client.Close())
		wantErr(t, nextCompletion(t, client.cq).Err, op.ErrCanceled)
		wantErr(t, client.PostSend(nil, 2), op.ErrClosed)
		wantErr(t, client.PostRecv(nil, 2), op.ErrClosed)
		expectNoEvent(t, client.eq)

		<-server.Context().Done()
		wantErr(t, context.Cause(server.Context()), op.ErrReset)
		check(t, server.Close())
		expectNoEvent(t, server.eq)
		if check(t, server.domain.Close()); !strings.Contains(log.String(), "without a shutdown") {
			t.Errorf("the log has %q", &log)
		}
	})
}

func TestCloseEndsEveryWaitOnAFullCQ(t *testing.T) {
	testenv.CheckLeaks(t)
	client, server := newEnd(t, fabric.Config{}), newEnd(t, fabric.Config{})
	client.config.CQ = must(client.domain.NewCQ(fabric.CQConfig{Size: 1}))
	connectEnds(t, client, server)
	check(t, client.PostSend(nil, 1))
	ctx, first, second := bounded(t), client.cq.Ready(), client.cq.Ready()
	waited := background(func() error { return client.WaitSendSpace(ctx) })
	must(server.Recv(ctx, nil))
	check(t, client.Close())
	wantErr(t, waited(), op.ErrClosed)
	check(t, client.cq.Close())
	<-first
	<-second
}
