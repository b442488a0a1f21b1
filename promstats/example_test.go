package promstats_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/promstats"
)

func ExampleNewCollector() {
	domain, err := fabric.Open(fabric.Config{})
	if err != nil {
		panic(err)
	}
	defer domain.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(promstats.NewCollector(domain))
	metrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) // serve this under /metrics

	page := httptest.NewRecorder()
	metrics.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "ringfab_connections ") {
			fmt.Print(line)
		}
	}
	// Output: ringfab_connections 0
}
