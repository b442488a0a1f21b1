package plan

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ringfab/ringfab/bench/internal/parse"
)

func TestDefaultsAreValidAndSurviveJSON(t *testing.T) {
	for _, test := range Tests() {
		for _, conns := range []int{0, 10_000} {
			want := Plan{Test: test, Size: test.DefaultSize, Conns: conns}.WithDefaults()
			if err := want.Check(); err != nil {
				t.Errorf("%v on %d connections: %v", want, conns, err)
			}
			text, err := json.Marshal(want)
			if err != nil {
				t.Fatal(err)
			}
			var got Plan
			if err := json.Unmarshal(text, &got); err != nil || got != want {
				t.Errorf("%s reads back as %+v, %v", text, got, err)
			}
		}
	}
}

func TestCheckNamesTheSetting(t *testing.T) {
	for text, want := range map[string]string{
		`{}`:                          "no test",
		`{"test":"rpc","wait":"nap"}`: `--wait "nap"`,
		`{"test":"rpc","size":-1}`:    `--size "-1"`,
		`{"test":"rpc","window":-1}`:  `--window "-1"`,
		`{"test":"rpc","window":10000,"conns":10000}`:      "in flight",
		`{"test":"rpc","both":true}`:                       "--both",
		`{"test":"atomic-lat","size":16}`:                  "4 or 8",
		`{"test":"send-bw","endpoint":"rdm","conns":2000}`: "at most 1024",
		`{"test":"send-bw","engine":"net","idle":1}`:       `--engine "net"`,
		`{"test":"send-lat","beside":-1}`:                  `--beside "-1"`,
		`{"test":"send-bw","size":65536,"rails":9}`:        `--rails "9"`,
		`{"test":"send-bw","domains":65}`:                  `--domains "65" is not from 1 to 64`,
		`{"test":"rpc","window":10000,"domains":60}`:       `--domains "60" times`,
		`{"test":"read-bw","file":true,"domains":2}`:       "no --domains",

		`{"test":"read-bw","size":512,"direct":true}`:                              "--direct needs --file",
		`{"test":"write-bw","size":512,"level":"durable"}`:                         "--level durable needs --file",
		`{"test":"send-bw","size":512,"file":true}`:                                `not "send-bw"`,
		`{"test":"read-bw","size":512,"file":true,"both":true}`:                    "--both",
		`{"test":"read-bw","file":true}`:                                           "at least 1 byte",
		`{"test":"read-lat","file":true,"beside":512,"level":"durable"}`:           "never changes",
		`{"test":"write-bw","size":512,"file":true,"level":"local"}`:               `--level "local"`,
		`{"test":"write-bw","size":512,"file":true,"cold":true}`:                   "--cold",
		`{"test":"write-bw","size":100,"file":true,"direct":true}`:                 "multiple of 512",
		`{"test":"rpc","file":true,"direct":true,"beside":100,"engine":"net"}`:     `--beside "100 B"`,
		`{"test":"read-bw","size":512,"file":true,"blocking":true,"engine":"net"}`: "--blocking",
	} {
		var p Plan
		if err := json.Unmarshal([]byte(text), &p); err != nil {
			t.Fatal(err)
		}
		if err := p.WithDefaults().Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
}

func TestMemoryOfTheLargestPlanDoesNotOverflow(t *testing.T) {
	p := Plan{Size: parse.MaxSize, Conns: maxConns, Window: maxInFlight / maxConns, Verify: true}
	if got := p.Memory(); got < 2*parse.MaxSize*maxInFlight {
		t.Errorf("Memory() = %d", got)
	}
}
