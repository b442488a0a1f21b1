package fabric_test

import (
	"context"
	"testing"
	"time"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/rma"
)

// BenchmarkVector writes 256 floats and adds them, in short turns, and reports how many times as long adding takes.
func BenchmarkVector(b *testing.B) {
	b.Run("float32", func(b *testing.B) { benchmarkVector(b, make([]float32, 256), nil) })
	b.Run("float64", func(b *testing.B) { benchmarkVector(b, make([]float64, 256), nil) })
	b.Run("float64-fetch", func(b *testing.B) { benchmarkVector(b, make([]float64, 256), make([]float64, 256)) })
}

func benchmarkVector[T float32 | float64](b *testing.B, floats []T, results any) {
	const turn = 100
	ctx := context.Background()
	client, server := newPair(b, fabric.Config{})
	remote := must(server.Register(mr.Bytes(make([]T, len(floats))), anyAccess)).Remote()
	var writing, adding time.Duration
	for b.Loop() {
		began := time.Now()
		for range turn {
			check(b, client.Write(ctx, mr.Bytes(floats), remote))
		}
		written := time.Now()
		for range turn {
			must(client.Atomic(ctx, rma.Atomic{Op: rma.Add, Remote: remote, Operands: floats, Results: results}))
		}
		writing, adding = writing+written.Sub(began), adding+time.Since(written)
	}
	b.ReportMetric(float64(adding.Nanoseconds())/float64(b.N*turn), "ns/op")
	b.ReportMetric(adding.Seconds()/writing.Seconds(), "add/write")
}
