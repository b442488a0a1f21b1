package fabric_test

import (
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// BenchmarkVector writes 256 floats and adds them, in short turns, and reports how many times as long adding takes.
func BenchmarkVector(b *testing.B) {
	b.Run("float32", func(b *testing.B) { benchmarkVector(b, make([]float32, 256), nil, 1) })
	b.Run("float64", func(b *testing.B) { benchmarkVector(b, make([]float64, 256), nil, 1) })
	b.Run("float64-fetch", func(b *testing.B) { benchmarkVector(b, make([]float64, 256), make([]float64, 256), 1) })
	b.Run("float64-32-in-flight", func(b *testing.B) { benchmarkVector(b, make([]float64, 256), nil, 32) })
}

func benchmarkVector[T float32 | float64](b *testing.B, floats []T, results any, inFlight int) {
	const turn = 128
	ctx, done := bounded(b), make([]op.Completion, inFlight)
	client, server := newPair(b, fabric.Config{})
	remote := must(server.Register(mr.Bytes(make([]T, len(floats))), anyAccess)).Remote()
	timed := func(post func() error) time.Duration {
		began := time.Now()
		for range turn / inFlight {
			for range inFlight {
				check(b, post())
			}
			for left := inFlight; left > 0; {
				left -= must(client.cq.Wait(ctx, done))
			}
			check(b, done[0].Err)
		}
		return time.Since(began)
	}
	var writing, adding time.Duration
	for b.Loop() {
		writing += timed(func() error { return client.PostWrite(mr.Bytes(floats), remote, 0) })
		adding += timed(func() error {
			return client.PostAtomic(rma.Atomic{Op: rma.Add, Remote: remote, Operands: floats, Results: results})
		})
	}
	b.ReportMetric(float64(adding.Nanoseconds())/float64(b.N*turn), "ns/op")
	b.ReportMetric(adding.Seconds()/writing.Seconds(), "add/write")
}
