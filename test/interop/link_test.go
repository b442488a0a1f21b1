//go:build linux

package interop

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"log"
	"net/netip"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

func TestMain(m *testing.M) {
	if os.Getenv(peerDirVariable) != "" { // in a test's namespace
		goleak.VerifyTestMain(m)
		return
	}
	dir, err := os.MkdirTemp("", "interop")
	if err == nil {
		err = os.Setenv(peerDirVariable, dir)
	}
	if err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		_ = os.RemoveAll(dir)
		os.Exit(code)
	}))
}

// ours is the ringfab side of a test.
type ours struct {
	t      *testing.T
	ctx    context.Context
	domain *fabric.Domain
	cq     *fabric.CQ
	eq     *fabric.EQ
}

func open(t *testing.T) *ours {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	domain := must(fabric.Open(fabric.Config{}))(t)
	t.Cleanup(func() { check(t, domain.Close()) })
	return &ours{t, ctx, domain, must(domain.NewCQ(fabric.CQConfig{}))(t), must(domain.NewEQ())(t)}
}

func (o *ours) endpointConfig(data []byte) fabric.EndpointConfig {
	return fabric.EndpointConfig{Queues: fabric.Queues{CQ: o.cq}, EQ: o.eq, Data: data}
}

// request has p dial us with private data, and returns the unanswered request.
func (o *ours) request(p *peer, data []byte) *fabric.Request {
	o.t.Helper()
	listener := must(o.domain.Listen(p.anyPort(), fabric.ListenConfig{}))(o.t)
	p.do("connect", listener.Addr(), private(data))
	return must(listener.NextRequest(o.ctx))(o.t)
}

func (o *ours) wantEvent(kind fabric.EventKind) fabric.Event {
	o.t.Helper()
	var events [1]fabric.Event
	must(o.eq.Wait(o.ctx, events[:]))(o.t)
	if events[0].Kind != kind {
		o.t.Fatalf("our event is %+v, want %v", events[0], kind)
	}
	return events[0]
}

func (o *ours) completion() op.Completion {
	o.t.Helper()
	var completions [1]op.Completion
	must(o.cq.Wait(o.ctx, completions[:]))(o.t)
	return completions[0]
}

// want returns our next completion, which must be this success.
func (o *ours) want(kind op.Kind, id uint64) op.Completion {
	o.t.Helper()
	c := o.completion()
	if c.Kind != kind || c.ID != id || c.Err != nil {
		o.t.Fatalf("our completion is %+v, want a successful %v with id %d", c, kind, id)
	}
	return c
}

func (o *ours) register(p []byte, access mr.Access) mr.Remote {
	o.t.Helper()
	return must(o.domain.Register(p, access))(o.t).Remote()
}

// transfers is what connected and connectionless endpoints have in common.
type transfers interface {
	PostSendMsg(msg.Send) error
	PostRecvMsg(msg.Recv) error
	PostWriteMsg(rma.Write) error
	PostReadMsg(rma.Read) error
	PostAtomic(rma.Atomic) error
	Flush(context.Context) error
}

// link is a ringfab endpoint and a libfabric endpoint that can reach each other.
type link struct {
	*ours
	transfers
	peer *peer
	us   address // as the peer knows us

	endpoint *fabric.Endpoint // nil if connectionless
	rdm      *fabric.RDM      // nil if connected
	them     op.Peer
}

// linker makes a link in one of the ways in which that can happen.
type linker func(*testing.T, libfabric, peerConfig) *link

func weDial(t *testing.T, lib libfabric, config peerConfig) *link {
	t.Helper()
	p, o := lib.start(t, config), open(t)
	endpoint := must(o.domain.PostDial(p.listen(), o.endpointConfig(nil)))(t)
	p.wantEvent("request", nil)
	p.do("accept")
	return connected(o, endpoint, p)
}

func theyDial(t *testing.T, lib libfabric, config peerConfig) *link {
	t.Helper()
	p, o := lib.start(t, config), open(t)
	return connected(o, must(o.request(p, nil).PostAccept(o.domain, o.endpointConfig(nil)))(t), p)
}

func connected(o *ours, endpoint *fabric.Endpoint, p *peer) *link {
	o.t.Helper()
	o.wantEvent(fabric.EventConnected)
	p.wantEvent("connected", nil)
	return &link{ours: o, transfers: endpoint, peer: p, endpoint: endpoint, them: endpoint.Peer()}
}

// inBothRoles runs test with each release as the server and as the client.
func inBothRoles(t *testing.T, test func(*testing.T, libfabric, linker)) {
	onEachRelease(t, func(t *testing.T, lib libfabric) {
		t.Run("we dial", func(t *testing.T) { test(t, lib, weDial) })
		t.Run("they dial", func(t *testing.T) { test(t, lib, theyDial) })
	})
}

// towards is a connectionless endpoint with its destination filled in.
type towards struct {
	*fabric.RDM
	to op.Peer
}

func (r towards) PostSendMsg(m msg.Send) error    { return r.RDM.PostSendMsg(r.to, m) }
func (r towards) PostWriteMsg(w rma.Write) error  { return r.RDM.PostWriteMsg(r.to, w) }
func (r towards) PostReadMsg(m rma.Read) error    { return r.RDM.PostReadMsg(r.to, m) }
func (r towards) PostAtomic(a rma.Atomic) error   { return r.RDM.PostAtomic(r.to, a) }
func (r towards) Flush(ctx context.Context) error { return r.RDM.Flush(ctx, r.to) }

// introduce returns connectionless endpoints that know each other, with no connection yet.
func introduce(t *testing.T, lib libfabric, config peerConfig) *link {
	t.Helper()
	config.rdm = true
	l := &link{peer: lib.start(t, config), ours: open(t)}
	l.rdm = must(l.domain.OpenRDM(l.peer.anyPort(), fabric.RDMConfig{Queues: fabric.Queues{CQ: l.cq}, RendezvousFrom: config.rendezvousFrom}))(t)
	l.meet(l.peer.listen())
	return l
}

func (l *link) meet(peer netip.AddrPort) {
	l.t.Helper()
	l.them = must(l.rdm.Insert(peer))(l.t)
	l.us = address(l.peer.do("insert", l.rdm.Addr()))
	l.transfers = towards{l.rdm, l.them}
}

// inBothDirections runs test on each release's connectionless endpoints, with each side sending first.
func inBothDirections(t *testing.T, test func(*testing.T, libfabric, linker)) {
	onEachRDM(t, func(t *testing.T, lib libfabric) { eachSideFirst(t, lib, test) })
}

// withRendezvous is inBothDirections for the releases that have that.
func withRendezvous(t *testing.T, test func(*testing.T, libfabric, linker)) {
	onRelease2(t, func(t *testing.T, lib libfabric) { eachSideFirst(t, lib, test) })
}

func eachSideFirst(t *testing.T, lib libfabric, test func(*testing.T, libfabric, linker)) {
	for name, first := range map[string]func(*link, []byte){"we dial": (*link).sendToPeer, "they dial": (*link).receiveFromPeer} {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // 1.17 sleeps as it starts
			test(t, lib, func(t *testing.T, lib libfabric, config peerConfig) *link {
				l := introduce(t, lib, config)
				first(l, pattern(8))
				return l
			})
		})
	}
}

// sendToPeer checks that one message of ours arrives. Its ack proves that the
// peer has also handled all that came before it.
func (l *link) sendToPeer(payload []byte) {
	l.t.Helper()
	into := l.peer.empty(len(payload) + 1)
	l.peer.do("recv", id(100), into)
	check(l.t, l.PostSendMsg(msg.Send{Bufs: [][]byte{payload}, ID: 101, Level: op.Delivered}))
	l.want(op.Send, 101)
	sameBytes(l.t, into.bytes[:l.peer.want("recv", 100).len], payload)
}

// receiveFromPeer is the mirror image of sendToPeer.
func (l *link) receiveFromPeer(payload []byte) {
	l.t.Helper()
	into := make([]byte, len(payload)+1)
	check(l.t, l.PostRecvMsg(msg.Recv{Bufs: [][]byte{into}, ID: 102}))
	l.peer.do("send", id(103), l.us, l.peer.holding(payload), "delivery")
	c := l.want(op.Recv, 102)
	l.peer.want("send", 103)
	sameBytes(l.t, into[:c.Len], payload)
	same(l.t, "the sender", c.Peer, l.them)
}

// pattern returns n bytes with no period, so that a misplaced range shows.
//
//go:norace
func pattern(n int) []byte {
	state := uint64(n)
	p := make([]byte, (n+7)&^7)
	for i := 0; i < n; i += 8 { // SplitMix64
		state += 0x9e3779b97f4a7c15
		x := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		binary.LittleEndian.PutUint64(p[i:], x^x>>31)
	}
	return p[:n:n]
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must takes the results of a call whole, hence t in a second call.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: %v, want %v", what, err, want)
	}
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func sameBytes(t *testing.T, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes, %.16x..., want %d bytes, %.16x...", len(got), got, len(want), want)
	}
}
