//go:build linux

package main

import (
	"os"
	"testing"
	"time"

	"github.com/ringfab/ringfab/internal/testenv"
)

func TestRetransmitsAreTheSendersOwn(t *testing.T) {
	t.Parallel()
	nft := testenv.Tool(t, "nft")
	if !testenv.InNamespace(t) {
		return
	}
	testenv.IP(t, "link set lo mtu 1500 gso_max_size 1500")
	const dropSomeData = `add table ip t; add chain ip t in { type filter hook input priority 0; };
		add rule ip t in meta length > 1400 numgen inc mod 100 50 drop`
	startProgram(t, nil, nft, dropSomeData).succeeds()
	const dropped = 10 * 64 << 10 / 1500 / 100 // at least
	address := serveInProcess(t)
	for _, line := range []string{"write-bw --domains 2", "write-bw --engine net", "read-bw --endpoint rdm", "read-bw --engine net", "call"} {
		r := start(t, "run "+line+" -s 64k -n 10 --wait sleep --json "+address).results(1)[0]
		senders := r.ServerRetransmits
		if r.Test == "write-bw" {
			senders = r.Retransmits
		}
		if *senders < dropped {
			t.Errorf("%s: the client has %v retransmits and the server %v, want %d or more from the sender", line, *r.Retransmits, *r.ServerRetransmits, dropped)
		}
	}
}

func TestResultsSayWhereAndWhen(t *testing.T) {
	t.Parallel()
	name, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	before := time.Now().Truncate(time.Second)
	r := start(t, "run send-lat -s 1K -n 7 --label rack7 --wait sleep --csv "+serveInProcess(t)).results(1)[0]
	if began, err := time.Parse(time.RFC3339, r.Time); err != nil || began.Before(before) || began.After(time.Now()) {
		t.Errorf("time %q of a run after %v: %v", r.Time, before, err)
	}
	if r.Size != 1024 || r.Ops != 7 || r.Label != "rack7" || r.Domains != 1 || r.ClientRank != nil ||
		r.ClientHost != name || r.ServerHost != name || r.ClientAddress != localHost || r.ServerAddress != localHost {
		t.Errorf("the result does not match the run: %+v", r)
	}
}
