//go:build linux

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/internal/testenv"
)

func TestPingpongWithLibfabric(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.17", "2.6"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			tool, env := testenv.Tool(t, "fi_pingpong"), []string(nil)
			if version == "2.6" {
				prefix := os.Getenv("RINGFAB_LIBFABRIC2")
				if prefix == "" {
					t.Skip("needs libfabric 2.6: set RINGFAB_LIBFABRIC2 to its prefix")
				}
				if _, err := os.Stat(filepath.Join(prefix, "lib", "libfabric.so.1")); err != nil {
					t.Fatalf("RINGFAB_LIBFABRIC2: %v", err)
				}
				env = []string{"LD_LIBRARY_PATH=" + filepath.Join(prefix, "lib")}
			}
			if !testenv.InNamespace(t) {
				return
			}
			const flags = "-p tcp -e msg -S all -c -I 2 "
			stock := func(role string) *process { return startProgram(t, env, tool, strings.Fields(flags+role)...) }
			agree := func(ours, theirs *process) {
				const lines = 1 + 46
				for _, table := range []string{ours.succeeds(), theirs.succeeds()} {
					if strings.Count(table, "\n") != lines {
						t.Errorf("want a header and a row for each size:\n%s", table)
					}
				}
			}

			server := start(t, "pingpong "+flags)
			server.listening()
			agree(server, stock("127.0.0.1"))

			server = stock("-B 4097")
			eventually(t, "fi_pingpong listens", func() bool {
				sockets, err := os.ReadFile("/proc/net/tcp")
				return err == nil && strings.Contains(string(sockets), ":1001 00000000:0000 0A")
			})
			agree(start(t, "pingpong -P 4097 127.0.0.1 "+flags), server)
		})
	}
}

func TestPingpongFindsDisagreement(t *testing.T) {
	t.Parallel()
	server := start(t, "pingpong --listen 127.0.0.1:0 -S 64")
	client := start(t, "pingpong -S 32 "+server.listening())
	server.fails("length mismatch", "same -S")
	client.fails("at 32 bytes")
}
