package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/promstats"
	"github.com/ringfab/ringfab/rpc"
)

// serveMetrics exports the domain's figures, and those of the middleware that it returns.
func serveMetrics(addr string, domain *fabric.Domain) (measure func(rpc.Handler) rpc.Handler, stop func(), err error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, nil, err
	}
	fmt.Println("metrics on", listener.Addr())
	calls := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "blockserver_call_seconds", Help: "How long handlers have taken.", Buckets: prometheus.ExponentialBuckets(50e-6, 4, 9),
	}, []string{"method", "client", "ok"})
	registry := prometheus.NewRegistry()
	registry.MustRegister(calls, promstats.NewCollector(domain))
	server := &http.Server{Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), ReadHeaderTimeout: patience}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	return func(next rpc.Handler) rpc.Handler {
		return func(ctx context.Context, r *rpc.Request) ([]byte, error) {
			began := time.Now()
			reply, err := next(ctx, r)
			client := r.TLS.PeerCertificates[0].Subject.CommonName
			calls.WithLabelValues(r.Method, client, strconv.FormatBool(err == nil)).Observe(time.Since(began).Seconds())
			return reply, err
		}
	}, func() { server.Close() }, nil
}
