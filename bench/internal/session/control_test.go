package session

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/meter"
	"github.com/ringfab/ringfab/bench/internal/plan"
	"github.com/ringfab/ringfab/mr"
)

func TestControlMessagesAreFixed(t *testing.T) {
	text, err := os.ReadFile("testdata/control.golden")
	if err != nil {
		t.Fatal(err)
	}
	pinned := map[string]string{}
	for line := range strings.SplitSeq(string(text), "\n") {
		name, value, _ := strings.Cut(line, " ")
		pinned[name] = value
	}
	find := func(name string) plan.Test {
		test, err := plan.Find(name)
		if err != nil {
			t.Fatal(err)
		}
		return test
	}
	memory := mr.Remote{Addr: 1, Len: 2, Key: 3}
	for name, value := range map[string]any{
		"open": &hello{Version: protocolVersion, Memory: memory, ServerCPU: new(0), Domain: 1, Plan: &plan.Plan{
			Test: find("call"), Size: 1, Window: 2, Conns: 3, Idle: 4, Beside: 5, Rails: 6, Domains: 7, Both: true, Verify: true, Pin: true,
			Engine: plan.IOUring, Endpoint: plan.Connectionless, Level: plan.Delivered, Wait: plan.Sleep,
		}},
		"open-file": &hello{Version: fileProtocol, Plan: &plan.Plan{
			Test: find("write-bw"), Size: 1, Level: plan.Durable, File: true, Direct: true, Cold: true, Blocking: true,
		}},
		"join": &hello{Version: protocolVersion, Token: 8, Index: 9},
		"welcome": &message{
			Kind: kindWelcome, Token: 8, Engine: plan.Epoll, Host: "node1", Ports: []uint16{7000, 7001},
			Memory: memory, Bulk: mr.Remote{Addr: 4, Len: 5, Key: 6}, File: mr.Remote{Addr: 7, Len: 8, Key: 9},
		},
		"begin":   &message{Kind: kindBegin},
		"ready":   &message{Kind: kindReady},
		"report":  &message{Kind: kindReport, Retransmits: new(int64(0)), Usage: meter.Usage{CPU: 1, Allocs: 2, Syscalls: 3, Elapsed: 4, RunQueueWait: 5, Procs: 6}},
		"failure": &message{Kind: kindFailure, Error: "why"},
	} {
		if got, err := json.Marshal(value); string(got) != pinned[name] || err != nil {
			t.Errorf("%s is encoded as %s, error %v; want %s", name, got, err, pinned[name])
		}
		decoded := reflect.New(reflect.TypeOf(value).Elem()).Interface()
		if err := json.Unmarshal([]byte(pinned[name]), decoded); err != nil || !reflect.DeepEqual(decoded, value) {
			t.Errorf("%s decodes as %+v, error %v", name, decoded, err)
		}
	}
	if got := otherProtocol(protocolVersion, fileProtocol); got != pinned["other-protocol"] {
		t.Errorf("another protocol is refused with %q", got)
	}
}
