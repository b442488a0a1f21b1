// Command release is one end of a netconn stream. scripts/test-release builds it
// against the last release too, so it must keep to that release's API.
//
//	release             serves one client, after printing its address
//	release ADDRESS     is that client
package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/netconn"
)

// streamSize is several times the default backlog, so that credit comes into play.
const streamSize = 20 << 20

// sizes are those of the writes, in turn: around the limits of a copy and of a message.
var sizes = []int{1, 100, 8 << 10, 8<<10 + 1, 32 << 10, 32<<10 + 1, 100, 3 << 20}

func main() {
	log.SetFlags(0)
	domain, err := fabric.Open(fabric.Config{})
	if err == nil && len(os.Args) > 1 {
		err = call(domain, os.Args[1])
	} else if err == nil {
		err = serve(domain)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// call ends its direction with CloseWrite, and reads the answer.
func call(domain *fabric.Domain, addr string) error {
	endpoint, err := domain.Dial(context.Background(), addr, fabric.EndpointConfig{})
	if err != nil {
		return err
	}
	conn := netconn.New(endpoint)
	defer conn.Close()
	return cmp.Or(write(conn, 1), conn.(interface{ CloseWrite() error }).CloseWrite(), expect(conn, 2))
}

// serve ends its direction with Close, and exits at once.
func serve(domain *fabric.Domain) error {
	listener, err := domain.Listen("127.0.0.1:0", fabric.ListenConfig{})
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	conn, err := netconn.NewListener(listener, fabric.EndpointConfig{}).Accept()
	if err != nil {
		return err
	}
	return cmp.Or(expect(conn, 1), write(conn, 2), conn.Close())
}

func stream(seed byte) []byte {
	p := make([]byte, streamSize)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p) // it never fails
	return p
}

func write(conn net.Conn, seed byte) error {
	for i, rest := 0, stream(seed); len(rest) > 0; i++ {
		n, err := conn.Write(rest[:min(sizes[i%len(sizes)], len(rest))])
		if err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

func expect(conn net.Conn, seed byte) error {
	got, err := io.ReadAll(conn)
	if err == nil && !bytes.Equal(got, stream(seed)) {
		err = fmt.Errorf("read %d bytes, which are not the %d written", len(got), streamSize)
	}
	return err
}
