package fabric_test

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

// This file has the jobs of BenchmarkCost whose items are peers.

const (
	crowdBatch        = 200 // one message carries at most 253 descriptors
	crowdSocketBuffer = 4 << 10
)

func skipUnlessDescriptors(t testing.TB, n int) {
	var limit unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if needed := uint64(n + 2*crowdBatch); limit.Cur < needed {
		t.Skipf("needs %d descriptors, and ulimit -n is %d", needed, limit.Cur)
	}
}

// rawCrowd is many raw peers that never read. Their sockets lie in unread
// SCM_RIGHTS messages, so that a connection takes one descriptor and not two.
// Their domain is driven by hand, so that none of the work is done before it is timed.
type rawCrowd struct {
	*end
	t         testing.TB
	ctx       context.Context
	endpoints []*fabric.Endpoint
	connected int
	holder    int
	reset     func() // every connection
}

func newRawCrowd(t testing.TB, n, cqSize int) *rawCrowd {
	skipUnlessDescriptors(t, n)
	c := &rawCrowd{end: sizedEnd(t, fabric.Config{ManualProgress: true}, cqSize), t: t, ctx: bounded(t)}
	c.config.EQ, c.config.Conn.SendBuffer = nil, crowdSocketBuffer
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
	c.holder, c.reset = pair[0], sync.OnceFunc(func() {
		unix.Close(pair[0])
		unix.Close(pair[1])
	})
	t.Cleanup(c.reset)
	return c
}

// dial connects n peers. Each is passed to greet, and then writes frames.
func (c *rawCrowd) dial(addr netip.AddrPort, n int, greet func(*rawPeer), frames []byte) {
	dialer := net.Dialer{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			check(c.t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, crowdSocketBuffer))
		})
	}}
	for ; n > 0; n -= crowdBatch {
		peers := make([]*rawPeer, min(crowdBatch, n))
		for i := range peers {
			peers[i] = newRawPeer(c.t, must(dialer.DialContext(c.ctx, "tcp", addr.String())))
			greet(peers[i])
		}
		c.connected += len(peers)
		c.driveUntil("the peers are connected", func(s fabric.Stats) bool { return s.Connections == c.connected })
		for _, p := range peers {
			p.write(frames)
		}
		c.hold(peers)
	}
}

func (c *rawCrowd) hold(peers []*rawPeer) {
	var fds []int
	for _, p := range peers {
		check(c.t, p.conn.SetLinger(0))
		check(c.t, must(p.conn.SyscallConn()).Control(func(fd uintptr) { fds = append(fds, int(fd)) }))
	}
	check(c.t, unix.Sendmsg(c.holder, []byte{0}, unix.UnixRights(fds...), nil, 0))
	for _, p := range peers {
		p.hangUp()
	}
}

// accept is dial that gives each peer an endpoint.
func (c *rawCrowd) accept(n int, frames []byte) {
	ln := must(c.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))
	defer ln.Close()
	c.dial(ln.Addr(), n, func(p *rawPeer) {
		p.write(rawRequest(rawExtended))
		c.endpoints = append(c.endpoints, must(ln.Accept(c.ctx, c.config)))
	}, frames)
}

func (c *rawCrowd) driveUntil(what string, happened func(fabric.Stats) bool) {
	eventually(c.t, what, func() bool {
		for range 64 { // eventually sleeps far longer than a pass takes
			c.domain.Progress()
		}
		return happened(c.domain.Stats())
	})
}

// awaitResets reads the completions of n receives whose peers have gone.
func (c *rawCrowd) awaitResets(n int) {
	var done [64]op.Completion
	for n > 0 {
		got := must(c.cq.Wait(c.ctx, done[:]))
		wantPeerGone(c.t, done[got-1].Err)
		n -= got
	}
}

// takeOne is a turn of an event loop: an entry, and then a pass that lets a paused peer on.
func (c *rawCrowd) takeOne() {
	var done [1]op.Completion
	if _, err := c.cq.Wait(c.ctx, done[:]); err != nil || done[0].Err != nil {
		c.t.Fatalf("got errors %v and %v, want a good completion", err, done[0].Err)
	}
	c.domain.Progress()
}

// costDomainStats asks as often as there are endpoints.
func costDomainStats(t testing.TB, n int) func() {
	c := newRawCrowd(t, n, n)
	c.accept(n, nil)
	return func() {
		for range n {
			if got := c.domain.Stats().Connections; got != n {
				t.Fatalf("%d connections, want %d", got, n)
			}
		}
	}
}

func costEndSharing(t testing.TB, n int) func() {
	c := newRawCrowd(t, n, 2*n)
	queue := must(c.domain.NewRecvQueue(fabric.RecvQueueConfig{CQ: c.cq, Depth: 2 * n}))
	c.config.RecvQueue, c.config.RecvDepth = queue, 0
	c.accept(n, nil)
	buf := make([]byte, 8)
	for id, e := range c.endpoints {
		check(t, queue.PostRecv(buf, uint64(id)))
		check(t, e.PostRecv(buf, uint64(id)))
	}
	c.reset()
	return func() { c.awaitResets(n) }
}

func costEndRDMPeers(t testing.TB, n int) func() {
	c := newRawCrowd(t, n, n)
	rdm := must(c.domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Queues: c.config.Queues}))
	var addrs []netip.AddrPort
	c.dial(rdm.Addr(), n, func(p *rawPeer) {
		addr := netip.MustParseAddrPort(p.conn.LocalAddr().String())
		addrs = append(addrs, addr)
		p.write((&wire.Control{Type: wire.Request, Data: wire.Greeting{Port: addr.Port(), PID: 1}.Encode()}).Append(nil))
	}, nil)
	bufs := [][]byte{make([]byte, 8)}
	for id, addr := range addrs {
		check(t, rdm.PostRecvMsg(msg.Recv{Bufs: bufs, ID: uint64(id), From: must(rdm.Insert(addr))}))
	}
	c.reset()
	return func() { c.awaitResets(n) }
}

// rdmWithIdlePeers returns one whose peers have state, but no connection.
func rdmWithIdlePeers(t testing.TB, n int) *fabric.RDM {
	e := newEnd(t, fabric.Config{})
	rdm := must(e.domain.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Queues: e.config.Queues}))
	for i := range n {
		host := netip.AddrFrom4([4]byte{127, 1, byte(i >> 8), byte(i)})
		rdm.SendSpace(must(rdm.Insert(netip.AddrPortFrom(host, rdm.Addr().Port()))))
	}
	return rdm
}

// costRDMCancel cancels too late, as a timeout does that loses the race with its reply.
func costRDMCancel(t testing.TB, n int) func() {
	rdm := rdmWithIdlePeers(t, n)
	return func() {
		for id := range uint64(n) {
			if rdm.Cancel(id) {
				t.Fatalf("cancelled %d, which was never posted", id)
			}
		}
	}
}

// costRDMShutdown has the connections end one by one: each waits for its peer to
// receive a large message.
func costRDMShutdown(t testing.TB, n int) func() {
	peers := make([]*fabric.RDM, n/10)
	skipUnlessDescriptors(t, 3*len(peers))
	ctx, rdm, far := bounded(t), rdmWithIdlePeers(t, n), openDomain(t, fabric.Config{})
	out, in := make([]byte, 16<<10), make([]byte, 16<<10)
	for i := range peers {
		peers[i] = must(far.OpenRDM("127.0.0.1:0", fabric.RDMConfig{Queues: fabric.Queues{Backlog: len(out)}}))
		check(t, rdm.PostSend(must(rdm.Insert(peers[i].Addr())), out, uint64(i)))
	}
	awaitHeldMessages(t, far, len(peers))
	return func() {
		ended := background(func() error { return rdm.Shutdown(ctx) })
		for _, peer := range peers {
			must(peer.RecvMsg(ctx, msg.Recv{Bufs: [][]byte{in}}))
		}
		check(t, ended())
	}
}

// costFullRecvQueue has other peers fill the queue first, so that each receive frees room.
func costFullRecvQueue(t testing.TB, n int) func() {
	const fillers, size, overhead = 100, 128, 128
	c := newRawCrowd(t, fillers+n, 64)
	queue := must(c.domain.NewRecvQueue(fabric.RecvQueueConfig{CQ: c.cq, MaxHeld: n * (size + overhead)}))
	c.config.RecvQueue, c.config.RecvDepth = queue, 0
	buf := make([]byte, size)
	message := rawFrame(wire.Header{Op: wire.Msg, Payload: size}, buf)
	c.accept(fillers, bytes.Repeat(message, n/fillers))
	c.driveUntil("the queue is full", func(s fabric.Stats) bool { return s.HeldMessages == n || s.RecvStalls > 0 })
	c.accept(n, message)
	c.driveUntil("every sender has paused", func(s fabric.Stats) bool { return s.RecvStalls >= uint64(n) })
	return func() {
		for id := range uint64(n) {
			if err := queue.PostRecv(buf, id); err != nil {
				t.Fatal(err)
			}
			c.takeOne()
		}
	}
}

func costFullCQ(t testing.TB, n int) func() {
	c := newRawCrowd(t, n, 16)
	// Nothing counts these pauses. A plain write goes ahead in the same segment, and is counted.
	remote := must(c.domain.Register(make([]byte, 1), mr.RemoteWrite)).Remote()
	plain := rawFrame(wire.Header{Op: wire.Write, Payload: 1, IOVs: rawRanges(remote, 1)}, []byte{1})
	entry := rawFrame(wire.Header{Op: wire.Write, Flags: wire.FlagData}, nil)
	c.accept(n, slices.Concat(plain, entry, entry))
	c.driveUntil("every sender has been read", func(s fabric.Stats) bool { return s.RemoteWrites >= uint64(n) })
	return func() {
		for range n {
			c.takeOne()
		}
	}
}

func costCloseWithEvents(t testing.TB, n int) func() {
	c := newRawCrowd(t, n, 1)
	c.config.EQ = c.eq
	c.accept(n, nil)
	c.reset()
	c.driveUntil("every connection has ended", func(s fabric.Stats) bool { return s.Connections == 0 })
	return func() {
		for _, e := range c.endpoints {
			if err := e.Close(); err != nil {
				t.Fatal(err)
			}
		}
		expectNoEvent(t, c.eq)
	}
}

func costCloseRegions(t testing.TB, n int) func() {
	c := newRawCrowd(t, n, 1)
	memory := make([]byte, stallSize)
	other := must(c.domain.Register(memory, mr.RemoteRead)).Remote()
	c.accept(n, rawFrame(wire.Header{Op: wire.ReadRequest, IOVs: rawRanges(other, stallSize)}, nil))
	c.driveUntil("every read is being answered", func(s fabric.Stats) bool { return s.RemoteReads == uint64(n) })
	regions := make([]*fabric.Region, n)
	for i := range regions {
		regions[i] = must(c.domain.Register(make([]byte, 8), mr.RemoteRead))
	}
	return func() {
		for _, region := range regions {
			if err := region.Close(); err != nil {
				t.Fatal(err)
			}
		}
	}
}
