//go:build linux

package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ringfab/ringfab/bench/internal/disk"
	"github.com/ringfab/ringfab/bench/internal/pattern"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/bench/internal/session"
	"github.com/ringfab/ringfab/fabric"
)

const testFileSize = 1 << 20

func newFile(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := disk.Prepare(path, testFileSize); err != nil {
		t.Fatal(err)
	}
	return path
}

func isAsCreated(t *testing.T, path string) bool {
	t.Helper()
	contents, err := os.ReadFile(path)
	if err != nil || len(contents) != testFileSize {
		t.Fatalf("the file has %d bytes: %v", len(contents), err)
	}
	return pattern.Created.Check(contents, 0) == nil
}

func needDirect(t *testing.T, path string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECT, 0)
	if err != nil {
		t.Skipf("needs O_DIRECT in the temporary directory, which this kernel lacks: %v", err)
	}
	file.Close()
}

func TestFileRunsVerify(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"read-bw --size 61,100k",
		"read-bw --size 61,100k --engine net",
		"read-bw --size 64k --direct --tls --engine net",
		"read-lat --direct --blocking --endpoint rdm",
		"write-bw --size 4k,64k --direct --level durable --tls",
		"write-bw --size 61,100k --level durable --engine net",
		"write-bw --size 61 --blocking --engine epoll",
		"write-lat",
		"write-lat --direct --engine net",
		"send-lat --beside 64k --direct",
		"write-lat --beside 64k --engine net",
		"rpc --beside 4k --level durable",
		"rpc --beside 4k --level durable --engine net",
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			has := func(word string) bool { return strings.Contains(line, word) }
			test, err := plan.Find(strings.Fields(line)[0])
			if err != nil {
				t.Fatal(err)
			}
			path := newFile(t)
			if has("--direct") {
				needDirect(t, path)
			}
			args := append(strings.Fields("run "+line+" --iters 8 --window 3 --conns 2 --wait sleep --verify --csv"), "--file", path)
			for _, r := range startProgram(t, nil, self(t), args...).results(strings.Count(line, ",") + 1) {
				checkFigures(t, test, r)
				if r.Ops != 8 || r.FileSize != testFileSize || r.Direct != has("--direct") || r.Blocking != has("--blocking") ||
					(r.Level == plan.Durable) != has("durable") || (r.ServerCPUSPerGB != nil) != test.Streams || has("--beside") && *r.BesideBytesPerS == 0 {
					t.Errorf("the result does not match the run: %+v", r)
				}
			}
			if writes := has("durable") || test.Verb == plan.Write && !has("--beside"); isAsCreated(t, path) == writes {
				t.Errorf("the run should write: %v; the file says otherwise", writes)
			}
		})
	}
}

func TestServerOffersItsOwnFile(t *testing.T) {
	t.Parallel()
	path := newFile(t)
	run := func(address, line string) *process { return start(t, "run "+line+" --wait sleep --json "+address) }
	run(start(t, "serve --listen 127.0.0.1:0").listening(), "read-bw --server-file").fails("has no file", "serve --file")

	address := startProgram(t, nil, self(t), "serve", "--listen", "127.0.0.1:0", "--file", path).listening()
	if r := run(address, "write-bw --iters 4").results(1)[0]; r.FileSize != 0 || !isAsCreated(t, path) {
		t.Errorf("a client that asked for no file got it: %+v", r)
	}
	if r := run(address, "read-bw --server-file --cold --size 64k --iters 100").results(1)[0]; !r.Cold || r.Ops != testFileSize/r.Size {
		t.Errorf("a cold file was not read exactly once: %+v", r)
	}
	run(address, "read-bw --server-file --size 2M").fails("it has 1 MiB")
	if r := run(address, "write-bw --server-file --iters 16").results(1)[0]; r.Level != plan.Delivered {
		t.Errorf("writes to a file at level %q", r.Level)
	}
	for _, engine := range []string{plan.AnyEngine, plan.Net} {
		run(address, "read-lat --server-file --verify --engine "+engine).fails("data mismatch", "ringbench has created")
	}
}

func TestAServerFromBeforeFilesIsCalledTooOld(t *testing.T) {
	t.Parallel()
	domain, err := session.OpenDomain(plan.AnyEngine, plan.Sleep)
	if err != nil {
		t.Fatal(err)
	}
	defer domain.Close()
	listener, err := domain.Listen("127.0.0.1:0", fabric.ListenConfig{})
	if err != nil {
		t.Fatal(err)
	}
	client := start(t, "run read-bw --server-file --wait sleep "+listener.Addr().String())
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	request, err := listener.NextRequest(ctx)
	if err != nil {
		t.Fatal(err)
	}
	mustContain(t, string(request.Data()), `"ringbench":2`)
	if err := request.Reject([]byte("this is a ringbench server of protocol 1, not 2")); err != nil {
		t.Fatal(err)
	}
	client.fails("too old")
}
