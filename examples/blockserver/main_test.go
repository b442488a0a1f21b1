package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ringfab/ringfab/examples/internal/child"
	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/op"
)

func TestMain(m *testing.M) {
	// The race detector otherwise sleeps for a second as each child exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	child.Main(m, main)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startServer(t *testing.T, path string, blocks int) (server *child.Process, addr string) {
	server = child.Start(t, "serve", "-listen", "127.0.0.1:0", "-file", path, "-blocks", fmt.Sprint(blocks))
	server.Scan(t, "listening on %s", &addr)
	return server, addr
}

func connect(t *testing.T, addr string) *client {
	domain, err := fabric.Open(fabric.Config{})
	check(t, err)
	t.Cleanup(func() { domain.Close() })
	c, err := dial(t.Context(), domain, addr)
	check(t, err)
	return c
}

func TestAcknowledgedWritesSurviveTimeoutsAndKills(t *testing.T) {
	const (
		processes, victims = 8, 2
		clientsEach        = 25
		rounds             = 5
		blocksEach         = clientsEach * blocksPerClient
		blocks             = processes * blocksEach
	)
	path := filepath.Join(t.TempDir(), "disk")
	server, addr := startServer(t, path, blocks)

	var acknowledged [blocks]uint64
	var watchers sync.WaitGroup
	for i := range processes {
		victim, itsRounds := i < victims, rounds
		if victim {
			itsRounds = 10_000
		}
		p := child.Start(t, "load", "-server", addr, "-clients", fmt.Sprint(clientsEach),
			"-first", fmt.Sprint(i*blocksEach), "-rounds", fmt.Sprint(itsRounds))
		watchers.Go(func() {
			writes, timeouts := 0, 0
			for p.Stdout.Scan() {
				var block, version uint64
				if _, err := fmt.Sscanf(p.Stdout.Text(), "wrote block %d version %d", &block, &version); err != nil {
					_, _ = fmt.Sscanf(p.Stdout.Text(), "timed out %d", &timeouts)
					continue
				}
				acknowledged[block] = version
				if writes++; victim && writes == blocksEach*(i+1) {
					_ = p.Kill() // Finish tells whether it worked
				}
			}
			switch err := p.Finish(); {
			case victim && (err == nil || !strings.Contains(err.Error(), "signal: killed")):
				t.Errorf("a victim ended before it was killed: %v", err)
			case !victim && (err != nil || writes != blocksEach*rounds || timeouts == 0):
				t.Errorf("a survivor made %d writes, with %d timeouts: %v", writes, timeouts, err)
			}
		})
	}
	watchers.Wait()

	// A new server can know only what the file holds.
	check(t, server.Signal(os.Interrupt))
	check(t, server.Finish())
	_, addr = startServer(t, path, blocks)
	c, buffer := connect(t, addr), make([]byte, blockSize)
	for block, want := range acknowledged {
		check(t, c.read(t.Context(), uint64(block), buffer))
		got, whole := versionOf(buffer, uint64(block))
		// A victim may have had two more writes under way.
		inDoubt := block < victims*blocksEach && got > want && got <= want+2
		if untouched := got == 0 && want == 0; !untouched && (!whole || (got != want && !inDoubt)) {
			t.Errorf("block %d holds version %d (whole: %t), but %d was acknowledged", block, got, whole, want)
		}
	}
	check(t, c.close(t.Context()))
}

func TestBadRequestsHarmNoOther(t *testing.T) {
	_, addr := startServer(t, filepath.Join(t.TempDir(), "disk"), 4)
	ctx, c, buffer := t.Context(), connect(t, addr), make([]byte, blockSize)
	fill(buffer, 3, 1)
	check(t, c.write(ctx, 3, buffer))
	for name, err := range map[string]error{
		"a block past the end":    c.write(ctx, 4, buffer),
		"a short buffer":          c.write(ctx, 3, buffer[1:]),
		"a region without rights": c.call(ctx, writeBlock, 3, buffer, 0),
		"an unknown verb":         c.call(ctx, 9, 3, buffer, 0),
	} {
		if !errors.Is(err, errRefused) {
			t.Errorf("%s: got error %v, want a refusal", name, err)
		}
	}

	babbler := connect(t, addr)
	check(t, babbler.endpoint.Send(ctx, []byte("?")))
	if <-babbler.ended; !errors.Is(babbler.cause, op.ErrReset) {
		t.Errorf("half a request ended its connection with %v, want a reset", babbler.cause)
	}

	clear(buffer)
	check(t, c.read(ctx, 3, buffer))
	if version, whole := versionOf(buffer, 3); version != 1 || !whole {
		t.Errorf("the block holds version %d (whole: %t), want 1", version, whole)
	}
	check(t, c.close(ctx))
}

func TestBadUsageIsExplained(t *testing.T) {
	for args, want := range map[string]string{
		"":                "serve or load",
		"serve":           "needs -file",
		"load -clients 0": "needs -clients",
	} {
		if err := child.Start(t, strings.Fields(args)...).Finish(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want a failure that says %q", args, err, want)
		}
	}
}
