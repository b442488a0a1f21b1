package fabric_test

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
)

// relay stands for a middlebox. To its clients it is another address of its target, as a
// service's is, and to its target they all come from one address, as through a NAT.
type relay struct {
	addr netip.AddrPort

	mu      sync.Mutex
	clients []*net.TCPConn
	all     []net.Conn
}

func newRelay(t testing.TB, target netip.AddrPort, source string) *relay {
	ln, addr := rawListen(t)
	r, dialer := &relay{addr: addr}, net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	var accepting, copying sync.WaitGroup
	pipe := func(to, from *net.TCPConn) {
		_, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}) // not spliced: its pipes look like leaks
		if !errors.Is(err, net.ErrClosed) {
			_ = to.CloseWrite()
		}
	}
	accepting.Go(func() {
		for client, err := ln.AcceptTCP(); err == nil; client, err = ln.AcceptTCP() {
			server, err := dialer.Dial("tcp", target.String())
			if err != nil {
				client.Close()
				continue
			}
			r.mu.Lock()
			r.clients, r.all = append(r.clients, client), append(r.all, client, server)
			r.mu.Unlock()
			copying.Go(func() { pipe(server.(*net.TCPConn), client) })
			copying.Go(func() { pipe(client, server.(*net.TCPConn)) })
		}
	})
	t.Cleanup(func() {
		ln.Close()
		accepting.Wait()
		for _, c := range r.all {
			c.Close()
		}
		copying.Wait()
	})
	return r
}

// forget resets its clients, and tells its target nothing.
func (r *relay) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		_ = c.SetLinger(0)
		c.Close()
	}
}
