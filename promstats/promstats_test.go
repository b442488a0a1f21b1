//go:build linux

package promstats_test

import (
	"io"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/promstats"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestScrape(t *testing.T) {
	registry, domains := prometheus.NewPedanticRegistry(), map[string]*fabric.Domain{}
	for _, name := range []string{"client", "server"} {
		domains[name] = must(fabric.Open(fabric.Config{}))
		defer domains[name].Close()
		prometheus.WrapRegistererWith(prometheus.Labels{"domain": name}, registry).MustRegister(promstats.NewCollector(domains[name]))
	}
	web := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer web.Close()
	scrape := func() string {
		response, err := web.Client().Get(web.URL)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return string(must(io.ReadAll(response.Body)))
	}
	before := scrape()

	server := must(domains["server"].OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
	must(domains["server"].Register(make([]byte, 100), mr.RemoteRead))
	for i := range 20 {
		client := must(domains["client"].OpenRDM("127.0.0.1:0", fabric.RDMConfig{}))
		to := must(client.Insert(server.Addr()))
		if err := client.SendMsg(t.Context(), to, msg.Send{Bufs: [][]byte{[]byte("hello")}, Level: op.Delivered}); err != nil {
			t.Fatal(err)
		}
		if i == 0 && (client.Read(t.Context(), to, make([]byte, 1), mr.Remote{Len: 1}) == nil || client.Shutdown(t.Context()) != nil) {
			t.Fatal("a bad key has worked, or a shutdown has not")
		}
	}
	after := scrape()
	for _, want := range []string{
		`ringfab_operations_total{domain="client",op="send"} 20`,
		`ringfab_payload_bytes_total{direction="sent",domain="client"} 100`,
		`ringfab_operation_errors_total{cause="access",domain="client"} 1`,
		`ringfab_connections{domain="client"} 19`,
		`ringfab_connections_made_total{domain="server",how="accepted"} 20`,
		`ringfab_connections_ended_total{cause="shutdown",domain="client"} 1`,
		`ringfab_held_messages{domain="server"} 20`,
		`ringfab_region_bytes{domain="server"} 100`,
	} {
		if !strings.Contains(after, want+"\n") {
			t.Errorf("the scrape lacks %s", want)
		}
	}
	if strings.Count(after, "\n") != strings.Count(before, "\n") {
		t.Errorf("the number of series has changed with the peers:\n%s", after)
	}
	if problems := must(promlint.New(strings.NewReader(after)).Lint()); len(problems) > 0 {
		t.Errorf("Prometheus's linter finds %v", problems)
	}
}
