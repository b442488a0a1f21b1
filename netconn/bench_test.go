package netconn_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/rpc"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/netconn"
)

// serverVariable makes a child process the server of a benchmark. It is a
// transport and a protocol, joined by a comma.
const serverVariable = "RINGFAB_BENCH_SERVER"

const largePage = 1 << 20

type dialFunc func(ctx context.Context, network, addr string) (net.Conn, error)

// Echo is a net/rpc service.
type Echo struct{}

func (Echo) Bytes(in []byte, out *[]byte) error {
	*out = in
	return nil
}

// serveBenchmark serves until its standard input closes.
func serveBenchmark(what string) {
	transport, protocol, _ := strings.Cut(what, ",")
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	if transport == "netconn" {
		inner := must(must(fabric.Open(fabric.Config{})).Listen("127.0.0.1:0", fabric.ListenConfig{}))
		listener = netconn.NewListener(inner, fabric.EndpointConfig{})
	}
	page := noise(largePage)
	if protocol == "http" {
		go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // the client would fail
			w.Header().Set("Content-Length", r.URL.RawQuery)
			must(w.Write(page[:must(strconv.Atoi(r.URL.RawQuery))]))
		}))
	} else if rpc.Register(Echo{}) == nil {
		go rpc.Accept(listener)
	}
	fmt.Println(listener.Addr())
	must(io.Copy(io.Discard, os.Stdin))
}

// eachTransport runs a benchmark over package net and over netconn, each against a process of its own.
func eachTransport(b *testing.B, protocol string, run func(b *testing.B, dial dialFunc, addr string)) {
	for _, transport := range []string{"net", "netconn"} {
		b.Run("over="+transport, func(b *testing.B) {
			server := exec.Command(must(os.Executable()))
			server.Env = append(os.Environ(), serverVariable+"="+transport+","+protocol)
			in, out := must(server.StdinPipe()), must(server.StdoutPipe())
			if err := server.Start(); err != nil {
				b.Fatal(err)
			}
			defer server.Wait() //nolint:errcheck // the client would fail
			defer in.Close()
			dial := new(net.Dialer).DialContext
			if transport == "netconn" {
				dial = dialer(b)
			}
			run(b, dial, strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n'))))
		})
	}
}

func BenchmarkHTTP(b *testing.B) {
	for _, size := range []int{64, largePage} {
		b.Run(fmt.Sprint("size=", size), func(b *testing.B) {
			eachTransport(b, "http", func(b *testing.B, dial dialFunc, addr string) {
				client, body := &http.Client{Transport: &http.Transport{DialContext: dial}}, make([]byte, size)
				defer client.CloseIdleConnections()
				for url := fmt.Sprint("http://", addr, "/?", size); b.Loop(); {
					response := must(client.Get(url)) //nolint:bodyclose // it is closed below
					must(io.ReadFull(response.Body, body))
					response.Body.Close()
				}
			})
		})
	}
}

func BenchmarkNetRPC(b *testing.B) {
	const callers = 16
	eachTransport(b, "rpc", func(b *testing.B, dial dialFunc, addr string) {
		client := rpc.NewClient(must(dial(b.Context(), "tcp", addr)))
		defer client.Close()
		var group sync.WaitGroup
		b.ResetTimer()
		for first := range callers {
			group.Go(func() {
				for i, request := first, make([]byte, 64); i < b.N; i += callers {
					if err := client.Call("Echo.Bytes", request, new([]byte)); err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		group.Wait()
		b.StopTimer()
	})
}
