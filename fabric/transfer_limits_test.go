package fabric_test

import (
	"net/netip"
	"testing"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/internal/wire"
	"github.com/ringfab/ringfab/msg"
	"github.com/ringfab/ringfab/op"
)

const (
	smallestMaxHeld    = 64 << 10
	leastAnnouncements = 16 << 10
)

// crowd is raw peers around the smallest shared queue.
type crowd struct {
	*fabric.RecvQueue
	t      *testing.T
	domain *fabric.Domain
	cq     *fabric.CQ
}

func newCrowd(t *testing.T, config fabric.Config) *crowd {
	e := newEnd(t, config)
	return &crowd{must(e.domain.NewRecvQueue(fabric.RecvQueueConfig{CQ: e.cq, MaxHeld: smallestMaxHeld})), t, e.domain, e.cq}
}

func (c *crowd) join() (*rawPeer, *fabric.Endpoint) {
	ln := must(c.domain.Listen("127.0.0.1:0", fabric.ListenConfig{}))
	defer ln.Close()
	p := rawDial(c.t, ln.Addr())
	p.write((&wire.Control{Type: wire.Request, Features: rawExtended, Window: rawWindow, Announcements: 1}).Append(nil))
	e := must(ln.Accept(bounded(c.t), fabric.EndpointConfig{Queues: fabric.Queues{RecvQueue: c.RecvQueue}}))
	p.expectControl(wire.Response)
	return p, e
}

// fill has new peers take all of the queue's room, with messages of one tag.
func (c *crowd) fill(tag uint64) {
	const size = 8<<10 - 128
	for range 8 {
		p, _ := c.join()
		p.send(wire.Header{Op: wire.Tag, Tag: tag, Payload: size}, make([]byte, size))
		p.flush()
	}
}

// abandon has a receive give up a message of p's half way.
func (c *crowd) abandon(p *rawPeer, tag uint64, size int) {
	check(c.t, c.PostRecvMsg(forTag(tag, 0, tag, make([]byte, size))))
	p.send(wire.Header{Op: wire.Tag, Tag: tag, Payload: size}, []byte{1})
	p.awaitTaken(c.domain)
	c.Cancel(tag)
	wantErr(c.t, nextCompletion(c.t, c.cq).Err, op.ErrCanceled)
	p.write(make([]byte, size-1))
	p.flush()
}

func (c *crowd) take(tag uint64) {
	must(c.RecvMsg(bounded(c.t), forTag(tag, 0, 0, make([]byte, 8<<10))))
}

func rawAnnouncements(count uint32) (frames []byte) {
	for index := range count {
		h := wire.Header{Op: wire.Announce, Count: 1 << 20}
		h.SetIndex(index + 1)
		frames = append(frames, rawFrame(h, nil)...)
	}
	return frames
}

func TestAnnouncementWaitsForAQueueThatIsFullOfThem(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		c := newCrowd(t, config)
		c.fill(1)
		first, firstEnd := c.join()
		first.write(rawAnnouncements(leastAnnouncements))
		first.flush()
		second, secondEnd := c.join()
		second.write(rawAnnouncements(1))
		eventually(t, "it is paused", func() bool { return secondEnd.Stats().RecvStalls > 0 })
		check(t, firstEnd.Close())
		second.flush()
		c.take(1)
		check(t, c.Audit())
	})
}

func TestFullQueueLetsAMatchedBodyThrough(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		c := newCrowd(t, config)
		c.fill(1)
		p, e := c.join()
		p.send(wire.Header{Op: wire.Announce, Code: 1, Tag: 2, Count: 1}, nil)
		p.send(wire.Header{Op: wire.Tag, Tag: 3, Payload: 1}, []byte{3})
		eventually(t, "it is paused", func() bool { return e.Stats().RecvStalls > 0 })
		check(t, c.PostRecvMsg(forTag(2, 0, 2, make([]byte, 1))))
		p.expect(wire.Clear)
		p.send(wire.Header{Op: wire.Body, Code: 1, Payload: 1}, []byte{2})
		expect(t, c.cq, op.Recv, 2)
		c.take(3)
		check(t, c.Audit())
	})
}

func TestAnnouncementsBeyondTheGrantAreRefused(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		p, e := newCrowd(t, config).join()
		p.write(rawAnnouncements(leastAnnouncements + 1))
		<-e.Context().Done()
		wantErr(t, e.Flush(bounded(t)), op.ErrProtocol)
	})
}

func TestAbandonedMessagesPauseTheirPeersOnlyWhileThereAreTooMany(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		const count, size = 17, 8000
		c := newCrowd(t, config)
		gone, goneEnd := c.join()
		gone.send(wire.Header{Op: wire.Tag, Tag: 100}, nil)
		gone.flush()
		check(t, goneEnd.Close())
		bystander, bystanderEnd := c.join()
		c.abandon(bystander, 101, 100)
		culprit, _ := c.join()
		for tag := range uint64(count) {
			c.abandon(culprit, tag, size)
		}
		bystander.send(wire.Header{Op: wire.Tag, Tag: 102, Payload: 2}, []byte{1})
		eventually(t, "it is paused", func() bool { return bystanderEnd.Stats().RecvStalls > 0 })
		bystander.write([]byte{2})
		c.take(0)
		c.take(1)
		c.take(102)
		c.take(100)
		check(t, c.Audit())
	})
}

func TestShutdownReportsACopyThatLibfabricNeverAskedFor(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		n := newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{RendezvousFrom: 1})
		p, to := rawRDMPeer(t, n, rawStock)
		check(t, n.PostSendMsg(to, tagged(1, make([]byte, 1<<20))))
		p.expect(wire.Announce)
		n.Cancel(1)
		expect(t, n.cq, op.Send, 1)
		p.hangUp()
		eventually(t, "the connection has ended", func() bool { return n.Stats().Connections == 0 })
		wantErr(t, n.Shutdown(bounded(t)), op.ErrOutcomeUnknown)
	})
}

func TestRemovingAnIdlePeerDoesNotFailAShutdown(t *testing.T) {
	eachEngine(t, func(t *testing.T, config fabric.Config) {
		n, other := newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{}), newNode(t, config, "127.0.0.1:0", fabric.RDMConfig{})
		to, idle := must(n.Insert(other.Addr())), must(n.Insert(netip.MustParseAddrPort("127.0.0.1:1")))
		check(t, n.PostSend(to, make([]byte, announcedSize), 1))
		shutDown := background(func() error { return n.Shutdown(bounded(t)) })
		eventually(t, "it is shutting down", func() bool { return n.SendSpace(to) == 0 })
		check(t, n.Remove(idle))
		must(other.RecvMsg(bounded(t), msg.Recv{Bufs: [][]byte{make([]byte, announcedSize)}}))
		check(t, shutDown())
	})
}
