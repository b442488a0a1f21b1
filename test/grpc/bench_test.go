package grpc_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/rpc"
)

// gRPC runs over plain TCP, and is tuned: it has no protobuf to encode, reuses its buffers and
// goroutines, and has windows that never stall. Package rpc has its default settings.

const (
	serverMarker = "RINGFAB_BENCH_SERVER"
	largest      = 1 << 20
	window       = 64 << 20
	ioBuffer     = 256 << 10
	turn         = 100 * time.Millisecond
)

// bytesCodec sends a *[]byte as it is, and receives into one's capacity.
type bytesCodec struct{}

func (bytesCodec) Name() string { return "bytes" }

func (bytesCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(*v.(*[]byte))}, nil
}

func (bytesCodec) Unmarshal(data mem.BufferSlice, v any) error {
	p := v.(*[]byte)
	*p = slices.Grow((*p)[:0], data.Len())[:data.Len()]
	data.CopyTo(*p)
	return nil
}

// serveBoth is the server's process, which ends with its input. A request starts with the size of its reply.
func serveBoth() {
	replies := payload(largest).Body
	replyTo := func(request []byte) []byte { return replies[:binary.BigEndian.Uint32(request)] }

	theirs := grpc.NewServer(grpc.ForceServerCodecV2(bytesCodec{}), grpc.NumStreamWorkers(uint32(runtime.GOMAXPROCS(0))),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window), grpc.ReadBufferSize(ioBuffer), grpc.WriteBufferSize(ioBuffer))
	requests := sync.Pool{New: func() any { return new([]byte) }}
	theirs.RegisterService(&grpc.ServiceDesc{ServiceName: "bench", Methods: []grpc.MethodDesc{{
		MethodName: "call",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			request := requests.Get().(*[]byte)
			defer requests.Put(request)
			if err := decode(request); err != nil {
				return nil, err
			}
			return new(replyTo(*request)), nil
		},
	}}}, nil)
	socket := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { panic(theirs.Serve(socket)) }()

	ours := must(rpc.NewServer(rpc.ServerConfig{Handlers: map[string]rpc.Handler{
		"call": func(_ context.Context, r *rpc.Request) ([]byte, error) { return replyTo(r.Body), nil },
	}}))
	listener := must(must(fabric.Open(fabric.Config{})).Listen("127.0.0.1:0", fabric.ListenConfig{}))
	go func() { panic(ours.Serve(context.Background(), listener)) }()

	fmt.Println(socket.Addr(), listener.Addr())
	must(io.Copy(io.Discard, os.Stdin))
}

type callFunc func(ctx context.Context, request, reply []byte) ([]byte, error)

// startBoth returns a client of each kind, with one connection to a server in another process.
func startBoth(tb testing.TB) (theirs, ours callFunc) {
	server := exec.Command(must(os.Executable()))
	server.Env, server.Stderr = append(os.Environ(), serverMarker+"=1"), os.Stderr
	input, output := must(server.StdinPipe()), must(server.StdoutPipe())
	if err := server.Start(); err != nil {
		tb.Fatal(err)
	}
	var theirAddr, ourAddr string
	must(fmt.Fscan(output, &theirAddr, &ourAddr))
	conn := must(grpc.NewClient("passthrough:///"+theirAddr, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(bytesCodec{})), grpc.WithNoProxy(), grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window), grpc.WithReadBufferSize(ioBuffer), grpc.WithWriteBufferSize(ioBuffer)))
	domain := must(fabric.Open(fabric.Config{}))
	client := must(rpc.NewClient(domain, ourAddr, rpc.ClientConfig{}))
	tb.Cleanup(func() {
		for _, c := range []io.Closer{conn, client, domain, input} {
			c.Close()
		}
		if err := server.Wait(); err != nil {
			tb.Error(err)
		}
	})
	theirs = func(ctx context.Context, request, reply []byte) ([]byte, error) {
		err := conn.Invoke(ctx, "/bench/call", &request, &reply)
		return reply, err
	}
	return theirs, func(ctx context.Context, request, reply []byte) ([]byte, error) {
		return client.Call(ctx, "call", request, reply)
	}
}

type workload struct {
	name                    string
	callers, request, reply int
}

var workloads = []workload{
	{"unary", 1, 64, 4 << 10}, {"unary", 16, 64, 4 << 10}, {"unary", 256, 64, 4 << 10},
	{"1 MiB replies", 1, 64, largest}, {"1 MiB replies", 16, 64, largest},
	{"1 MiB requests", 1, largest, 64}, {"1 MiB requests", 16, largest, 64},
}

// rate returns the calls per second of one turn. Each has a deadline.
func (w workload) rate(tb testing.TB, call callFunc, requests, replies []byte, length time.Duration) float64 {
	var calls atomic.Int64
	var over atomic.Bool
	var callers sync.WaitGroup
	began := time.Now()
	time.AfterFunc(length, func() { over.Store(true) })
	for i := range w.callers {
		callers.Go(func() {
			request, room := requests[i*w.request:][:w.request], replies[i*w.reply:][:w.reply]
			binary.BigEndian.PutUint32(request, uint32(w.reply))
			for more := true; more; more = !over.Load() {
				ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
				reply, err := call(ctx, request, room)
				if cancel(); err != nil || len(reply) != w.reply {
					tb.Errorf("got %d bytes: %v", len(reply), err)
					return
				}
				calls.Add(1)
			}
		})
	}
	callers.Wait()
	return float64(calls.Load()) / time.Since(began).Seconds()
}

func (w workload) buffers() (requests, replies []byte) {
	return payload(w.callers * w.request).Body, payload(w.callers * w.reply).Body
}

// BenchmarkAgainstGRPC has the two take turns. An iteration is a turn of each, so use -benchtime=21x. It reports medians.
func BenchmarkAgainstGRPC(b *testing.B) {
	theirs, ours := startBoth(b)
	for _, w := range workloads {
		b.Run(fmt.Sprintf("%s/%d callers", w.name, w.callers), func(b *testing.B) {
			requests, replies := w.buffers()
			measure := func(call callFunc) float64 {
				w.rate(b, call, requests, replies, turn/4) // to warm up
				return w.rate(b, call, requests, replies, turn)
			}
			figures := map[string][]float64{}
			for b.Loop() {
				grpcRate, rpcRate := measure(theirs), measure(ours)
				for unit, figure := range map[string]float64{"grpc-calls/s": grpcRate, "rpc-calls/s": rpcRate, "lead": rpcRate / grpcRate} {
					figures[unit] = append(figures[unit], figure)
				}
			}
			for unit, all := range figures {
				slices.Sort(all)
				b.ReportMetric(all[len(all)/2], unit)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func TestTheBenchmarksCallsSucceed(t *testing.T) {
	theirs, ours := startBoth(t)
	for _, w := range workloads {
		w.callers = min(w.callers, 2)
		requests, replies := w.buffers()
		if w.rate(t, theirs, requests, replies, 0) == 0 || w.rate(t, ours, requests, replies, 0) == 0 {
			t.Errorf("%+v has made no call", w)
		}
	}
}
