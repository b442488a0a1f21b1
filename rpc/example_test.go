package rpc_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/rpc"
)

// start runs a server and a client of it. Real programs have them in two processes.
func start(handlers map[string]rpc.Handler) (client *rpc.Client, stop func()) {
	domain, err := fabric.Open(fabric.Config{})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := domain.Listen("127.0.0.1:0", fabric.ListenConfig{})
	if err != nil {
		log.Fatal(err)
	}
	server, err := rpc.NewServer(rpc.ServerConfig{Handlers: handlers})
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if err := server.Serve(context.Background(), listener); err != nil {
			log.Fatal(err)
		}
	}()
	if client, err = rpc.NewClient(domain, listener.Addr().String(), rpc.ClientConfig{}); err != nil {
		log.Fatal(err)
	}
	return client, func() {
		client.Close()
		if err := server.Shutdown(context.Background()); err != nil {
			log.Print(err)
		}
		domain.Close()
	}
}

func Example() {
	client, stop := start(map[string]rpc.Handler{
		"shout": func(_ context.Context, r *rpc.Request) ([]byte, error) { return bytes.ToUpper(r.Body), nil },
	})
	defer stop()

	reply, err := client.Call(context.Background(), "shout", []byte("hello"), nil)
	fmt.Println(string(reply), err)
	// Output: HELLO <nil>
}

func ExampleLend() {
	client, stop := start(map[string]rpc.Handler{
		"fill": func(ctx context.Context, r *rpc.Request) ([]byte, error) {
			return nil, r.Loan(0).Push(ctx, []byte("bulk"))
		},
	})
	defer stop()

	block := make([]byte, 4)
	_, err := client.Call(context.Background(), "fill", nil, nil, rpc.Lend(block, mr.RemoteWrite))
	fmt.Println(string(block), err)
	// Output: bulk <nil>
}

func ExampleMethod() {
	type pair struct{ A, B int }
	add := rpc.Method[pair, int]{Name: "add"}
	client, stop := start(map[string]rpc.Handler{
		add.Name: add.Handler(func(_ context.Context, _ *rpc.Request, in *pair) (*int, error) { return new(in.A + in.B), nil }),
	})
	defer stop()

	sum, err := add.Call(context.Background(), client, &pair{2, 3})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(*sum)
	// Output: 5
}
