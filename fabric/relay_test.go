package fabric_test

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
)

// relay stands for a middlebox. To its clients it is another address of its target, as a
// service's is, and to its target they all come from one address, as through a NAT.
type relay struct {
	addr    netip.AddrPort
	carried atomic.Int64

	mu        sync.Mutex
	target    netip.AddrPort
	flows     []*relayFlow // in the order that they came
	newEditor func(flow int, fromClient bool) editor
}

// editor returns what is passed on in place of a TLS record.
type editor func(record []byte) []byte

// relayFlow is one client's connection.
type relayFlow struct {
	client, server *net.TCPConn
	stalled        sync.RWMutex
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func newRelay(t testing.TB, target netip.AddrPort, source string) *relay {
	ln, addr := rawListen(t)
	r, dialer := &relay{addr: addr, target: target}, net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for client, err := ln.AcceptTCP(); err == nil; client, err = ln.AcceptTCP() {
			r.mu.Lock()
			if server, err := dialer.Dial("tcp", r.target.String()); err != nil {
				client.Close()
			} else {
				f := &relayFlow{client: client, server: server.(*net.TCPConn)}
				var forth, back editor
				if r.newEditor != nil {
					forth, back = r.newEditor(len(r.flows), true), r.newEditor(len(r.flows), false)
				}
				r.flows = append(r.flows, f)
				copying.Go(func() { r.pipe(f, f.server, f.client, forth) })
				copying.Go(func() { r.pipe(f, f.client, f.server, back) })
			}
			r.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		ln.Close()
		accepting.Wait()
		for _, f := range r.flows {
			f.client.Close()
			f.server.Close()
		}
		copying.Wait()
	})
	return r
}

func (r *relay) pipe(f *relayFlow, to, from *net.TCPConn, edit editor) {
	pass := writerFunc(func(p []byte) (int, error) {
		f.stalled.RLock()
		r.carried.Add(int64(len(p)))
		f.stalled.RUnlock()
		return to.Write(p)
	})
	var err error
	if edit == nil {
		_, err = io.Copy(pass, struct{ io.Reader }{from}) // not spliced: its pipes look like leaks
	} else {
		err = copyRecords(pass, from, edit)
	}
	if !errors.Is(err, net.ErrClosed) {
		_ = to.CloseWrite()
	}
}

// copyRecords goes on reading after a write has failed, so that the sender is not stalled.
func copyRecords(to io.Writer, from io.Reader, edit editor) error {
	for {
		record := make([]byte, 5)
		if _, err := io.ReadFull(from, record); err != nil {
			return err
		}
		record = append(record, make([]byte, binary.BigEndian.Uint16(record[3:]))...)
		if _, err := io.ReadFull(from, record[5:]); err != nil {
			return err
		}
		_, _ = to.Write(edit(record))
	}
}

// edit has the TLS records of later flows go through an editor for each direction.
func (r *relay) edit(newEditor func(flow int, fromClient bool) editor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.newEditor = newEditor
}

func (r *relay) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.flows)
}

func (r *relay) flow(i int) *relayFlow {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.flows[i]
}

func (r *relay) source(i int) netip.Addr {
	return netip.MustParseAddrPort(r.flow(i).client.RemoteAddr().String()).Addr()
}

// redirect sends later clients elsewhere, as a load balancer may.
func (r *relay) redirect(target netip.AddrPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = target
}

// stall holds one flow's bytes back.
func (r *relay) stall(i int) (resume func()) {
	f := r.flow(i)
	f.stalled.Lock()
	return sync.OnceFunc(f.stalled.Unlock)
}

// reset resets one client, and tells its target nothing.
func (r *relay) reset(i int) {
	c := r.flow(i).client
	_ = c.SetLinger(0)
	c.Close()
}

// forget resets them all.
func (r *relay) forget() {
	for i := range r.count() {
		r.reset(i)
	}
}
